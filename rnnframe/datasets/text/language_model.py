"""Plain text for language models."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.dataset import InputEncoder
from rnnframe.datasets.io.files import FileName, Files, path_of, paths_of, read_lines, read_literal
from rnnframe.datasets.io.kinds import is_plain_text
from rnnframe.datasets.io.ragged import Padded, frame_mask
from rnnframe.datasets.model_files import ModelFiles, Texts
from rnnframe.datasets.registry import register_dataset
from rnnframe.datasets.savable import Savable
from rnnframe.datasets.templates import label_template
from rnnframe.datasets.text.base import TextDataset
from rnnframe.datasets.vocabularies.building import VocabularySpec, vocabulary_for
from rnnframe.datasets.vocabularies.vocabulary import CharacterTargets, Vocabulary
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.options import Configurable, option

_SPECIAL = re.compile(r"(\[[^\]]*\]?)")
_WORD = re.compile(r"\[[^\]]*\]?[^\s\[]*|[^\s\[]+")
_ONLY_WITH_SYMBOL_MAP = (
    "word_based",
    "parse_orth_opts",
    "orth_replace_map_file",
    "seq_end_symbol",
    "unknown_symbol",
    "auto_replace_unknown_symbol",
)


class Orthography(Configurable):
    """The keys of `parse_orth_opts`: how a line becomes symbols."""

    remove_chars: str = option("(){}", "These characters are dropped.")
    square_brackets_for_specials: bool = option(True, "Text in square brackets, such as `[noise]`, is one symbol.")
    upper_case_special: bool = option(True, "Such a symbol is put in upper case.")

    def symbols(self, text: str, vocabulary: Vocabulary) -> list[str]:
        for character in self.remove_chars:
            text = text.replace(character, "")
        text = " ".join(text.split())
        if not (self.square_brackets_for_specials and "[" in text):
            return vocabulary.tokens(text)
        if self.upper_case_special:
            text = _SPECIAL.sub(lambda match: match[0].upper(), text)
        if not isinstance(vocabulary, CharacterTargets):
            return _WORD.findall(text)
        parts = _SPECIAL.split(text)
        return [symbol for part in parts for symbol in ([part] if part[:1] == "[" else vocabulary.tokens(part))]


class LmText(Savable):
    """How a language model's text becomes its inputs."""

    vocabulary: Vocabulary = option(help="The labels.")
    orthography: Mapping[str, Any] | None = option(None, "The options of `Orthography`, if it splits the text.")
    replacements: Mapping[str, list[str]] = option({}, "The symbols that replace a symbol.")
    start_id: int | None = option(None, "The first label of the key `delayed`, if there is such a key.")

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self._orthography = None if self.orthography is None else Orthography(self.orthography)

    def encode(self, text: str) -> list[int]:
        if self._orthography is None:
            return self.vocabulary.encode(text)
        symbols = self._orthography.symbols(text, self.vocabulary)
        if self.replacements:
            symbols = [new for symbol in symbols for new in self.replacements.get(symbol, [symbol])]
        return self.vocabulary.ids_of(symbols) + self.vocabulary.postfix

    def encode_input(self, given: object) -> np.ndarray:
        if not isinstance(given, str):
            return self.vocabulary.encode_input(given)
        return np.array(self.encode(given.strip()), np.int32)

    def with_delayed(self, inputs: dict[str, Padded]) -> dict[str, Padded]:
        values, lengths = inputs["data"]
        if self.start_id is None or lengths is None:
            return inputs
        delayed = np.pad(values, ((0, 0), (1, 0)), constant_values=self.start_id)[:, :-1]
        return {**inputs, "delayed": (delayed * frame_mask(lengths, values.shape[1]), lengths)}


