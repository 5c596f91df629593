"""wav2vec 2.0 (Baevski et al., 2020), with a CTC output or as an encoder alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rnnframe.blocks import Block, LayerBlock, TransformerEncoder, Value, net_dict, placeholders
from rnnframe.blocks.ready_made import linear, scoped
from rnnframe.datasets import Vocabulary
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.vocabularies.delimited_characters import DelimitedCharacters
from rnnframe.errors import ConfigError, DataError
from rnnframe.options import option
from rnnframe.pretrained.bart import PROJECTIONS
from rnnframe.pretrained.family import PREPROCESSOR, QUERIES_AT_ONCE, Entries, Family, activation_named, depth, size
from rnnframe.pretrained.repository import CONFIG
from rnnframe.pretrained.tokenizers import SETTINGS
from rnnframe.pretrained.weight_names import WeightNames

POSITIONS = "encoder.pos_conv_embed.conv"
WEIGHT_NORM_NAMES = {
    "length": ("weight_g", "parametrizations.weight.original0"),
    "direction": ("weight_v", "parametrizations.weight.original1"),
}
"""PyTorch has had two spellings for the parts of a weight-normalised matrix."""


class WaveformEncoder(TransformerEncoder):
    """Strided convolutions over the samples come before the layers."""

    standardize: bool = option(True, "First give each recording mean 0 and variance 1.")
    convolutions: tuple[tuple[int, int, int], ...] = option((), "The channels, the size and the stride of each.")
    convolution_bias: bool = option(False, "Whether they have a bias.")
    convolution_norm: Literal["group", "layer"] = option("group", "Over time after the first, or by frame after each.")
    convolution_activation: str = option("gelu", "Follows each.")
    projection_dropout: float = option(0.0, "After the projection to the `width`.", minimum=0, maximum=1)

    def network(self, source: Value) -> Value:
        if self.standardize:
            source = LayerBlock("norm", axes="T", scale=False, bias=False, epsilon=1e-7, name="samples")(source)
        for index in range(len(self.convolutions)):
            source = scoped(f"convolution_{index}", lambda frames, index=index: self._convolved(frames, index), source)
        projected = linear(self.width, "input")(self.normalized(source, "input_norm"))
        return super().network(self.dropped(projected, self.projection_dropout))

    def _convolved(self, frames: Value, index: int) -> Value:
        channels, window, stride = self.convolutions[index]
        options: dict[str, Any] = {"strides": stride, "with_bias": self.convolution_bias}
        frames = LayerBlock("conv", [window], "valid", channels, name="filters", **options)(frames)
        if self.convolution_norm == "layer":
            frames = LayerBlock("layer_norm", epsilon=1e-5, name="norm")(frames)
        elif index == 0:  # Each channel is a group of its own.
            frames = LayerBlock("norm", axes="T", epsilon=1e-5, name="norm")(frames)
        return LayerBlock("activation", self.convolution_activation)(frames)


class WaveformPreprocessor(Entries):
    option_noun = f"the {PREPROCESSOR} entry"

    sampling_rate: int = option(16000, minimum=1)
    do_normalize: bool = option(True)
    feature_size: Literal[1] = option(1)


class CharacterSettings(Entries):
    option_noun = f"the {SETTINGS} entry"

    tokenizer_class: Literal["Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer"] | None = option(None)
    unk_token: str | None = option("<unk>")
    word_delimiter_token: str = option("|")
    do_lower_case: bool = option(False)
    replace_word_delimiter_char: Literal[" "] = option(" ")


class Wav2Vec2(Family):
    model_type = "wav2vec2"
    weight_prefix = "wav2vec2."
    unused_weights = ("masked_spec_embed", "quantizer.*", "project_hid.*", "project_q.*")  # Only pretraining has these.

    vocab_size: int = size(32)
    hidden_size: int = size(768)
    num_hidden_layers: int = depth(12)
    num_attention_heads: int = size(12)
    intermediate_size: int = size(3072)
    hidden_act: str = option("gelu")
    layer_norm_eps: float = option(1e-5)
    do_stable_layer_norm: bool = option(False)
    feat_extract_norm: Literal["group", "layer"] = option("group")
    feat_extract_activation: str = option("gelu")
    conv_dim: tuple[int, ...] = option((512,) * 7, minimum=1)
    conv_kernel: tuple[int, ...] = option((10, 3, 3, 3, 3, 2, 2), minimum=1)
    conv_stride: tuple[int, ...] = option((5, 2, 2, 2, 2, 2, 2), minimum=1)
    conv_bias: bool = option(False)
    num_conv_pos_embeddings: int = size(128)
    num_conv_pos_embedding_groups: int = size(16)
    add_adapter: Literal[False] = option(False)
    adapter_attn_dim: Literal[0] | None = option(None)
    pad_token_id: int = option(0, minimum=0)
    ctc_zero_infinity: bool = option(False)
    hidden_dropout: float = option(0.1)
    attention_dropout: float = option(0.1)
    activation_dropout: float = option(0.1)
    feat_proj_dropout: float = option(0.0)
    final_dropout: float = option(0.1)

    @property
    def has_ctc_output(self) -> bool:
        return "lm_head.weight" in self.tensors.names

    def extern_data(self) -> dict[str, Any]:
        labels = {"classes": super().extern_data()["classes"]} if self.has_ctc_output else {}
        return {"data": {"dim": 1}, **labels}

    def encoder(self) -> Block:
        if not len(self.conv_dim) == len(self.conv_kernel) == len(self.conv_stride):
            raise ConfigError(f"'conv_dim', 'conv_kernel' and 'conv_stride' of its {CONFIG} differ in length")
        return WaveformEncoder(
            standardize=self._preprocessor().do_normalize,
            convolutions=tuple(zip(self.conv_dim, self.conv_kernel, self.conv_stride, strict=True)),
            convolution_bias=self.conv_bias,
            convolution_norm=self.feat_extract_norm,
            convolution_activation=activation_named(self.feat_extract_activation),
            project_input=False,
            positions="convolution",
            position_kernel=self.num_conv_pos_embeddings,
            position_groups=self.num_conv_pos_embedding_groups,
            position_activation=activation_named(self.feat_extract_activation),
            layers=self.num_hidden_layers,
            width=self.hidden_size,
            heads=self.num_attention_heads,
            hidden=self.intermediate_size,
            activation=activation_named(self.hidden_act),
            norm_epsilon=self.layer_norm_eps,
            norm_place="pre" if self.do_stable_layer_norm else "post",
            embedding_norm=not self.do_stable_layer_norm,
            biases=("qkv", "attention", "feed_forward"),
            queries_at_once=QUERIES_AT_ONCE,
            projection_dropout=self.feat_proj_dropout,
            dropout=self.hidden_dropout,
            attention_dropout=self.attention_dropout,
            hidden_dropout=self.activation_dropout,
        )

    def network(self) -> dict[str, Any]:
        frames = self.encoder()(placeholders(self.extern_data())[0])
        if not self.has_ctc_output:
            return net_dict(encoder=frames, output={"class": "copy", "from": frames})
        loss: dict[str, Any] = {"blank_index": self.pad_token_id, "beam_width": 1}
        loss |= {"ctc_opts": {"ignore_longer_outputs_than_inputs": True}} if self.ctc_zero_infinity else {}
        output = {"class": "softmax", "from": frames, "n_out": self.vocab_size, "target": "classes"}
        dropout = {"dropout": self.final_dropout, "dropout_noise_shape": {"*": None}} if self.final_dropout else {}
        return net_dict(encoder=frames, output={**output, **dropout, "loss": "ctc", "loss_opts": loss})

    def name_weights(self, names: WeightNames) -> None:
        for index in range(len(self.conv_dim)):
            ours, theirs = f"encoder_convolution_{index}", f"feature_extractor.conv_layers.{index}"
            names.convolution(f"{ours}_filters", f"{theirs}.conv")
            names.norm(f"{ours}_norm", f"{theirs}.layer_norm")
        names.norm("encoder_input_norm", "feature_projection.layer_norm")
        names.linear("encoder_input", "feature_projection.projection")
        parts = (self.tensors.first_of(*(f"{POSITIONS}.{x}" for x in each)) for each in WEIGHT_NORM_NAMES.values())
        names.param("encoder_positions/W", *parts, arranged=_from_weight_norm)
        names.param("encoder_positions/bias", f"{POSITIONS}.bias")
        names.norm("encoder_norm", "encoder.layer_norm")
        names.norm("encoder_embedding_norm", "encoder.layer_norm")
        for index in range(self.num_hidden_layers):
            ours, theirs = f"encoder_{index}", f"encoder.layers.{index}"
            projections = [f"{theirs}.attention.{name}" for name in PROJECTIONS]
            names.self_attention(f"{ours}_attention", projections, self.num_attention_heads)
            names.norm(f"{ours}_attention_norm", f"{theirs}.layer_norm")
            names.linear(f"{ours}_feed_forward_in", f"{theirs}.feed_forward.intermediate_dense")
            names.linear(f"{ours}_feed_forward_out", f"{theirs}.feed_forward.output_dense")
            names.norm(f"{ours}_feed_forward_norm", f"{theirs}.final_layer_norm")
        names.linear("output", "lm_head")

    def input_encoder(self) -> AudioFeatures:
        rate = self._preprocessor().sampling_rate
        return AudioFeatures({"sample_rate": rate, "peak_normalization": False, "features": "raw"})

    def vocabularies(self) -> dict[str, Vocabulary]:
        if not self.has_ctc_output:
            return {}
        self.repository.file("vocab.json")
        ids = self.repository.json("added_tokens.json") | self.repository.json("vocab.json")
        if not all(isinstance(number, int) for number in ids.values()):
            raise DataError("expected a number for each label in its 'vocab.json'")
        by_id = {number: label for label, number in ids.items()}
        labels = [by_id.get(number, f"<unused {number}>") for number in range(self.vocab_size)]
        # Some files write a special label as an object.
        entries = self.repository.json(SETTINGS).items()
        given = CharacterSettings({key: x.get("content") if isinstance(x, dict) else x for key, x in entries})
        vocabulary = DelimitedCharacters(
            labels=labels,
            unknown_label=given.unk_token if given.unk_token in labels else None,
            word_delimiter=given.word_delimiter_token,
            lower_case=given.do_lower_case,
            any_case=True,
        )
        return {"classes": vocabulary}

    def settings(self) -> Mapping[str, Any]:
        return {}

    def _preprocessor(self) -> WaveformPreprocessor:
        return WaveformPreprocessor(self.feature_entries())


def _from_weight_norm(length: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The file holds a length for each place of the window."""
    return (length * direction / np.sqrt(np.square(direction, dtype=float).sum((0, 1))).astype(np.float32)).T
