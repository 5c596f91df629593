"""BART (Lewis et al., 2020) and Marian's translation models. Whisper's files name their weights as these do."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import numpy as np

from rnnframe.blocks import Block, TransformerDecoder, TransformerEncoder
from rnnframe.datasets import Vocabulary
from rnnframe.datasets.vocabularies.numbered_pieces import NumberedPieces
from rnnframe.options import option
from rnnframe.pretrained.family import EncoderDecoderFamily, activation_named, depth, size
from rnnframe.pretrained.tokenizers import SETTINGS
from rnnframe.pretrained.weight_names import WeightNames

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
POSITION_OFFSET = 2
"""BART's tables of positions begin with so many rows that are never read."""


class BartLayout(EncoderDecoderFamily):
    """An encoder and a decoder with BART's names for their options and their weights."""

    weight_prefix = "model."

    d_model: int = size(1024)
    encoder_layers: int = depth(12)
    decoder_layers: int = depth(12)
    encoder_attention_heads: int = size(16)
    decoder_attention_heads: int = size(16)
    encoder_ffn_dim: int = size(4096)
    decoder_ffn_dim: int = size(4096)
    activation_function: str = option("gelu")
    scale_embedding: bool = option(False)
    dropout: float = option(0.1)
    attention_dropout: float = option(0.0)
    activation_dropout: float = option(0.0)

    def stack_options(self, side: Literal["encoder", "decoder"]) -> dict[str, Any]:
        return {
            "layers": getattr(self, f"{side}_layers"),
            "width": self.d_model,
            "heads": getattr(self, f"{side}_attention_heads"),
            "hidden": getattr(self, f"{side}_ffn_dim"),
            "activation": activation_named(self.activation_function),
            "norm_epsilon": 1e-5,
            "positions": "learned",
            "scale_embedding": self.scale_embedding,
            "dropout": self.dropout,
            "attention_dropout": self.attention_dropout,
            "hidden_dropout": self.activation_dropout,
        }

    def name_layers(self, names: WeightNames) -> None:
        for index in range(self.encoder_layers):
            ours, theirs = f"encoder_{index}", f"encoder.layers.{index}"
            _self_attention(names, f"{ours}_attention", theirs, self.encoder_attention_heads)
            _feed_forward(names, f"{ours}_feed_forward", theirs)
        for index in range(self.decoder_layers):
            ours, theirs = f"output/rec/{index}", f"decoder.layers.{index}"
            _self_attention(names, f"{ours}_self_attention", theirs, self.decoder_attention_heads)
            names.norm(f"{ours}_attention_norm", f"{theirs}.encoder_attn_layer_norm")
            names.cross_attention(index, [f"{theirs}.encoder_attn.{name}" for name in PROJECTIONS])
            _feed_forward(names, f"{ours}_feed_forward", theirs)


def _self_attention(names: WeightNames, ours: str, theirs: str, heads: int) -> None:
    names.norm(f"{ours}_norm", f"{theirs}.self_attn_layer_norm")
    names.self_attention(ours, [f"{theirs}.self_attn.{name}" for name in PROJECTIONS], heads)


def _feed_forward(names: WeightNames, ours: str, theirs: str) -> None:
    names.norm(f"{ours}_norm", f"{theirs}.final_layer_norm")
    names.linear(f"{ours}_in", f"{theirs}.fc1")
    names.linear(f"{ours}_out", f"{theirs}.fc2")


class Bart(BartLayout):
    model_type = "bart"
    unused_weights: ClassVar[tuple[str, ...]] = (*BartLayout.unused_weights, "*coder.version")  # Left by fairseq.
    has_embedding_norm = True

    max_position_embeddings: int = size(1024)
    normalize_before: Literal[False] = option(False)
    add_final_layer_norm: Literal[False] = option(False)

    def stack_options(self, side: Literal["encoder", "decoder"]) -> dict[str, Any]:
        return super().stack_options(side) | {
            "norm_place": "post",
            "embedding_norm": self.has_embedding_norm,
            "max_positions": self.max_position_embeddings,
            "biases": ("qkv", "attention", "feed_forward", "output"),
            "embedding": self.embeddings[side],
        }

    def encoder(self) -> Block:
        return TransformerEncoder(**self.stack_options("encoder"))

    def decoder(self) -> Block:
        options = self.stack_options("decoder") | self.generation.decoder_options()
        return TransformerDecoder(tie_embeddings=self.ties_output, length_extra=100, **options)

    def name_weights(self, names: WeightNames) -> None:
        self.name_embeddings(names)
        self.name_layers(names)
        for side, ours in (("encoder", "encoder_"), ("decoder", "output/rec/")):
            names.norm(f"{ours}embedding_norm", f"{side}.layernorm_embedding")
            self.name_positions(names, f"{ours}positions/W", f"{side}.embed_positions.weight")
        if "final_logits_bias" in self.tensors.names:
            names.param("output/rec/probabilities/b", "final_logits_bias", arranged=np.ravel)
        else:
            names.zeros("output/rec/probabilities/b")

    def name_positions(self, names: WeightNames, ours: str, theirs: str) -> None:
        names.param(ours, theirs, arranged=lambda table: table[POSITION_OFFSET:])


class Marian(Bart):
    model_type = "marian"
    unused_weights = (*Bart.unused_weights, "*.embed_positions.weight")
    has_embedding_norm = False

    decoder_vocab_size: int | None = size(None)
    share_encoder_decoder_embeddings: bool = option(True)

    def extern_data(self) -> dict[str, Any]:
        own = None if self.share_encoder_decoder_embeddings else self.decoder_vocab_size
        return super().extern_data() | {"classes": {"dim": own or self.vocab_size, "sparse": True}}

    def name_positions(self, names: WeightNames, ours: str, theirs: str) -> None:
        """Marian's sines and cosines have other frequencies than `positional_encoding`, so they are held as a table."""
        rates = 10000.0 ** (-np.arange(0, self.d_model, 2) / self.d_model)
        angles = np.arange(self.max_position_embeddings)[:, None] * rates
        waves = np.sin(angles), np.cos(angles)[:, : self.d_model // 2]
        names.param(ours, arranged=lambda: np.concatenate(waves, 1, dtype=np.float32))

    def vocabularies(self) -> dict[str, Vocabulary]:
        are_separate = self.repository.json(SETTINGS).get("separate_vocabs")
        files = {
            "data": ("source.spm", "vocab.json"),
            "classes": ("target.spm", "target_vocab.json" if are_separate else "vocab.json"),
        }
        return {
            key: NumberedPieces(model_file=self.repository.file(pieces), vocab_file=self.repository.file(numbers))
            for key, (pieces, numbers) in files.items()
        }
