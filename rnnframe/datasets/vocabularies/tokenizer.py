"""`Tokenizer`: a vocabulary from a tokenizer.json of the library tokenizers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from rnnframe.datasets.io.files import FileName
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.datasets.savable import SavedFile
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.errors import ConfigError, DataError
from rnnframe.options import option

_SPACE_BEFORE_PUNCTUATION = re.compile(r" ([.?!,]|n't|'m|'s|'ve|'re)")


class Tokenizer(Vocabulary):
    """The labels of a tokenizer.json, as published models have one. White space around a text counts."""

    tokenizer_file: FileName | bytes = option(help="The tokenizer.json.")
    add_special_tokens: bool = option(True, "Put around every sequence the start and end labels that the file names.")
    num_labels: int | None = option(None, "The size, if a model has more labels than the file.", minimum=1)
    clean_up_spaces: bool = option(False, "Decoding drops a space before punctuation and English contractions.")
    continues_text: bool = option(False, "Sequences continue a prompt, so decoding keeps a space at their start.")

    vocab_file = vocab_numbers = None
    labels: list[str] = []
    unknown_label = None
    any_case = False

    def __init__(self, given: Any = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        probe = self._tokenizer.encode("a", add_special_tokens=self.add_special_tokens)
        text_places = [place for place, sequence in enumerate(probe.sequence_ids) if sequence is not None] or [-1]
        self.prefix, self._suffix = probe.ids[: max(text_places[0], 0)], probe.ids[text_places[-1] + 1 :]
        self.postfix = self._suffix + self.postfix
        self.end_ids |= set(self._suffix)

    def _entries(self) -> dict[str, int]:
        self._content, library = self._read_source(self.tokenizer_file), needed("tokenizers", "pretrained")
        try:
            self._tokenizer = library.Tokenizer.from_str(self._content.decode("utf-8-sig"))
        except Exception as error:  # The library has no error class of its own.
            raise DataError(f"{self.source} is no tokenizer.json: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        if getattr(self._tokenizer.model, "dropout", None):  # It would act in a search too, and takes no seed.
            self._tokenizer.model.dropout = None
        ids = self._tokenizer.get_vocab()
        by_id = {number: label for label, number in ids.items()}
        size = self.num_labels or max(by_id, default=0) + 1
        self.labels = [by_id.get(number, f"<unused {number}>") for number in range(size)]
        return {label: number for label, number in ids.items() if number < size}

    def saved(self) -> dict[str, Any]:
        file = SavedFile("tokenizer.json", self._content)
        return super().saved() | {"tokenizer_file": file, "seq_postfix": self.postfix[len(self._suffix) :]}

    def _extended(self, new: Sequence[str]) -> Self:
        content, size = json.loads(self._tokenizer.to_str()), self._tokenizer.get_vocab_size()
        # A model may have more labels than its file. These are filled first, so that the new ones come after them.
        appended = [*self.labels[size:], *new]
        # An added token would lose the spaces around it here, so the labels become pieces of the best score.
        as_pieces = content["model"].get("type") == "Unigram" and len(content["model"]["vocab"]) == size
        if as_pieces:
            content["model"]["vocab"] += [[label, 0.0] for label in appended]
        tokenizer = type(self._tokenizer).from_str(json.dumps(content))
        tokenizer.add_tokens([] if as_pieces else appended)
        if [tokenizer.token_to_id(label) for label in new] != list(range(len(self), len(self) + len(new))):
            raise ConfigError(f"{self.source} cannot number new labels from {len(self)} on")
        changes = {"tokenizer_file": tokenizer.to_str().encode(), "num_labels": len(self) + len(new)}
        return type(self)(self.saved() | changes)

    def encode(self, text: str) -> list[int]:
        encoding = self._encoding(text)
        if (largest := max(encoding.ids, default=0)) >= len(self):
            token = self._tokenizer.id_to_token(largest)
            raise DataError(f"{token!r} is label {largest} of {self.source}, but there are only {len(self)} labels")
        return self.prefix + encoding.ids + self.postfix

    def encode_input(self, given: object) -> np.ndarray:
        return np.array(self.encode(given), np.int32) if isinstance(given, str) else super().encode_input(given)

    def tokens(self, text: str) -> list[str]:
        return self._encoding(text).tokens

    def spell(self, ids: Iterable[int]) -> str:
        labels = [int(label) for label in ids]
        if not self.continues_text:
            return self._tokenizer.decode(labels)
        # Some decoders drop the first word's space, so another word is put before it and removed again.
        before = self._encoding("a").ids
        return self._tokenizer.decode(before + labels).removeprefix(self._tokenizer.decode(before))

    def merged(self, spelt: str) -> str:
        return _SPACE_BEFORE_PUNCTUATION.sub(r"\1", spelt.replace(" ' ", "'")) if self.clean_up_spaces else spelt

    def _encoding(self, text: str) -> Any:
        try:
            return self._tokenizer.encode(text, add_special_tokens=False)
        except Exception as error:  # The library has no error class of its own.
            raise DataError(f"{self.source} cannot encode {text!r:.80}: {error}") from None
