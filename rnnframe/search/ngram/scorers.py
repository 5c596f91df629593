"""The scorers of an n-gram model, which is over the model's labels or over the words that they spell."""

from __future__ import annotations

import functools
import logging
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.search.labels import LabelSet
from rnnframe.search.ngram.arpa import END, START, UNKNOWN_ID
from rnnframe.search.ngram.model import History, NgramModel
from rnnframe.search.scorer import Scorer, ScorerInputs, State
from rnnframe.search.words.label_texts import SEPARATORS, SPECIAL, LabelTexts
from rnnframe.search.words.prefix_tree import PrefixTree, value_at
from rnnframe.search.words.word_scorer import Tail, WordScorer

UNKNOWN_LOOK_AHEAD = (-20.0, -1.0)
"""What an unknown word costs while the beam is pruned, and what each of its bytes does. `<unk>` stands for all of them
together, so without this the beam would fill with misspelt words, and with words that are run together."""

LOOK_AHEAD_STEP, NO_WORD = 0.25, -128
"""The look-ahead is stored in 8 bits, as a multiple of this step. The lowest number marks a prefix of no word."""

log = logging.getLogger(__name__)


def ngram_scorer(model: NgramModel, scale: float, texts: LabelTexts, expected: Iterable[bytes] | None) -> Scorer:
    """`expected` are words that may well occur though the model does not know them. None stands for all words."""
    if _is_over_labels(model, texts):
        return LabelNgram(model, scale, texts)
    return WordNgram(model, scale, texts, expected)


class NgramScorer(Scorer):
    """Its state is the model's history."""

    name = "lm"
    model: NgramModel
    scale: float

    @property
    def key(self) -> Hashable:
        return self.model

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"scale": float(self.scale)}

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        own = {name: (x.shape, x.dtype.name) for name, x in self.model.start()._asdict().items()}
        return {**super().states(labels), **own}

    def first_state(self, inputs: ScorerInputs) -> Mapping[str, Any]:
        return {**super().first_state(inputs), **self.model.start()._asdict()}

    def scaled(self, inputs: ScorerInputs, state: State, words: Tensor) -> Tensor:
        return inputs["scale"] * self.model.log_probs(inputs.tensors, _history(state), words)

    def following(self, inputs: ScorerInputs, state: State, words: Tensor) -> State:
        return self.model.following(inputs.tensors, _history(state), words)._asdict()


class LabelNgram(NgramScorer):
    def __init__(self, model: NgramModel, scale: float, texts: LabelTexts) -> None:
        self.model, self.scale, self.texts = model, scale, texts

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        model, texts = self.model, self.texts
        ids = _label_ids(model, texts)
        known, count = np.count_nonzero(ids[texts.has_text] != UNKNOWN_ID), texts.has_text.sum()
        if not known:
            raise ConfigError(f"{model.path} knows none of the model's labels; it has words such as {_some(model)}")
        if not texts.separates_words and 2 * sum(len(word) > 1 for word in model.plain_words) > len(model.plain_words):
            raise ConfigError(f"{model.path} has words such as {_some(model)}, but no label separates words")
        if 2 * known < count:
            log.warning("%s knows only %d of the model's %d labels", model.path, known, count)
        return {**model.tables, "ids": ids}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        return self.following(inputs, state, tf.gather(inputs["ids"], label)[:, None])

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        return self.scaled(inputs, state, inputs["ids"][None])

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        return self.scaled(inputs, state, self.model.end)[:, 0]


