"""Ready-made encoders: BLSTM, Transformer and Conformer."""

from __future__ import annotations

from typing import Any

from rnnframe.blocks.base import Block, LayerBlock, Value
from rnnframe.blocks.ready_made import Embedding, ReadyMade, linear, scoped
from rnnframe.blocks.transformer_parts import SelfAttending, TransformerStack
from rnnframe.errors import ConfigError
from rnnframe.options import option


class BlstmEncoder(ReadyMade):
    """Bidirectional LSTMs with max-pooling between them. Features or labels [B, T, ...] -> [B, T', 2 * width]."""

    default_name = "encoder"

    layers: int = option(3, "The number of bidirectional layers.", minimum=1)
    width: int = option(256, "The size of each direction.", minimum=1)
    downsampling: tuple[int, ...] = option((), "By how much time shrinks after each of the first layers.", minimum=1)

    def check(self) -> None:
        if len(self.downsampling) > self.layers:
            raise ConfigError(f"expected at most {self.layers} factors of 'downsampling', found {self.downsampling}")

    def network(self, frames: Value) -> Value:
        for index in range(self.layers):
            frames = scoped(str(index), self._both_directions, self.dropped(frames) if index else frames)
            if (factor := (*self.downsampling, *[1] * self.layers)[index]) > 1:
                frames = LayerBlock("pool", "max", [factor], padding="same", name=f"{index}_pool")(frames)
        return frames

    def _both_directions(self, frames: Value) -> Value:
        directions = [
            LayerBlock("rec", "nativelstm2", self.width, direction=direction, name=name)(frames)
            for name, direction in (("forward", 1), ("backward", -1))
        ]
        return LayerBlock("copy", name="both")(directions)


class TransformerEncoder(TransformerStack):
    """Labels or features [B, T, ...] -> [B, T, width]. An input of unknown shape is taken to be labels."""

    default_name = "encoder"

    embedding: Block | None = option(None, "An `Embedding(width)` to share, as with the decoder.")
    project_input: bool = option(True, "If False, the input is features that have the `width` already.")
    queries_at_once: int | None = option(None, "The option of `self_attention` that bounds its memory.", minimum=1)

    is_causal = False

    def attended(self, frames: Value, *position_bias: Value, **options: Any) -> Value:
        options |= {"queries_at_once": self.queries_at_once} if self.queries_at_once else {}
        return super().attended(frames, *position_bias, **options)

    def network(self, source: Value) -> Value:
        template = source.node.template
        is_embedded = self.project_input and (self.embedding is not None or not template or template.sparse)
        if self.project_input:
            source = (self.embedding or (Embedding(self.width) if is_embedded else linear(self.width, "input")))(source)
        frames, bias = self.first_frames(source, is_embedded), self.position_bias()
        for index in range(self.layers):
            frames = scoped(f"{index}_attention", self.self_attention, frames, *bias)
            frames = scoped(f"{index}_feed_forward", self.feed_forward, frames)
        return self.last_frames(frames)


class ConformerEncoder(SelfAttending):
    """Strided convolutions, then Conformer layers with relative positions. [B, T, F] -> [B, T', width]."""

    default_name = "encoder"

    layers: int = option(12, "The number of layers.", minimum=1)
    width: int = option(256, "The size of a frame.", minimum=1)
    heads: int = option(4, "The number of attention heads.", minimum=1)
    activation: str = option("swish", "Of the feed-forward and convolution parts.")
    downsampling: tuple[int, ...] = option((2, 2), "The stride of each convolution at the input.", minimum=1)
    kernel_size: int = option(31, "The frames that a layer's convolution spans.", minimum=1)
    max_distance: int = option(32, "Attention tells no greater distances apart.", minimum=1)
    batch_norm: bool = option(False, "Normalise the convolution by batch, and not by frame.")
    chunk_size: int | None = option(
        None, "For streaming: convolutions are causal, and attention ends with its chunk of output frames.", minimum=1
    )
    left_context: int = option(64, "The frames before its chunk that attention then sees.", minimum=0)

    def check(self) -> None:
        super().check()
        if "left_context" in self.given_options and not self.chunk_size:
            raise ConfigError("'left_context' needs a 'chunk_size'")

    def network(self, frames: Value) -> Value:
        for index, stride in enumerate(self.downsampling):
            size = max(2 * stride - 1, 3)
            frames = self._convolved(frames, size, f"downsampling_{index}", strides=stride, activation=self.activation)
        frames = self.dropped(linear(self.width, "input")(frames))
        for index in range(self.layers):
            frames = scoped(str(index), self._layer, frames)
        return frames

    def attended(self, frames: Value, **options: Any) -> Value:
        if self.chunk_size:
            options |= {"chunk_size": self.chunk_size, "left_context": self.left_context}
        distances = LayerBlock(
            "relative_positional_encoding", self.key_size, clipping=self.max_distance, name="distances"
        )
        return super().attended(frames, key_shift=distances(frames), **options)

    def _layer(self, frames: Value) -> Value:
        frames = scoped("feed_forward_1", self._half_step, frames)
        frames = scoped("attention", self.self_attention, frames)
        frames = scoped("convolution", self._convolution, frames)
        return self.normalized(scoped("feed_forward_2", self._half_step, frames))

    def _convolved(self, frames: Value, size: int, name: str, **options: Any) -> Value:
        if self.chunk_size:
            frames = LayerBlock("pad", "T", [size - 1, 0], name=f"{name}_padded")(frames)
        padding = "valid" if self.chunk_size else "same"
        return LayerBlock("conv", [size], padding, self.width, name=name, **options)(frames)

    def _half_step(self, frames: Value) -> Value:
        return self.feed_forward(frames, scale=0.5)

    def _convolution(self, frames: Value) -> Value:
        gated = LayerBlock("gating", "identity", name="gate")(linear(2 * self.width, "in")(self.normalized(frames)))
        # The default initializer would overestimate the fan-out here, by counting the outputs of all channels.
        init = "variance_scaling(distribution='uniform')"
        mixed = self._convolved(gated, self.kernel_size, "depthwise", groups=self.width, forward_weights_init=init)
        mixed = LayerBlock("batch_norm")(mixed) if self.batch_norm else self.normalized(mixed)
        return frames + self.dropped(linear(self.width, "out")(LayerBlock("activation", self.activation)(mixed)))
