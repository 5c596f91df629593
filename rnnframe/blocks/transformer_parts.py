"""The parts that Transformer encoders, decoders and language models, and the Conformer, are made of."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from rnnframe.blocks.base import Block, LayerBlock, Value
from rnnframe.blocks.ready_made import ReadyMade, linear
from rnnframe.errors import ConfigError
from rnnframe.options import option

Bias = Literal["qkv", "attention", "feed_forward", "output"]
_OPTIONS_OF_POSITIONS = {
    "learned": ["max_positions"],
    "rotary": ["rotary_base", "rotary_scale"],
    "buckets": ["buckets", "max_distance"],
    "convolution": ["position_kernel", "position_groups", "position_activation"],
}


class SelfAttending(ReadyMade):
    """Self-attention and feed-forward parts. The result of each is added to its input."""

    layers: int = option(6, "The number of layers.", minimum=1)
    width: int = option(512, "The size of a frame.", minimum=1)
    heads: int = option(8, "The number of attention heads.", minimum=1)
    head_size: int | None = option(None, "The size of a head's keys and values. Default: width / heads.", minimum=1)
    key_heads: int | None = option(None, "Self-attention's heads share so many keys and values.", minimum=1)
    energy_factor: float | None = option(None, "Multiplies attention's energies. Default: 1 / sqrt(head_size).")
    hidden: int | None = option(None, "The size inside a feed-forward part. Default: 4 * width.", minimum=1)
    activation: str = option("relu", "Of the feed-forward parts.")
    gated: bool = option(False, "Multiply that activation by a second projection, as in SwiGLU and GeGLU.")
    norm: Literal["layer", "rms"] = option("layer", "The kind of normalisation.")
    norm_epsilon: float | None = option(None, "Added to the variance. Default: 1e-6.", minimum=0)
    biases: tuple[Bias, ...] = option(("attention", "feed_forward", "output"), "The projections that have a bias.")
    attention_dropout: float | None = option(None, "For attention weights. Default: `dropout`.", minimum=0, maximum=1)
    hidden_dropout: float | None = option(None, "Inside a feed-forward part. Default: `dropout`.", minimum=0, maximum=1)

    def check(self) -> None:
        if self.head_size is None and self.width % self.heads:
            raise ConfigError(f"expected 'width' to be a multiple of the {self.heads} heads, found {self.width}")
        self.key_size = self.head_size or self.width // self.heads
        if self.attention_dropout is None:
            self.attention_dropout = self.dropout

    def normalized(self, frames: Value, name: str = "norm") -> Value:
        options: dict[str, Any] = {} if self.norm_epsilon is None else {"epsilon": self.norm_epsilon}
        return LayerBlock(f"{self.norm}_norm", name=name, **options)(frames)

    def projection(self, width: int, name: str, kind: Bias, **options: Any) -> Block:
        return linear(width, name, **options, **({} if kind in self.biases else {"with_bias": False}))

    def residual(self, frames: Value, part: Callable[[Value], Value]) -> Value:
        return frames + part(self.normalized(frames))

    def self_attention(self, frames: Value, *links: Value) -> Value:
        out = self.projection(self.width, "out", "attention")
        return self.residual(frames, lambda x: self.dropped(out(self.attended(x, *links))))

    def attended(self, frames: Value, **options: Any) -> Value:
        size, rate = self.heads * self.key_size, self.attention_dropout
        given = {"num_key_heads": self.key_heads, "energy_factor": self.energy_factor}
        options |= {key: value for key, value in given.items() if value is not None}
        options |= {"with_bias": True} if "qkv" in self.biases else {}
        sizes: dict[str, Any] = {"num_heads": self.heads, "total_key_dim": size, "n_out": size}
        return LayerBlock("self_attention", **sizes, attention_dropout=rate, name="heads", **options)(frames)

    def feed_forward(self, frames: Value, *, scale: float = 1.0) -> Value:
        def change(frames: Value) -> Value:
            size = self.hidden or 4 * self.width
            wide = self.projection(size, "in", "feed_forward", activation=self.activation)(frames)
            if self.gated:
                wide = wide * self.projection(size, "gated", "feed_forward")(frames)
            out = self.projection(self.width, "out", "feed_forward", **self.dropping(self.hidden_dropout))
            result = self.dropped(out(wide))
            return result if scale == 1 else result * scale

        return self.residual(frames, change)


class TransformerStack(SelfAttending):
    """Adds what comes before and after a Transformer's layers, and the kinds of position."""

    norm_place: Literal["pre", "post"] = option("pre", "Normalise before each part, or after adding its result.")
    embedding_norm: bool = option(False, "Normalise the input of the first layer.")
    scale_embedding: bool = option(True, "Multiply embedded labels by sqrt(width).")
    positions: Literal["sinusoidal", "learned", "rotary", "buckets", "convolution"] | None = option(
        "sinusoidal", "How the order of frames is told."
    )
    max_positions: int = option(1024, "The number of learned positions.", minimum=1)
    rotary_base: float = option(10000.0, "The base of rotary positions.", minimum=1)
    rotary_scale: float | tuple[float, ...] = option(1.0, "Multiplies all their frequencies, or each of them.")
    buckets: int = option(32, "The buckets of distances, each with a bias that all layers share.", minimum=4)
    max_distance: int = option(128, "The buckets tell no greater distances apart.", minimum=1)
    position_kernel: int = option(128, "The frames that the convolution spans whose result is added.", minimum=1)
    position_groups: int = option(16, "Its groups of channels.", minimum=1)
    position_activation: str = option("gelu", "Its activation.")

    is_causal: ClassVar[bool] = True
    """Whether a frame sees only earlier ones."""

    def check(self) -> None:
        super().check()
        if self.positions == "convolution" and self.is_causal:
            raise ConfigError("positions='convolution' looks ahead, which only an encoder can")
        for kind, names in _OPTIONS_OF_POSITIONS.items():
            for name in self.given_options.intersection(names) if self.positions != kind else ():
                raise ConfigError(f"{name!r} needs positions={kind!r}, found {self.positions!r}")

    def residual(self, frames: Value, part: Callable[[Value], Value]) -> Value:
        return super().residual(frames, part) if self.norm_place == "pre" else self.normalized(frames + part(frames))

    def first_frames(self, frames: Value, are_embedded: bool = True) -> Value:
        """The input of the first layer."""
        if are_embedded and self.scale_embedding:
            frames = frames * math.sqrt(self.width)
        if self.positions in ("sinusoidal", "learned"):
            table: dict[str, Any] = {"learned_positions": self.max_positions} if self.positions == "learned" else {}
            frames = LayerBlock("positional_encoding", add_to_input=True, name="positions", **table)(frames)
        elif self.positions == "convolution":
            frames = frames + self._convolved_positions(frames)
        return self.dropped(self.normalized(frames, "embedding_norm") if self.embedding_norm else frames)

    def _convolved_positions(self, frames: Value) -> Value:
        """An even window reaches one frame further back than ahead, as in wav2vec 2.0."""
        size = self.position_kernel
        padded = LayerBlock("pad", "T", [size // 2, (size - 1) // 2], name="positions_padded")(frames)
        options: dict[str, Any] = {"groups": self.position_groups, "activation": self.position_activation}
        return LayerBlock("conv", [size], "valid", self.width, with_bias=True, name="positions", **options)(padded)

    def last_frames(self, frames: Value) -> Value:
        return self.normalized(frames) if self.norm_place == "pre" else frames

    def position_bias(self) -> list[Value]:
        """The layer that every self-attention then reads, if there is one."""
        if self.positions != "buckets":
            return []
        sizes: dict[str, Any] = {"num_buckets": self.buckets, "max_distance": self.max_distance}
        bias = LayerBlock("relative_position_bias", self.heads, **sizes, left_only=self.is_causal, name="position_bias")
        return [bias()]

    def attended(self, frames: Value, *position_bias: Value, **options: Any) -> Value:
        if self.positions == "rotary":
            options["rotary_base"] = self.rotary_base
            options |= {} if self.rotary_scale == 1 else {"rotary_scale": self.rotary_scale}
        options |= {"attention_left_only": True} if self.is_causal else {}
        options |= {"position_bias": position_bias[0]} if position_bias else {}
        return super().attended(frames, **options)

    def keys_and_values(self, memory: Value) -> tuple[Value, Value]:
        return self._by_head(memory, "keys"), self._by_head(memory, "values")

    def cross_attention(self, frame: Value, keys: Value, values: Value) -> Value:
        def change(frame: Value) -> Value:
            query = self._by_head(frame, "query")
            energy = LayerBlock("dot", red1="F", red2="F", var1="T", var2=None, name="energy")(keys, query)
            factor = self.key_size**-0.5 if self.energy_factor is None else self.energy_factor
            weights = LayerBlock("softmax_over_spatial", energy_factor=factor, name="weights")(energy)
            weights = self.dropped(weights, self.attention_dropout)
            by_head = LayerBlock("generic_attention", weights, values, name="context_by_head")()
            context = LayerBlock("merge_dims", "static", name="context")(by_head)
            return self.dropped(self.projection(self.width, "out", "attention")(context))

        return self.residual(frame, change)

    def _by_head(self, frames: Value, name: str) -> Value:
        projected = self.projection(self.heads * self.key_size, name, "qkv")(frames)
        return LayerBlock("split_dims", "F", [self.heads, self.key_size], name=f"{name}_by_head")(projected)
