"""Whisper (Radford et al., 2022)."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rnnframe.blocks import Block, LayerBlock, TransformerDecoder, TransformerEncoder, Value
from rnnframe.datasets import Vocabulary
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.vocabularies.whisper_tokenizer import STAMPS_IN_A_SECOND, WhisperTokenizer
from rnnframe.errors import ConfigError
from rnnframe.options import option
from rnnframe.pretrained.bart import BartLayout
from rnnframe.pretrained.family import PREPROCESSOR, QUERIES_AT_ONCE, Entries, size
from rnnframe.pretrained.generation import FILE
from rnnframe.pretrained.tokenizers import open_tokenizer
from rnnframe.pretrained.weight_names import WeightNames

FIRST_MULTILINGUAL_SIZE = 51865
"""The English-only models have one label less."""
STRIDES = (1, 2)


class WhisperEncoder(TransformerEncoder):
    """Two convolutions over the features come before the layers."""

    def network(self, source: Value) -> Value:
        for index, stride in enumerate(STRIDES):
            options: dict[str, Any] = {"strides": stride, "with_bias": True, "activation": "gelu"}
            source = LayerBlock("conv", [3], 1, self.width, name=f"convolution_{index}", **options)(source)
        return super().network(source)


class MelPreprocessor(Entries):
    option_noun = f"the {PREPROCESSOR} entry"

    sampling_rate: Literal[16000] = option(16000)
    n_fft: Literal[400] = option(400)
    hop_length: Literal[160] = option(160)
    padding_value: float = option(0.0, minimum=0, maximum=0)
    dither: float = option(0.0, minimum=0, maximum=0)


class Transcription(Entries):
    """The entries that only Whisper's generation has."""

    option_noun = f"the {FILE} entry"

    is_multilingual: bool | None = option(None)
    language: str | None = option(None)
    task: Literal["transcribe", "translate"] | None = option(None)
    forced_decoder_ids: tuple[tuple[int, int | None], ...] = option(())
    return_timestamps: bool = option(False)
    max_initial_timestamp_index: int | None = option(None, minimum=0)
    condition_on_prev_tokens: Literal[False] = option(False)


class Whisper(BartLayout):
    model_type = "whisper"
    unused_weights = ("proj_out.weight",)

    num_mel_bins: int = size(80)
    max_source_positions: int = size(1500)
    max_target_positions: int = size(448)
    dropout: float = option(0.0)
    scale_embedding: Literal[False] = option(False)

    def extern_data(self) -> dict[str, Any]:
        return super().extern_data() | {"data": {"dim": self.num_mel_bins}}

    def stack_options(self, side: Literal["encoder", "decoder"]) -> dict[str, Any]:
        return super().stack_options(side) | {
            "max_positions": self.max_source_positions if side == "encoder" else self.max_target_positions,
            "biases": ("qkv", "attention", "feed_forward"),
        }

    def encoder(self) -> Block:
        return WhisperEncoder(project_input=False, queries_at_once=QUERIES_AT_ONCE, **self.stack_options("encoder"))

    def decoder(self) -> Block:
        options = self.stack_options("decoder") | self.generation.decoder_options()
        is_tied = self.is_tied("decoder.embed_tokens.weight", self.tie_word_embeddings, "proj_out.weight")
        return TransformerDecoder(
            tie_embeddings=is_tied, length_ratio=0, length_extra=self.max_target_positions, **options
        )

    def name_weights(self, names: WeightNames) -> None:
        self.name_layers(names)
        for index in range(len(STRIDES)):
            names.convolution(f"encoder_convolution_{index}", f"encoder.conv{index + 1}")
        names.table("encoder_positions", "encoder.embed_positions")
        names.norm("encoder_norm", "encoder.layer_norm")
        names.table("output/rec/embedding", "decoder.embed_tokens")
        names.table("output/rec/positions", "decoder.embed_positions")
        names.norm("output/rec/norm", "decoder.layer_norm")
        names.param("output/rec/probabilities/W", "proj_out.weight", arranged=np.transpose)

    def input_encoder(self) -> AudioFeatures:
        rate = MelPreprocessor(self.feature_entries()).sampling_rate
        seconds = self.max_source_positions / STAMPS_IN_A_SECOND
        kind = {"features": "whisper_log_mel", "num_feature_filters": self.num_mel_bins, "padded_len": seconds}
        return AudioFeatures({"sample_rate": rate, "peak_normalization": False, **kind})

    def vocabularies(self) -> dict[str, Vocabulary]:
        return {"classes": self._tokenizer}

    def settings(self) -> Mapping[str, Any]:
        given, tokenizer = self._transcription, self._tokenizer
        forced = {label for _, label in given.forced_decoder_ids}
        options: dict[str, Any] = {"timestamps": given.return_timestamps}
        if tokenizer.multilingual:
            codes = (code for code, label in tokenizer.languages.items() if label in forced)
            options["language"] = given.language or next(codes, None)
            options["translate"] = given.task == "translate" if given.task else tokenizer.tag("translate") in forced
        own = {name: value for name, value in options.items() if value}
        return {"search_options": self.generation.search_options(start_counts=True) | own}

    @functools.cached_property
    def _transcription(self) -> Transcription:
        for name in ("compression_ratio_threshold", "logprob_threshold", "no_speech_threshold"):
            if name in self.generation.entries:
                raise ConfigError(f"{Transcription.option_noun} {name!r} is not implemented")
        return Transcription(self.generation.entries)

    @functools.cached_property
    def _tokenizer(self) -> WhisperTokenizer:
        is_multilingual, latest = self._transcription.is_multilingual, self._transcription.max_initial_timestamp_index
        return open_tokenizer(
            self.repository,
            self.vocab_size,
            WhisperTokenizer,
            multilingual=self.vocab_size >= FIRST_MULTILINGUAL_SIZE if is_multilingual is None else is_multilingual,
            latest_start=None if latest is None else latest / STAMPS_IN_A_SECOND,
            seq_postfix=self.generation.end_labels[:1],
            clean_up_spaces=False,
        )
