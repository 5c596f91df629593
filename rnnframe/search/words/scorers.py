"""The scorers of the options `lexicon`, `hotwords` and `word_bonus`."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rnnframe.lazy import Tensor, tf
from rnnframe.search.labels import LabelSet
from rnnframe.search.scorer import Scorer, ScorerInputs, State
from rnnframe.search.words.label_texts import LabelTexts
from rnnframe.search.words.prefix_tree import PrefixTree, value_at
from rnnframe.search.words.word_lists import WordList, hot_phrases, lexicon_words
from rnnframe.search.words.word_scorer import Tail, WordScorer


class LexiconScorer(WordScorer):
    """Forbids a label with which the unfinished word can become none of the lexicon's."""

    name = "lexicon"
    restricts_ending = True

    def __init__(self, given: Any, texts: LabelTexts) -> None:
        super().__init__(texts)
        self.source = WordList.of(given)

    @property
    def key(self) -> Hashable:
        return self.source

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        tree = PrefixTree(lexicon_words(self.source, self.texts))
        own = tree.membership()
        return {**super().tables(labels), **own, **tree.by_label("begun", own, self.texts.texts)}

    def look_ahead(self, inputs: ScorerInputs, tail: Tail) -> Tensor:
        return tf.where(tail.word_value(inputs.tensors, "begun"), 0.0, -math.inf)

    def word_scores(self, inputs: ScorerInputs, state: State, tail: Tail) -> Tensor:
        return tf.where(tail.word_value(inputs.tensors, "complete"), 0.0, -math.inf)


class HotWords(WordScorer):
    """A phrase earns its bonus letter by letter, and keeps it only if it is completed.

    The phrases are `numbers`, so each call may have others.
    """

    name = "hotwords"

    def __init__(self, given: Any, texts: LabelTexts) -> None:
        super().__init__(texts.spaced)
        self.bonuses = hot_phrases(WordList.of(given, with_bonuses=True), texts)
        longest = max((phrase.count(b" ") + 1 for phrase in self.bonuses), default=1)
        self.span = 1 << (longest - 1).bit_length()  # Each span needs a trace of its own.

    @property
    def key(self) -> Hashable:
        return self.span

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return _phrase_tables(tuple(self.bonuses.items()))

    def look_ahead(self, inputs: ScorerInputs, tail: Tail) -> Tensor:
        return functools.reduce(tf.maximum, [value_at(inputs.tensors, "share", node) for node in tail.nodes])

    def word_scores(self, inputs: ScorerInputs, state: State, tail: Tail) -> Tensor:
        return functools.reduce(tf.add, [value_at(inputs.tensors, "bonus", node) for node in tail.nodes])


@functools.lru_cache(8)
def _phrase_tables(entries: tuple[tuple[bytes, float], ...]) -> dict[str, np.ndarray]:
    phrases, bonuses = [phrase for phrase, _ in entries], np.array([bonus for _, bonus in entries], np.float32)
    tree = PrefixTree(phrases)
    per_byte = np.maximum(bonuses, 0) / [len(phrase) for phrase in phrases]
    shares = tree.best_of_prefixes(per_byte[tree.owners] * tree.depths, 0)
    return tree.tables(share=shares, bonus=tree.of_entries(bonuses, 0))


class WordBonus(Scorer):
    """A word gets the bonus with its first letter. The state tells whether a word is unfinished."""

    name = "word_bonus"

    def __init__(self, bonus: float, texts: LabelTexts) -> None:
        self.bonus, self.texts = bonus, texts.spaced

    @property
    def key(self) -> Hashable:
        return self.name

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        """What each label does between words, in row 0, and within a word, in row 1."""
        befores, pieces = (b" ", b"x"), self.texts.pieces
        begun = [[len((before + piece).split()) - len(before.split()) for piece in pieces] for before in befores]
        within = [[not (before + piece).endswith(b" ") for piece in pieces] for before in befores]
        return {"begun": np.array(begun, np.float32), "within": np.array(within, np.int32).ravel()}

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"bonus": float(self.bonus)}

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        return {"within": ((), "int32")}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        return {"within": tf.gather(inputs["within"], state["within"] * inputs.labels.size + label)}

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        return tf.gather(inputs["bonus"] * inputs["begun"], state["within"])
