"""What the options `language`, `translate` and `timestamps` mean for a model with Whisper's labels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rnnframe.datasets.vocabularies.whisper_tokenizer import DETECTED, STAMPS_IN_A_SECOND, WhisperTokenizer
from rnnframe.errors import blame
from rnnframe.lazy import Tensor, tf
from rnnframe.search.constraints import NO_LABEL, Constraint, label_rows, padded_rows
from rnnframe.search.labels import LabelSet
from rnnframe.search.options import SearchOptions
from rnnframe.search.scorer import ScorerInputs, State

WHISPER_OPTIONS = ("language", "translate", "timestamps")
MOST_PROMPT_LABELS = 223
"""Whisper was trained with an earlier text in at most half of its 448 positions."""


def whisper_labels(labels: LabelSet) -> WhisperTokenizer | None:
    return labels.spelling if isinstance(labels.spelling, WhisperTokenizer) and labels.blank is None else None


def start_numbers(options: SearchOptions, labels: LabelSet) -> Iterator[tuple[str, np.ndarray]]:
    """The fed numbers that have the decoder read the user's prompt, if there is one, and then the start labels."""
    vocabulary = whisper_labels(labels)
    assert vocabulary is not None
    start = [
        vocabulary.start,
        *vocabulary.start_labels(options.language, *map(bool, (options.translate, options.timestamps))),
    ]
    with blame("search option 'prompt'"):
        texts = [row[row != NO_LABEL].tolist() for row in label_rows(options.prompt or [], labels)]
    rows = [[vocabulary.tag("startofprev"), *text[-MOST_PROMPT_LABELS:], *start] if text else start for text in texts]
    yield "start_label", np.array([row[0] for row in rows], np.int32)
    yield "prompt", padded_rows([row[1:] for row in rows])
    if vocabulary.multilingual:
        yield "languages", np.array(list(vocabulary.languages.values()), np.int32)


def with_detected_language(prompt: Tensor, log_probs: Tensor, languages: Tensor) -> Tensor:
    """Each row's label of the prompt, with the most probable language where the prompt leaves that open."""
    best = tf.gather(languages, tf.argmax(tf.gather(log_probs, languages, axis=1), 1, tf.int32))
    return tf.where(tf.equal(prompt, DETECTED), best, prompt)


class TimestampRules(Constraint):
    """Every text stands between two time stamps, and time never runs backwards."""

    name = "timestamps"

    def __init__(self, vocabulary: WhisperTokenizer) -> None:
        self.vocabulary, self.stamps = vocabulary, vocabulary.stamps

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        """The latest stamp, and whether the last label is a stamp that opens a text or one that closes it."""
        return {**super().states(labels), "latest": ((), "int32"), "opens": ((), "bool"), "closes": ((), "bool")}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        is_stamp, follows_text = self._is_stamp(label), (state["length"] > 0) & ~state["opens"] & ~state["closes"]
        return {
            "length": state["length"] + 1,
            "latest": tf.where(is_stamp, label, state["latest"]),
            "opens": is_stamp & ~follows_text,
            "closes": is_stamp & follows_text,
        }

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        label, seconds = tf.range(inputs.labels.size), self.vocabulary.latest_start
        is_first, opens, closes = (x[:, None] for x in (tf.equal(state["length"], 0), state["opens"], state["closes"]))
        may_stamp = ~opens & (label >= state["latest"][:, None] + tf.cast(~closes, tf.int32))
        if seconds is not None:
            may_stamp &= ~is_first | (label <= self.stamps.start + round(seconds * STAMPS_IN_A_SECOND))
        may_write = ~is_first & ~closes & tf.not_equal(label, self.vocabulary.no_stamps)
        return tf.where(tf.where(self._is_stamp(label), may_stamp, may_write), 0.0, -math.inf)

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        return tf.where(state["length"] > 0, 0.0, -math.inf)

    def revision(self, labels: LabelSet, scores: Tensor) -> Tensor:
        """Neighbouring times share their probability, so a stamp comes if all together beat every other label."""
        is_stamp = self._is_stamp(tf.range(labels.size))
        together = tf.reduce_logsumexp(scores[:, self.stamps.start : self.stamps.stop], 1, keepdims=True)
        best_other = tf.reduce_max(tf.where(is_stamp, -math.inf, scores), 1, keepdims=True)
        return tf.where((together > best_other) & ~is_stamp, -math.inf, 0.0)

    def _is_stamp(self, label: Tensor) -> Tensor:
        return (label >= self.stamps.start) & (label < self.stamps.stop)
