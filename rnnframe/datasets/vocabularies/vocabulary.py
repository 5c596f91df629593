"""Vocabularies turn text into labels and back."""

from __future__ import annotations

import copy
import functools
import itertools
import json
import random
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rnnframe.datasets.io.files import FileName, opened, path_of
from rnnframe.datasets.savable import Savable, SavedFile
from rnnframe.datasets.vocabularies.files import Numbers, read_entries
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.options import option
from rnnframe.registry import Registry

END, UNKNOWN = "</s>", "<unk>"
END_LABELS = (END, "</S>", "<sb>", "<eos>", "<EOS>", "[END]")
_IMPLIED_CLASSES = {"bpe_file": "BytePairEncoding", "model_file": "SentencePieces", "tokenizer_file": "Tokenizer"}
_SUBWORD_JOINT = re.compile(r"@@( |$)")

VOCABULARIES: Registry[type[Vocabulary]] = Registry("vocabulary class")


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def spellings_of(text: str) -> tuple[str, str]:
    """The text in the Unicode forms NFC and NFD, that is, with composed and with decomposed accents."""
    return composed(text), unicodedata.normalize("NFD", text)


class Vocabulary(Savable):
    """Words separated by white space. `labels[i]` is the entry with id `i`, and `len()` the number of ids."""

    vocab_file: FileName | None = option(None, "A dict from label to id, lines of `label id`, or a label a line.")
    vocab_numbers: Numbers | None = option(None, "What the file's numbers are. By default, counts if they fall.")
    labels: list[str] = option([], "The labels in the order of their ids, in place of a file.")
    unknown_label: str | None = option("UNK", "Stands for what is not in the vocabulary. With None that is an error.")
    seq_postfix: list[int] | None = option(None, "Ids that follow every sequence, such as the end label.", minimum=0)
    eos_label: str | None = option(None, "The end label, which decoding drops. By default `</s>` and its like.")
    num_labels: int | None = option(None, "The size that the vocabulary must have.", minimum=1)
    any_case: bool = option(False, "A token that is no label finds the label in upper or lower case.")

    ignored_options: ClassVar[Mapping[str, str]] = {"bos_label": "A decoder starts from its `initial_output`."}
    joint: ClassVar[str] = " "
    is_random = False
    """Whether training takes `sampled` labels."""
    continues_text = False
    """Whether its sequences continue a prompt, as the targets of a published language model do."""

    def __init__(self, given: Mapping[str, Any] | None = None, /, **options: Any) -> None:
        with blame(type(self).__name__):
            super().__init__({**(given or {}), **options})
        self.source = str(path_of(self.vocab_file)) if self.vocab_file else "the vocabulary"
        self.ids = self._entries()
        if self.num_labels not in (None, len(self)):
            raise DataError(f"{self.source} has {len(self)} labels, but num_labels is {self.num_labels}")
        # A token is looked up as it is written first. Only if it is missing does its Unicode-equivalent spelling count.
        self._lookup = {composed(label): number for label, number in reversed(self.ids.items())} | self.ids
        self.postfix = self.seq_postfix or []
        if max(self.postfix, default=0) >= len(self):
            raise ConfigError(f"seq_postfix is {self.postfix}, but {self.source} has only {len(self)} labels")
        self.unknown_id = self._special("unknown_label")
        ends = (self._special("eos_label"), *map(self.ids.get, END_LABELS), *self.postfix)
        self.end_ids = {label for label in ends if label is not None}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        VOCABULARIES.add(cls.__name__, cls)

    @classmethod
    def of_names(cls, labels: Sequence[str]) -> Vocabulary:
        """A vocabulary from a list of class names, as an HDF file has them. It has no label for unknown words."""
        return cls(labels=labels, unknown_label=None)

    def __len__(self) -> int:
        return len(self.labels)

    def saved(self) -> dict[str, Any]:
        options = super().saved() | {"seq_postfix": self.postfix}
        # A list may hold a label twice, which a file cannot.
        if "vocab_file" in self.options() and (self.vocab_file or len(self.ids) == len(self)):
            options.pop("labels", None)
            entries = json.dumps(self.ids, ensure_ascii=False, indent=0).encode(errors="backslashreplace")
            options["vocab_file"] = SavedFile("vocabulary.json", entries)
        return options

    def encode(self, text: str) -> list[int]:
        """The ids of a text, followed by `seq_postfix`."""
        return self.ids_of(self.tokens(text)) + self.postfix

    def encode_all(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all texts, one after the other, and how many each text has."""
        encoded = list(map(self.encode, texts))
        return np.fromiter(itertools.chain.from_iterable(encoded), np.int32), np.array(list(map(len, encoded)))

    def sampled(self, ids: Sequence[int], generator: random.Random) -> list[int]:
        """Other ids for the same text, in which its words are split at random."""
        return list(ids)

    def check_labels(self, labels: Iterable[str]) -> None:
        for label in labels:
            if label not in self.ids:
                raise DataError(f"the protected symbol {label!r} is not in {self.source}")

    def encode_result(self, text: str) -> list[int]:
        """Those of the ids that a search produces, and does not read as its prompt."""
        return self.encode(text)

    def without_prompt(self, ids: Sequence[int]) -> list[int]:
        """The same part of a sequence that is encoded already."""
        return list(ids)

    def under(self, search_options: Mapping[str, Any]) -> Self:
        """The vocabulary for the training targets of a model that is searched with these options."""
        return self

    def with_labels(self, labels: Iterable[str]) -> Self:
        """The vocabulary with those of these labels that it lacks, at its end."""
        new = [
            label for label in dict.fromkeys(labels) if label not in self.ids and composed(label) not in self._lookup
        ]
        if not new:
            return self
        extended = self._extended(new)
        for label in new:
            if label not in extended.tokens(label):
                raise ConfigError(
                    f"{label!r:.80} cannot be one label: {type(self).__name__} would never split a text so"
                )
        return extended

    def _extended(self, new: Sequence[str]) -> Self:
        if "labels" not in self.options() or "vocab_file" not in self.options():
            raise ConfigError(f"{type(self).__name__} cannot gain labels, since its file decides how a text is split")
        extended, ids = copy.copy(self), {label: number for number, label in enumerate(new, len(self))}
        extended.labels, extended.ids = [*self.labels, *new], self.ids | ids
        extended._lookup = self._lookup | {composed(label): number for label, number in ids.items()} | ids
        extended.num_labels = self.num_labels and len(extended)
        return extended

    def encode_input(self, given: object) -> np.ndarray:
        """A network's input for a string that a user has typed."""
        if not isinstance(given, str):
            raise DataError(f"expected a string to encode, not {type(given).__name__}")
        return np.array(self.encode(given.strip()), np.int32)

    def tokens(self, text: str) -> list[str]:
        """The text in pieces, each of which should be a label."""
        return text.split()

    def ids_of(self, tokens: Sequence[str]) -> list[int]:
        try:
            return [self._lookup[token] for token in tokens]
        except KeyError:
            return [self.id_of(token) for token in tokens]

    def id_of(self, token: str) -> int:
        found = self.find(token)
        if found is not None:
            return found
        if self.unknown_id is None:
            raise DataError(f"{token!r} is not in {self.source}, and there is no unknown label")
        return self.unknown_id

    def find(self, token: str) -> int | None:
        found = self._lookup.get(token)
        if found is None:
            spellings = (token, token.lower(), token.upper()) if self.any_case else (token,)
            found = next((self._lookup[each] for each in map(composed, spellings) if each in self._lookup), None)
        return found

    def end_with(self, ids: Sequence[int]) -> None:
        """Append these ids to every encoded sequence, and treat them as end labels."""
        self.postfix = [*self.postfix, *ids]
        self.end_ids |= set(ids)

    def spell(self, ids: Iterable[int]) -> str:
        """The labels' names, joined by spaces or, for characters, without a separator. Subwords are not merged."""
        return self.joint.join(self.labels[label] for label in ids)

    def decode(self, ids: Iterable[int]) -> str:
        """Plain text, for people and for scoring: subwords are merged and a final end label is dropped."""
        labels = [int(label) for label in ids]
        while labels and labels[-1] in self.end_ids:
            labels.pop()
        return self.merged(self.spell(labels))

    def merged(self, spelt: str) -> str:
        """Turn the result of `spell` into plain text by merging subwords."""
        return _SUBWORD_JOINT.sub("", spelt)

    def _entries(self) -> dict[str, int]:
        """The id of every label. It also sets `labels`."""
        if bool(self.vocab_file) == bool(self.labels):
            raise ConfigError("a vocabulary needs either 'vocab_file' or 'labels'")
        if not self.vocab_file:
            return {label: number for number, label in reversed(list(enumerate(self.labels)))}
        ids = read_entries(path_of(self.vocab_file), self.vocab_numbers)
        by_id = {number: label for label, number in sorted(ids.items())}
        self.labels = [by_id.get(number, f"<unused {number}>") for number in range(max(by_id) + 1)]
        return ids

    def _read_source(self, given: FileName | bytes) -> bytes:
        """The content of an option that is a file or its bytes. A file becomes the `source` that messages name."""
        if isinstance(given, bytes):
            return given
        self.source = str(path_of(given))
        with opened(given) as file:
            return file.read()

    def _special(self, name: str) -> int | None:
        label = getattr(self, name)
        found = None if label is None else self.find(label)
        if found is None and label is not None and name in self.given_options:
            raise DataError(f"the {name} {label!r} is not in {self.source}")
        return found


VOCABULARIES.add("Vocabulary", Vocabulary)


class CharacterTargets(Vocabulary):
    """Each character is a label, the space included."""

    unknown_label: str | None = option("@", "Stands for what is not in the vocabulary. With None that is an error.")

    protected_symbols: list[str] = option([], "Texts that stay whole, such as `<2fr>`. Each must be a label.")

    joint = ""

    def __init__(self, given: Mapping[str, Any] | None = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        self.check_labels(self.protected_symbols)
        self._symbol = any_of(self.protected_symbols)

    def tokens(self, text: str) -> list[str]:
        if self._symbol is None:
            return self._characters(text)
        parts = enumerate(self._symbol.split(text))
        return [token for number, part in parts for token in ([part] if number % 2 else self._characters(part))]

    def encode_all(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Where every character is a label as it stands, a table gives all ids at once."""
        whole = "".join(texts)
        is_inherited = all(
            getattr(type(self), x) is getattr(CharacterTargets, x) for x in ("encode", "tokens", "ids_of")
        )
        if not is_inherited or self._symbol or not unicodedata.is_normalized("NFC", whole):
            return super().encode_all(texts)
        ids = self._id_by_code.take(code_points(whole), mode="clip")
        if (ids < 0).any():
            return super().encode_all(texts)
        lengths, extra = np.fromiter(map(len, texts), np.int64), len(self.postfix)
        return np.insert(ids, np.cumsum(lengths).repeat(extra), self.postfix * len(texts)), lengths + extra

    @functools.cached_property
    def _id_by_code(self) -> np.ndarray:
        """The id of each code point, or -1, which the last entry always is."""
        found = {ord(x): number for x, number in self.ids.items() if len(x) == 1 and not unicodedata.combining(x)}
        table = np.full(max(found, default=0) + 2, -1, np.int32)
        table[list(found)] = list(found.values())
        return table

    def _characters(self, text: str) -> list[str]:
        return list(text) if text.isascii() else [token for letter in _letters(text) for token in self._forms(letter)]

    def merged(self, spelt: str) -> str:
        return composed(spelt)

    def _forms(self, letter: str) -> Sequence[str]:
        """The labels for a letter with its accents: the letter itself if it is a label, and otherwise its parts."""
        if self.find(letter) is not None:
            return [letter]
        for parts in (composed(letter), unicodedata.normalize("NFD", letter), letter):
            if all(self.find(part) is not None for part in parts):
                return parts
        parts = unicodedata.normalize("NFD", letter)
        return parts if self.find(parts[0]) is not None and self.unknown_id is not None else composed(letter)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def any_of(symbols: Sequence[str]) -> re.Pattern[str] | None:
    """A pattern with one group that finds the longest of some symbols, or None if there are none."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(symbols, key=len, reverse=True)))})") if symbols else None


def _letters(text: str) -> list[str]:
    letters: list[str] = []
    for character in text:
        if letters and (
            unicodedata.combining(character)
            or composed(letters[-1] + character) != composed(letters[-1]) + composed(character)
        ):
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def open_vocabulary(spec: Vocabulary | Mapping[str, Any]) -> Vocabulary:
    """Create a vocabulary from a dict of options. Its `class` defaults to what the options imply, or else to words."""
    if isinstance(spec, Vocabulary):
        return spec
    options = dict(spec)
    implied = next((name for key, name in _IMPLIED_CLASSES.items() if key in spec), "Vocabulary")
    chosen = options.pop("class", None) or implied
    return (chosen if isinstance(chosen, type) else VOCABULARIES[chosen])(options)
