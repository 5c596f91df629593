"""Llama (Touvron et al., 2023), and the models that are published with its architecture."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rnnframe.blocks import Block, TransformerLanguageModel
from rnnframe.options import Configurable, option
from rnnframe.pretrained.family import Family, LanguageModelFamily, activation_named, depth, size
from rnnframe.pretrained.weight_names import WeightNames


class Rotary(Configurable):
    """The entry "rope_parameters", or in older files "rope_scaling"."""

    option_noun = Family.option_noun

    rope_type: Literal["default", "linear", "llama3"] = option("default")
    rope_theta: float = option(10000.0)
    partial_rotary_factor: Literal[1] | None = option(None)
    factor: float = option(1.0, minimum=1e-6)
    low_freq_factor: float = option(1.0)
    high_freq_factor: float = option(4.0)
    original_max_position_embeddings: int = option(8192)

    def scale(self, head_size: int) -> float | tuple[float, ...]:
        """Llama 3 slows down the waves that are long for its first context, keeps short ones, and blends between."""
        if self.rope_type != "llama3":
            return 1 / self.factor if self.rope_type == "linear" else 1.0
        rates = self.rope_theta ** (-np.arange(0, head_size, 2) / head_size)
        turns = self.original_max_position_embeddings * rates / (2 * np.pi)
        return tuple(np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [1 / self.factor, 1]).tolist())


class Llama(LanguageModelFamily):
    model_type = "llama"
    weight_prefix = "model."
    unused_weights = ("lm_head.weight", "*.rotary_emb.inv_freq")

    hidden_size: int = size(4096)
    intermediate_size: int = size(11008)
    num_hidden_layers: int = depth(32)
    num_attention_heads: int = size(32)
    num_key_value_heads: int | None = size(None)
    head_dim: int | None = size(None)
    hidden_act: str = option("silu")
    rms_norm_eps: float = option(1e-6)
    attention_bias: bool = option(False)
    mlp_bias: bool = option(False)
    rope_theta: float = option(10000.0)
    rope_scaling: Mapping[str, Any] | None = option(None)
    rope_parameters: Mapping[str, Any] | None = option(None)
    tie_word_embeddings: bool = option(False)
    attention_dropout: float = option(0.0)

    def decoder(self) -> Block:
        given = {"rope_theta": self.rope_theta, **(self.rope_scaling or self.rope_parameters or {})}
        given.setdefault("rope_type", given.get("type", "default"))
        rotary = Rotary({key: value for key, value in given.items() if key in Rotary.options()})
        head_size = self.head_dim or self.hidden_size // self.num_attention_heads
        return TransformerLanguageModel(
            layers=self.num_hidden_layers,
            width=self.hidden_size,
            heads=self.num_attention_heads,
            head_size=head_size,
            key_heads=self.num_key_value_heads,
            hidden=self.intermediate_size,
            activation=activation_named(self.hidden_act),
            gated=True,
            norm="rms",
            norm_epsilon=self.rms_norm_eps,
            biases=("qkv", "attention") * self.attention_bias + ("feed_forward",) * self.mlp_bias,
            positions="rotary",
            rotary_base=rotary.rope_theta,
            rotary_scale=rotary.scale(head_size),
            scale_embedding=False,
            tie_embeddings=self.is_tied("embed_tokens.weight", self.tie_word_embeddings),
            dropout=0,
            attention_dropout=self.attention_dropout,
            **self.generation.decoder_options(),
        )

    def name_weights(self, names: WeightNames) -> None:
        names.table("output/rec/embedding", "embed_tokens")
        for index in range(self.num_hidden_layers):
            ours, theirs = f"output/rec/{index}", f"layers.{index}"
            projections = [f"{theirs}.self_attn.{name}_proj" for name in "qkvo"]
            names.norm(f"{ours}_self_attention_norm", f"{theirs}.input_layernorm")
            names.self_attention(
                f"{ours}_self_attention", projections, self.num_key_value_heads or self.num_attention_heads
            )
            names.norm(f"{ours}_feed_forward_norm", f"{theirs}.post_attention_layernorm")
            for layer, module in {"in": "gate_proj", "gated": "up_proj", "out": "down_proj"}.items():
                names.linear(f"{ours}_feed_forward_{layer}", f"{theirs}.mlp.{module}")
        names.norm("output/rec/norm", "norm")
        names.linear("output/rec/probabilities", "lm_head")