@register_dataset
class LmDataset(TextDataset):
    """A sentence a line, as the key `data`. Empty lines are skipped.

    For a pretrained language model, the sentence is `classes`, and continues an empty prompt in `data`.
    """

    corpus_file: Files = option(help="The text files, maybe gzipped.")
    orth_vocab: VocabularySpec | None = option(None, "The vocabulary, or how to build it. By default the model's.")
    orth_symbols_map_file: FileName | None = option(None, "In its place, a vocabulary file for the next six options.")
    word_based: bool = option(False, "The symbols are words, not characters.")
    parse_orth_opts: Mapping[str, Any] | None = option(
        None, "`remove_chars` (by default `(){}`), `square_brackets_for_specials` and `upper_case_special`."
    )
    orth_replace_map_file: FileName | None = option(None, "A dict from a symbol to the text that replaces it.")
    seq_end_symbol: str | None = option("[END]", "Ends every sequence.")
    unknown_symbol: str | None = option("[UNKNOWN]", "Stands for a symbol that is not in the vocabulary.")
    auto_replace_unknown_symbol: bool = option(False, "Use `unknown_symbol`. Otherwise such a symbol is an error.")
    add_delayed_seq_data: bool = option(False, "Add the key `delayed`: a start symbol, then `data` but for its last.")
    delayed_seq_data_start_symbol: str | None = option(None, "By default `[START]` or, failing that, the end label.")

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        """Plain text, for a language model that was trained on this class."""
        is_language_model = isinstance(model_files.known_encoder, LmText)
        return {"corpus_file": list(paths)} if is_language_model and is_plain_text(paths[0]) else None

    def vocabulary_texts(self) -> Mapping[str, Texts]:
        return {self.model_files.full_key("data"): self._training_texts}

    def _training_texts(self) -> Iterator[str]:
        return (texts[0] for path in self._files() for _, texts in _sentences(path))

    def describe(self) -> None:
        known = self.model_files.known_vocabularies
        inherits = self.orth_vocab is None and self.orth_symbols_map_file is None and "data" in known
        if inherits:
            self.orth_vocab = known["data"]
        self._key = "classes" if "classes" in known and known["classes"].continues_text else "data"
        if (self.orth_vocab is None) == (self.orth_symbols_map_file is None):
            raise ConfigError(f"{self} needs either 'orth_vocab' or 'orth_symbols_map_file'")
        if self.orth_vocab is None:
            processing = self._symbol_map()
            self.add_key("data", processing["vocabulary"])
        else:
            for name in _ONLY_WITH_SYMBOL_MAP:
                if name in self.given_options and getattr(self, name):
                    raise ConfigError(f"{self}: {name!r} goes with 'orth_symbols_map_file'; 'orth_vocab' has its own")
            self.add_key("data", vocabulary_for("data", self.orth_vocab, self.model_files, self._training_texts))
            processing = {"vocabulary": self.vocabularies["data"]}
        if inherits and isinstance(self.model_files.known_encoder, LmText):
            processing = self.model_files.known_encoder.saved() | processing
        vocabulary = self.vocabularies["data"]
        if self.add_delayed_seq_data:
            symbol = self.delayed_seq_data_start_symbol
            by_end = vocabulary.postfix and symbol is None and vocabulary.find("[START]") is None
            start = vocabulary.postfix[-1] if by_end else _id_of(vocabulary, "start symbol", symbol or "[START]")
            processing["start_id"] = start
        self._text = LmText(processing)
        if self._text.start_id is not None:
            self.templates["delayed"] = label_template("delayed", len(vocabulary))
        if self._key != "data":
            if vocabulary is not known["data"] or self.add_delayed_seq_data:
                raise ConfigError(f"{self}: the pretrained model has its own vocabulary, and reads no delayed data")
            self.add_key(self._key, known[self._key])

    def open(self) -> None:
        keys = dict.fromkeys(["data", self._key])
        prompt = [""] * (len(keys) - 1)
        self.load(*((dict.fromkeys(keys, path), _sentences(path, prompt)) for path in self._files()))

    def encode(self, key: str, text: str) -> list[int]:
        return self._text.encode(text) if key == "data" else super().encode(key, text)

    def unusable(self) -> Mapping[str, np.ndarray]:
        return {}

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        return self._read_one(index)

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        inputs = self._text.with_delayed(super().read(indices, list(self._columns)))
        return {key: inputs[key] for key in keys}

    def lengths(self, key: str) -> np.ndarray:
        return super().lengths(key if key in self._columns else "data")

    def sorting_lengths(self) -> np.ndarray:
        """Sequences are sorted by the number of bytes in their lines."""
        return self._columns[self._key].texts.sizes

    def input_encoder(self) -> InputEncoder:
        return self._text if self._key == "data" else self.vocabularies["data"]

    def encode_inputs(self, inputs: Sequence[Any]) -> dict[str, Padded]:
        return self._text.with_delayed(super().encode_inputs(inputs))

    def _files(self) -> Iterator[Path]:
        if not (paths := paths_of(self.corpus_file)):
            raise ConfigError(f"{self}: 'corpus_file' names no file")
        for path in paths:
            if ".xml" in path.suffixes:
                raise DataError(f"{path}: a corpus in XML is not supported; write its text with a sentence a line")
            yield path

    def _symbol_map(self) -> dict[str, Any]:
        """The options of `LmText` for `orth_symbols_map_file`."""
        unknown = self.unknown_symbol if self.auto_replace_unknown_symbol else None
        kind = Vocabulary if self.word_based else CharacterTargets
        vocabulary = kind(vocab_file=path_of(self.orth_symbols_map_file or ""), unknown_label=unknown)
        if self.seq_end_symbol is not None:
            vocabulary.end_with([_id_of(vocabulary, "seq_end_symbol", self.seq_end_symbol)])
        with blame(f"{self}, parse_orth_opts"):
            orthography = Orthography(self.parse_orth_opts)
        texts = read_literal(self.orth_replace_map_file) if self.orth_replace_map_file else {}
        if not isinstance(texts, Mapping) or not all(isinstance(text, str) for text in texts.values()):
            raise DataError(f"{path_of(self.orth_replace_map_file or '')} must hold a dict from symbol to text")
        replacements = {symbol: orthography.symbols(text, vocabulary) for symbol, text in texts.items()}
        return {"vocabulary": vocabulary, "orthography": self.parse_orth_opts or {}, "replacements": replacements}


def _id_of(vocabulary: Vocabulary, role: str, symbol: str) -> int:
    found = vocabulary.find(symbol)
    if found is None:
        raise DataError(f"the {role} {symbol!r} is not in {vocabulary.source}")
    return found


def _sentences(path: Path, before: Sequence[str] = ()) -> Iterator[tuple[int, Sequence[str]]]:
    return ((number, [*before, line.strip()]) for number, line in enumerate(read_lines(path), 1) if line.strip())
