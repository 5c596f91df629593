"""`WordScorer`: the base of the scorers that score words, while the search emits labels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rnnframe.lazy import Tensor, tf
from rnnframe.search.labels import LabelSet
from rnnframe.search.scorer import Scorer, ScorerInputs, State
from rnnframe.search.words.label_texts import LabelTexts
from rnnframe.search.words.prefix_tree import NOWHERE, ROOT, text_tables, value_at, with_space, with_text


class Tail(NamedTuple):
    """The end of a text, from which a word can be scored. Its tensors are [rows or 1, candidates or 1]."""

    nodes: list[Tensor]
    """The nodes of a `PrefixTree` for the unfinished word, for that with the word before it, and so on."""
    length: Tensor
    """The bytes of the unfinished word."""
    parent: Tensor = None
    """If the candidates are all labels: the node of the unfinished word before them."""

    def word_value(self, tables: Mapping[str, Tensor], key: str) -> Tensor:
        """A table's value for the unfinished word."""
        if self.parent is not None and f"tree_{key}_by_label" in tables:
            return value_at(tables, f"{key}_by_label", self.parent[:, 0])
        return value_at(tables, key, self.nodes[0])

    def with_text(self, tables: Mapping[str, Tensor], labels: Tensor | None = None) -> Tail:
        lengths = tables["text_lengths"] if labels is None else tf.gather(tables["text_lengths"], labels)
        nodes = [with_text(tables, node, labels) for node in self.nodes]
        return Tail(nodes, self.length + lengths, self.nodes[0] if labels is None else None)

    def after_break(self) -> Tail:
        """Several breaks in a row count as one."""
        pairs = zip(self.nodes[1:], self.nodes, strict=False)
        longer = [tf.where(self.length > 0, with_space(shorter), node) for node, shorter in pairs]
        return Tail([tf.constant([[ROOT]], tf.int64), *longer], tf.constant([[0]]))


def _where(condition: Tensor, first: Any, second: Any) -> Any:
    return tf.nest.map_structure(lambda x, y: tf.where(condition, x, y), first, second)


class WordScorer(Scorer):
    """A word gets its score when a label, or the end, completes it.

    Until then the hypothesis holds a look-ahead score, so that it competes fairly with those that have just completed
    a word. That is taken back with the next label, and so is no part of an ended hypothesis's score.
    """

    span = 1
    """The most words that it scores together."""

    def __init__(self, texts: LabelTexts) -> None:
        self.texts = texts

    # What a subclass defines

    def look_ahead(self, inputs: ScorerInputs, tail: Tail) -> Tensor:
        """It is 0 before the first label. Minus infinity forbids the tail."""
        raise NotImplementedError

    def word_scores(self, inputs: ScorerInputs, state: State, tail: Tail) -> Tensor:
        """What completing the unfinished word adds. It is not read where that word is empty."""
        raise NotImplementedError

    def after_word(self, inputs: ScorerInputs, state: State, tail: Tail) -> State:
        """The subclass's own states, after the one word of each row is completed."""
        return {}

    def after_last_word(self, inputs: ScorerInputs, state: State) -> Tensor:
        """What the end of the sentence adds, as [rows, 1] or a scalar."""
        return 0.0

    # The scorer

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        texts = self.texts
        return text_tables(texts.texts) | {
            "text_lengths": np.array([len(text) for text in texts.texts], np.int32),
            "breaks_before": texts.breaks_before,
            "breaks_after": texts.breaks_after,
            "spans_words": texts.spans_words,
        }

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        return {"length": ((1,), "int32"), **{f"node{words}": ((1,), "int64") for words in range(self.span)}}

    def first_state(self, inputs: ScorerInputs) -> Mapping[str, Any]:
        return {f"node{words}": np.int64(NOWHERE) for words in range(1, self.span)}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        tail, label = self._tail(state), label[:, None]
        if self.texts.breaks_before.any():
            state, tail = self._completed(inputs, state, tail, tf.gather(inputs["breaks_before"], label))
        tail = tail.with_text(inputs.tensors, label)
        if self.texts.breaks_after.any():
            state, tail = self._completed(inputs, state, tail, tf.gather(inputs["breaks_after"], label))
        return {**state, "length": tail.length, **{f"node{words}": node for words, node in enumerate(tail.nodes)}}

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        tail = self._tail(state)
        longer = tail.with_text(inputs.tensors)
        scores = self.look_ahead(inputs, longer)
        if self.texts.breaks_after.any():
            ending = self.word_scores(inputs, state, longer) + self.look_ahead(inputs, longer.after_break())
            scores = tf.where(inputs["breaks_after"], ending, scores)
        if self.texts.breaks_before.any():
            beginning = self.look_ahead(inputs, tail.after_break().with_text(inputs.tensors))
            scores = tf.where(inputs["breaks_before"], self._completion(inputs, state, tail) + beginning, scores)
        if self.texts.spans_words.any():
            scores = tf.where(inputs["spans_words"], -math.inf, scores)
        return scores - self._held(inputs, tail)

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        tail = self._tail(state)
        ending = self.after_last_word(inputs, self._completed(inputs, state, tail, True)[0])
        return tf.reshape(self._completion(inputs, state, tail) + ending - self._held(inputs, tail), [-1])

    def _tail(self, state: State) -> Tail:
        return Tail([state[f"node{words}"] for words in range(self.span)], state["length"])

    def _completed(self, inputs: ScorerInputs, state: State, tail: Tail, breaks: Tensor) -> tuple[State, Tail]:
        new = self.after_word(inputs, state, tail)
        new = _where((tail.length > 0) & breaks, new, {name: state[name] for name in new})
        return {**state, **new}, Tail(*_where(breaks, tail.after_break()[:2], tail[:2]))

    def _completion(self, inputs: ScorerInputs, state: State, tail: Tail) -> Tensor:
        return tf.where(tail.length > 0, self.word_scores(inputs, state, tail), 0.0)

    def _held(self, inputs: ScorerInputs, tail: Tail) -> Tensor:
        """The look-ahead that is part of the score so far. Only a dead hypothesis has an infinite one."""
        held = self.look_ahead(inputs, tail)
        return tf.where(held > -math.inf, held, 0.0)
