"""The scorers that forbid labels: by length, by a given beginning, by a list, and by repetition."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.lazy import Tensor, tf
from rnnframe.network.input_validation import bucket
from rnnframe.search.labels import LabelSet
from rnnframe.search.options import Text, is_one_for_each_input
from rnnframe.search.scorer import Scorer, ScorerInputs, State

NO_LABEL = -1


def label_rows(texts: Text | Sequence[Text], labels: LabelSet) -> np.ndarray:
    """A row of labels for each text, filled up with at least one `NO_LABEL`."""
    several: Any = texts if is_one_for_each_input(texts) else [texts]
    return padded_rows([labels.encode(text) for text in several])


def padded_rows(rows: Sequence[Sequence[int]]) -> np.ndarray:
    width = bucket(max(map(len, rows)) + 1)  # XLA compiles again for each width.
    return np.array([[*row, *[NO_LABEL] * (width - len(row))] for row in rows], np.int32)


def label_at(rows: Tensor, position: Tensor) -> Tensor:
    """Each row's label at its own position. Beyond the row's end that is `NO_LABEL`."""
    return tf.gather(rows, tf.clip_by_value(position, 0, tf.shape(rows)[1] - 1), batch_dims=1)


def _only_where(allowed: Tensor) -> Tensor:
    return tf.where(allowed, 0.0, -math.inf)


class Constraint(Scorer):
    """Its state counts the labels so far. All that differs between two of a kind is in `numbers`."""

    @property
    def key(self) -> Hashable:
        return self.name

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        return {"length": ((), "int32")}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        return {"length": state["length"] + 1}


class MinLength(Constraint):
    name = "min_length"

    def __init__(self, least: int) -> None:
        self.least = least

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"least": self.least}

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        return _only_where(state["length"] >= inputs["least"])


class MaxLength(Constraint):
    """For a model with a blank, whose steps are not its labels."""

    name = "max_length"

    def __init__(self, most: int) -> None:
        self.most = most

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"most": self.most}

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        return _only_where(state["length"] < inputs["most"])[:, None] + tf.zeros([inputs.labels.size])


class ForcedPrefix(Constraint):
    name = "prefix"

    def __init__(self, texts: Text | Sequence[Text]) -> None:
        self.texts = texts

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"rows": label_rows(self.texts, labels)}

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        due = label_at(inputs.own_rows("rows"), state["length"])[:, None]
        return _only_where(tf.equal(due, NO_LABEL) | tf.equal(due, tf.range(inputs.labels.size)))

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        due = label_at(inputs.own_rows("rows"), state["length"])[:, None]
        return _only_where(tf.reduce_any(tf.equal(due, [NO_LABEL, *inputs.labels.ends]), 1))


class Suppress(Constraint):
    name = "suppress"

    def __init__(self, suppressed: Sequence[str | int]) -> None:
        self.suppressed = suppressed

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        scores = np.zeros(labels.size, np.float32)
        scores[[labels.id_of(label) for label in self.suppressed]] = -np.inf
        return {"scores": scores, "end": scores[list(labels.ends)].max() if labels.ends else 0.0}

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        return inputs["scores"][None]

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        return inputs["end"]


class SuppressFirst(Suppress):
    name = "suppress_first"

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        return tf.where(state["length"][:, None] > 0, 0.0, inputs["scores"][None])

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        return tf.where(state["length"] > 0, 0.0, inputs["end"])


class NoRepeatedNgram(Constraint):
    """For each earlier position it keeps how many labels before it equal the latest ones, so n can be any number."""

    name = "no_repeat_ngram"
    reads_prompt = True

    def __init__(self, n: int) -> None:
        self.n = n

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"n": self.n}

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        return {**super().states(labels), "labels": ((None,), "int32"), "matches": ((None,), "int32")}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        position, length = tf.range(tf.shape(state["labels"])[1]), state["length"][:, None]
        longer = tf.where(tf.equal(state["labels"], label[:, None]) & (position < length), state["matches"] + 1, 0)
        return {
            "length": state["length"] + 1,
            "labels": tf.where(tf.equal(position, length), label[:, None], state["labels"]),
            "matches": tf.pad(longer[:, :-1], [[0, 0], [1, 0]]),
        }

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        rows, size, n = tf.shape(state["labels"])[0], inputs.labels.size, inputs["n"]
        is_label = tf.range(tf.shape(state["labels"])[1]) < state["length"][:, None]
        repeats = tf.cast(is_label & (state["matches"] >= n - 1) & (n > 0), tf.float32)
        counts = tf.math.unsorted_segment_sum(repeats, state["labels"] + tf.range(rows)[:, None] * size, rows * size)
        return _only_where(tf.equal(tf.reshape(counts, [rows, size]), 0.0))
