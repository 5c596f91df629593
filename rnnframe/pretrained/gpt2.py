"""GPT-2 (Radford et al., 2019)."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rnnframe.blocks import Block, TransformerLanguageModel
from rnnframe.options import option
from rnnframe.pretrained.family import LanguageModelFamily, activation_named, depth, size
from rnnframe.pretrained.weight_names import WeightNames, by_key_head


class Gpt2(LanguageModelFamily):
    model_type = "gpt2"
    weight_prefix = "transformer."
    unused_weights = ("lm_head.weight", "h.*.attn.bias", "h.*.attn.masked_bias")  # The last two are constant masks.

    n_embd: int = size(768)
    n_head: int = size(12)
    n_layer: int = depth(12)
    n_inner: int | None = size(None)
    n_positions: int = size(1024)
    activation_function: str = option("gelu_new")
    layer_norm_epsilon: float = option(1e-5)
    scale_attn_weights: bool = option(True)
    scale_attn_by_inverse_layer_idx: Literal[False] = option(False)
    add_cross_attention: Literal[False] = option(False)
    tie_word_embeddings: bool = option(True)
    resid_pdrop: float = option(0.1)
    attn_pdrop: float = option(0.1)

    def decoder(self) -> Block:
        return TransformerLanguageModel(
            layers=self.n_layer,
            width=self.n_embd,
            heads=self.n_head,
            energy_factor=None if self.scale_attn_weights else 1.0,
            hidden=self.n_inner,
            activation=activation_named(self.activation_function),
            norm_epsilon=self.layer_norm_epsilon,
            biases=("qkv", "attention", "feed_forward"),
            positions="learned",
            max_positions=self.n_positions,
            scale_embedding=False,
            tie_embeddings=self.is_tied("wte.weight", self.tie_word_embeddings),
            dropout=self.resid_pdrop,
            attention_dropout=self.attn_pdrop,
            hidden_dropout=0,
            **self.generation.decoder_options(),
        )

    def name_weights(self, names: WeightNames) -> None:
        def by_head(joined: np.ndarray) -> np.ndarray:
            return by_key_head(np.split(joined, 3, -1), self.n_head)

        names.table("output/rec/embedding", "wte")
        names.table("output/rec/positions", "wpe")
        for index in range(self.n_layer):
            ours, theirs = f"output/rec/{index}", f"h.{index}"
            names.norm(f"{ours}_self_attention_norm", f"{theirs}.ln_1")
            names.param(f"{ours}_self_attention_heads/QKV", f"{theirs}.attn.c_attn.weight", arranged=by_head)
            names.param(f"{ours}_self_attention_heads/b", f"{theirs}.attn.c_attn.bias", arranged=by_head)
            names.norm(f"{ours}_feed_forward_norm", f"{theirs}.ln_2")
            matrices = {"self_attention_out": "attn.c_proj", "feed_forward_in": "mlp.c_fc"}
            for layer, module in (matrices | {"feed_forward_out": "mlp.c_proj"}).items():
                names.table(f"{ours}_{layer}", f"{theirs}.{module}")  # These are published as [inputs, outputs].
                names.param(f"{ours}_{layer}/b", f"{theirs}.{module}.bias")
        names.norm("output/rec/norm", "ln_f")
        names.linear("output/rec/probabilities", "lm_head")