class WordNgram(NgramScorer, WordScorer):
    """The look-ahead of an unfinished word is the best 1-gram score of the words that it can become.

    With a blank, all hypotheses end together. Then the look-ahead for unknown words is kept until that end.
    """

    def __init__(self, model: NgramModel, scale: float, texts: LabelTexts, expected: Iterable[bytes] | None) -> None:
        super().__init__(texts)
        self.model, self.scale = model, scale
        self.expected = None if expected is None else tuple(expected)

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        model, texts = self.model, self.texts
        words = map(texts.recased, model.words) if _has_other_case(model, texts) else model.words
        spelt = [(form, id) for id, word in enumerate(words) if word not in (START, END) for form in texts.forms(word)]
        ids = np.array([id for _, id in spelt], np.int64)
        count = len(set(ids.tolist()) - {UNKNOWN_ID})
        if not count:
            raise ConfigError(f"the model's labels can spell none of the words of {model.path}, such as {_some(model)}")
        if 2 * count < len(model.plain_words):
            log.warning("the labels can spell only %d of the %d words of %s", count, len(model.plain_words), model.path)
        tree = PrefixTree([form for form, _ in spelt])
        steps = np.maximum(np.round(model.unigrams[ids] / LOOK_AHEAD_STEP), NO_WORD + 1)
        best = tree.best_of_prefixes(steps[tree.owners], NO_WORD).astype(np.int8)
        own = tree.tables(best=best, id=tree.of_entries(ids, UNKNOWN_ID))
        return {**super().tables(labels), **model.tables, **own, **tree.by_label("best", own, texts.texts)}

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        per_word, per_byte = (0.0, 0.0) if self.expected is None else UNKNOWN_LOOK_AHEAD
        expected = _expected_tables(self.expected) if self.expected else {}
        return {**super().numbers(labels), **expected, "per_word": per_word, "per_byte": per_byte}

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        return {**super().states(labels), "kept": ((1,), "float32")}

    def look_ahead(self, inputs: ScorerInputs, tail: Tail) -> Tensor:
        unknown = self._unknown(inputs, tail, "begun") + self.model.unigrams[UNKNOWN_ID]
        steps = tf.cast(tail.word_value(inputs.tensors, "best"), tf.float32)
        return inputs["scale"] * tf.where(steps > NO_WORD, steps * LOOK_AHEAD_STEP, unknown)

    def word_scores(self, inputs: ScorerInputs, state: State, tail: Tail) -> Tensor:
        words = tail.word_value(inputs.tensors, "id")
        return self.scaled(inputs, state, words) + self._kept(inputs, tail, words)

    def after_word(self, inputs: ScorerInputs, state: State, tail: Tail) -> State:
        words = tail.word_value(inputs.tensors, "id")
        return {**self.following(inputs, state, words), "kept": state["kept"] + self._kept(inputs, tail, words)}

    def after_last_word(self, inputs: ScorerInputs, state: State) -> Tensor:
        return self.scaled(inputs, state, self.model.end) - state["kept"]

    def _kept(self, inputs: ScorerInputs, tail: Tail, words: Tensor) -> Tensor:
        if inputs.labels.blank is None:
            return 0.0
        return tf.where(tf.equal(words, UNKNOWN_ID), inputs["scale"] * self._unknown(inputs, tail, "complete"), 0.0)

    def _unknown(self, inputs: ScorerInputs, tail: Tail, spared: str) -> Tensor:
        """`UNKNOWN_LOOK_AHEAD`, unless an expected word is "begun", or "complete"."""
        cost = inputs["per_word"] + inputs["per_byte"] * tf.cast(tail.length, tf.float32)
        return (
            tf.where(value_at(inputs.tensors, spared, tail.nodes[0], "expected"), 0.0, cost) if self.expected else cost
        )


@functools.lru_cache(8)
def _expected_tables(words: tuple[bytes, ...]) -> dict[str, np.ndarray]:
    tree = PrefixTree(words, "expected")
    return tree.membership()


def _history(state: State) -> History:
    return History(state["hashes"], state["backoffs"])


def _is_over_labels(model: NgramModel, texts: LabelTexts) -> bool:
    """So it is if its words are mostly labels, among them one that marks words, or if labels are all there is."""
    if texts.is_whole_words or not texts.separates_words:
        return True
    if len(model.plain_words) > 2 * len(texts.names):
        return False
    ids = _label_ids(model, texts)
    known = np.flatnonzero(ids != UNKNOWN_ID).tolist()
    return 2 * len(known) > len(model.plain_words) and any(map(texts.marks_words, known))


def _label_ids(model: NgramModel, texts: LabelTexts) -> np.ndarray:
    """Each label as a word of the model. An ARPA file cannot hold a space, and has another name for it."""
    recase = (str.lower if texts.has_upper else str.upper) if _has_other_case(model, texts) else str
    space = next((model.ids[name] for name in SEPARATORS if name in model.ids), UNKNOWN_ID)
    ids = [
        model.ids.get(name if SPECIAL.fullmatch(name) else recase(name), space if piece == b" " else UNKNOWN_ID)
        for name, piece in zip(texts.names, texts.pieces, strict=True)
    ]
    return np.array(ids, np.int64)


def _has_other_case(model: NgramModel, texts: LabelTexts) -> bool:
    """Whether the labels have only capitals and the model's words none, or the other way round."""
    return texts.has_upper != texts.has_lower and model.letter_cases == (texts.has_lower, texts.has_upper)


def _some(model: NgramModel) -> str:
    return ", ".join(f"{word!r:.40}" for word in model.plain_words[:3])
