"""Vocabularies that are built from the training text."""

from __future__ import annotations

import collections
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.vocabularies.files import format_entries, parse_entries
from rnnframe.datasets.vocabularies.subwords import SentencePieces, learn_pieces
from rnnframe.datasets.vocabularies.vocabulary import (
    END,
    UNKNOWN,
    CharacterTargets,
    Vocabulary,
    composed,
    open_vocabulary,
)
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.options import Configurable, option

VocabularySpec = Literal["words", "characters", "subwords"] | Mapping[str, Any] | Vocabulary
DEFAULT_SUBWORDS = 8000


class VocabularyRecipe(Configurable):
    """How to build a vocabulary. `</s>` gets the id 0, `<unk>` 1, and the other labels follow by frequency."""

    units: Literal["words", "characters", "subwords"] = option(help="Words, or phones, are parted by white space.")
    size: int | None = option(None, "The most labels. By default all, or 8,000 subwords.", minimum=3)
    min_count: int = option(1, "Leave out the words or characters that are rarer than this.", minimum=1)
    end_label: bool = option(True, "End every sequence with `</s>`. CTC and transducers need none.")
    decompose: bool = option(False, "Split characters into letters and accents, and Hangul into its letters.")
    inherit: bool = option(True, "A pretrained or loaded model's vocabulary is used instead, if it has one.")

    @property
    def suffix(self) -> str:
        return "model" if self.units == "subwords" else "json"

    def build(self, texts: Iterable[str]) -> bytes:
        """The content of a vocabulary file."""
        if self.decompose and self.units != "characters":
            raise ConfigError(f"'decompose' is for characters, not for {self.units}")
        if self.units == "subwords":
            if self.min_count > 1:
                raise ConfigError("'min_count' is for words and characters; give subwords a 'size'")
            return learn_pieces(texts, self.size or DEFAULT_SUBWORDS)
        written: collections.Counter[str] = collections.Counter()
        for text in texts:
            form: Literal["NFD", "NFC"] = "NFD" if self.decompose else "NFC"
            written.update(text.split() if self.units == "words" else unicodedata.normalize(form, text))
        counts: collections.Counter[str] = collections.Counter()
        commonest: dict[str, str] = {}  # Unicode-equivalent spellings become one label, in its most frequent spelling.
        for token, count in _by_frequency(written):
            counts[commonest.setdefault(composed(token), token)] += count
        labels = [t for t, count in _by_frequency(counts) if count >= self.min_count and t not in (END, UNKNOWN)]
        return format_entries([END, UNKNOWN, *labels][: self.size])

    def vocabulary(self, content: bytes, name: str) -> Vocabulary:
        postfix = [0] * self.end_label
        if self.units == "subwords":
            with blame(name):
                return SentencePieces(model_file=content, seq_postfix=postfix)
        kind = CharacterTargets if self.units == "characters" else Vocabulary
        return kind(labels=parse_entries(content, name), unknown_label=UNKNOWN, seq_postfix=postfix, any_case=True)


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
    known = model_files.known_vocabularies.get("data" if key == "shared" else key)
    if known is not None and recipe.inherit:
        return known
    name = f"{key}.{recipe.units}.{recipe.suffix}"
    content = model_files.get(name, lambda: recipe.build(texts()))
    if content is None:
        raise DataError(
            f"there is no vocabulary for {key!r}: {model_files.place(name)} does not exist, and no training dataset "
            f"builds it. Give every dataset the training set's vocabulary options, or name a 'vocab_file'"
        )
    return recipe.vocabulary(content, model_files.place(name))
