"""Vocabularies that are built from the training text."""

from __future__ import annotations

import collections
import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from rnnframe.datasets.model_files import SHARED_KEY, ModelFiles
from rnnframe.datasets.vocabularies.files import format_entries, parse_entries
from rnnframe.datasets.vocabularies.sentence_pieces import SentencePieces, learn_pieces
from rnnframe.datasets.vocabularies.vocabulary import (
    END,
    UNKNOWN,
    CharacterTargets,
    Vocabulary,
    any_of,
    code_points,
    composed,
    open_vocabulary,
)
from rnnframe.errors import ConfigError, DataError, blame, warn_of_no_effect
from rnnframe.options import Configurable, option

VocabularySpec = Literal["words", "characters", "subwords"] | Mapping[str, Any] | Vocabulary
DEFAULT_SUBWORDS = 8000
TEXTS_AT_ONCE = 4096


class VocabularyRecipe(Configurable):
    """How to build a vocabulary. `</s>` gets the id 0, `<unk>` 1, and the other labels follow by frequency."""

    units: Literal["words", "characters", "subwords"] = option(help="Words, or phones, are parted by white space.")
    size: int | None = option(None, "The most labels. By default all, or 8,000 subwords.", minimum=3)
    min_count: int = option(1, "Leave out the words or characters that are rarer than this.", minimum=1)
    end_label: bool = option(True, "End every sequence with `</s>`. CTC and transducers need none.")
    decompose: bool = option(False, "Split characters into letters and accents, and Hangul into its letters.")
    protected_symbols: list[str] = option([], "Texts such as `<2fr>` that are always one label, however rare.")
    byte_fallback: bool = option(False, "Subwords spell an unknown character in bytes, which take 256 labels.")
    dropout: float = option(0.0, "BPE-dropout: the chance that training skips a merge.", minimum=0, maximum=1)
    inherit: bool = option(True, "A pretrained or loaded model's vocabulary is used instead, if it has one.")

    @property
    def suffix(self) -> str:
        return "model" if self.units == "subwords" else "json"

    def build(self, texts: Iterable[str]) -> bytes:
        """The content of a vocabulary file."""
        if self.decompose and self.units != "characters":
            raise ConfigError(f"'decompose' is for characters, not for {self.units}")
        if self.units != "subwords" and (self.byte_fallback or self.dropout):
            raise ConfigError(f"'byte_fallback' and 'dropout' are for subwords, not for {self.units}")
        symbols = [each for each in dict.fromkeys(self.protected_symbols) if each not in (END, UNKNOWN)]
        for symbol in symbols:
            if symbol.split() != [symbol]:
                raise ConfigError(f"a protected symbol must be some text without white space, not {symbol!r}")
        if self.units == "subwords":
            if self.min_count > 1:
                raise ConfigError("'min_count' is for words and characters; give subwords a 'size'")
            return learn_pieces(texts, self.size or DEFAULT_SUBWORDS, symbols, self.byte_fallback)
        special = [END, UNKNOWN, *symbols]
        if self.size and self.size < len(special):
            raise ConfigError(f"a size of {self.size} leaves no room for {len(symbols)} protected symbols")
        written = self._count_words(texts) if self.units == "words" else self._count_characters(texts)
        counts: collections.Counter[str] = collections.Counter()
        commonest: dict[str, str] = {}  # Unicode-equivalent spellings become one label, in its most frequent spelling.
        for token, count in _by_frequency(written):
            counts[commonest.setdefault(composed(token), token)] += count
        labels = [t for t, count in _by_frequency(counts) if count >= self.min_count and t not in special]
        return format_entries([*special, *labels][: self.size])

    def _count_words(self, texts: Iterable[str]) -> collections.Counter[str]:
        return collections.Counter(itertools.chain.from_iterable(map(str.split, texts)))

    def _count_characters(self, texts: Iterable[str]) -> collections.Counter[str]:
        if symbol := any_of(self.protected_symbols):
            texts = itertools.chain.from_iterable(symbol.split(text)[::2] for text in texts)
        normal = map(functools.partial(unicodedata.normalize, "NFD" if self.decompose else "NFC"), texts)
        counts: collections.Counter[str] = collections.Counter()
        while some := list(itertools.islice(normal, TEXTS_AT_ONCE)):
            by_code = np.bincount(code_points("".join(some)))
            counts.update({chr(code): int(by_code[code]) for code in np.flatnonzero(by_code).tolist()})
        return counts

    def vocabulary(self, content: bytes, name: str) -> Vocabulary:
        postfix = [0] * self.end_label
        if self.units == "subwords":
            with blame(name):
                sampling = {"enable_sampling": True, "alpha": self.dropout} if self.dropout else {}
                vocabulary: Vocabulary = SentencePieces(sampling, model_file=content, seq_postfix=postfix)
                vocabulary.check_labels(self.protected_symbols)
                return vocabulary
        kind = CharacterTargets if self.units == "characters" else Vocabulary
        options = {"labels": parse_entries(content, name), "unknown_label": UNKNOWN, "seq_postfix": postfix}
        if self.protected_symbols and self.units == "characters":
            options["protected_symbols"] = self.protected_symbols
        with blame(name):
            vocabulary = kind(options, any_case=True)
            vocabulary.check_labels(self.protected_symbols)
        return vocabulary


def _by_frequency(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda entry: (-entry[1], composed(entry[0]), entry[0]))


def recipe_of(spec: VocabularySpec) -> VocabularyRecipe | None:
    """The recipe that `spec` describes, or None if it names an existing vocabulary."""
    if isinstance(spec, str):
        return VocabularyRecipe({"units": spec})
    return VocabularyRecipe(spec) if isinstance(spec, Mapping) and "units" in spec else None


def vocabulary_for(
    key: str, spec: VocabularySpec, model_files: ModelFiles, texts: Callable[[], Iterable[str]]
) -> Vocabulary:
    """The vocabulary that `spec` names or, if it is a recipe, the model's. `texts` is read only to build that."""
    recipe = recipe_of(spec)
    if recipe is None:
        assert not isinstance(spec, str)
        return open_vocabulary(spec)
    texts = (model_files.pooled_texts or {}).get(model_files.full_key(key), texts)
    key = model_files.renamed(key)
    known = model_files.known_vocabularies.get("data" if key == SHARED_KEY else key)
    if known is not None and recipe.inherit:
        unmet = {
            "dropout": recipe.dropout and not known.is_random,
            "protected_symbols": set(recipe.protected_symbols) - known.ids.keys(),
        }
        warn_of_no_effect(filter(unmet.get, unmet), f"on {key!r}, whose vocabulary is the trained model's")
        return known
    name = f"{key}.{recipe.units}.{recipe.suffix}"
    content = model_files.get(name, lambda: recipe.build(texts()))
    if content is None:
        raise DataError(
            f"there is no vocabulary for {key!r}: {model_files.place(name)} does not exist, and no training dataset "
            f"builds it. Give every dataset the training set's vocabulary options, or name a 'vocab_file'"
        )
    return recipe.vocabulary(content, model_files.place(name))
