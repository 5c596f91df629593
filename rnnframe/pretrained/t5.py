"""T5 and Flan-T5 (Raffel et al., 2020)."""

from __future__ import annotations

import functools
from typing import Any

from rnnframe.blocks import Block, TransformerDecoder, TransformerEncoder
from rnnframe.options import option
from rnnframe.pretrained.family import EncoderDecoderFamily, activation_named, depth, size
from rnnframe.pretrained.weight_names import WeightNames


class T5(EncoderDecoderFamily):
    model_type = "t5"
    unused_weights = (*EncoderDecoderFamily.unused_weights, "*.EncDecAttention.relative_attention_bias.weight")

    d_kv: int = size(64)
    d_ff: int = size(2048)
    num_heads: int = size(8)
    num_layers: int = depth(6)
    num_decoder_layers: int | None = depth(None)
    relative_attention_num_buckets: int = size(32)
    relative_attention_max_distance: int = size(128)
    feed_forward_proj: str = option("relu")
    layer_norm_epsilon: float = option(1e-6)
    dropout_rate: float = option(0.1)
    scale_decoder_outputs: bool | None = option(None)

    @functools.cached_property
    def _shared(self) -> dict[str, Any]:
        # "gated-gelu" has always meant the approximation by tanh.
        name = "gelu_new" if self.feed_forward_proj == "gated-gelu" else self.feed_forward_proj.removeprefix("gated-")
        return {
            "width": self.d_model,
            "heads": self.num_heads,
            "head_size": self.d_kv,
            "energy_factor": 1.0,
            "hidden": self.d_ff,
            "activation": activation_named(name),
            "gated": self.feed_forward_proj.startswith("gated-"),
            "norm": "rms",
            "norm_epsilon": self.layer_norm_epsilon,
            "biases": (),
            "positions": "buckets",
            "buckets": self.relative_attention_num_buckets,
            "max_distance": self.relative_attention_max_distance,
            "scale_embedding": False,
            "dropout": self.dropout_rate,
        }

    def encoder(self) -> Block:
        return TransformerEncoder(layers=self.num_layers, embedding=self.embeddings["encoder"], **self._shared)

    def decoder(self) -> Block:
        is_scaled = self.tie_word_embeddings if self.scale_decoder_outputs is None else self.scale_decoder_outputs
        return TransformerDecoder(
            layers=self.num_decoder_layers or self.num_layers,
            embedding=self.embeddings["decoder"],
            tie_embeddings=self.ties_output,
            output_scale=self.d_model**-0.5 if is_scaled else 1.0,
            length_extra=100,
            **self._shared,
            **self.generation.decoder_options(),
        )

    def name_weights(self, names: WeightNames) -> None:
        self.name_embeddings(names)
        for side in ("encoder", "decoder"):
            names.table(f"{side}_position_bias", f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias")
        for index in range(self.num_layers):
            ours, theirs = f"encoder_{index}", f"encoder.block.{index}.layer"
            self._self_attention(names, f"{ours}_attention", f"{theirs}.0")
            self._feed_forward(names, f"{ours}_feed_forward", f"{theirs}.1")
        for index in range(self.num_decoder_layers or self.num_layers):
            ours, theirs = f"output/rec/{index}", f"decoder.block.{index}.layer"
            self._self_attention(names, f"{ours}_self_attention", f"{theirs}.0")
            names.norm(f"{ours}_attention_norm", f"{theirs}.1.layer_norm")
            names.cross_attention(index, [f"{theirs}.1.EncDecAttention.{name}" for name in "qkvo"])
            self._feed_forward(names, f"{ours}_feed_forward", f"{theirs}.2")
        names.norm("encoder_norm", "encoder.final_layer_norm")
        names.norm("output/rec/norm", "decoder.final_layer_norm")

    def _self_attention(self, names: WeightNames, ours: str, theirs: str) -> None:
        names.norm(f"{ours}_norm", f"{theirs}.layer_norm")
        names.self_attention(ours, [f"{theirs}.SelfAttention.{name}" for name in "qkvo"], self.num_heads)

    def _feed_forward(self, names: WeightNames, ours: str, theirs: str) -> None:
        names.norm(f"{ours}_norm", f"{theirs}.layer_norm")
        names.linear(f"{ours}_in", f"{theirs}.DenseReluDense.{'wi_0' if self._shared['gated'] else 'wi'}")
        names.linear(f"{ours}_gated", f"{theirs}.DenseReluDense.wi_1")
        names.linear(f"{ours}_out", f"{theirs}.DenseReluDense.wo")
