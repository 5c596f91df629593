"""The scorers whose scores come from a neural network: a language model, and the model's internal one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.lazy import Tensor, tf
from rnnframe.search.beam import DEAD, is_alive
from rnnframe.search.ensemble import OtherNetwork
from rnnframe.search.labels import LabelSet
from rnnframe.search.scorer import Scorer, ScorerInputs, State


class NetworkScorer(Scorer):
    """Its `step_output` are the log-probabilities of `network`, which keeps its own state."""

    reads_prompt = True

    def __init__(self, network: OtherNetwork, scale: float) -> None:
        self.network, self.scale = network, scale

    @property
    def key(self) -> Hashable:
        return self.network

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"scale": float(self.scale)}


class NeuralLanguageModel(NetworkScorer):
    name = "lm"

    def __init__(self, network: OtherNetwork, scale: float, columns: Sequence[int], end: int | None) -> None:
        """`columns` are the language model's numbers for the search's labels, and `end` is its end label."""
        super().__init__(network, scale)
        self.columns, self.end = columns, end

    def tables(self, labels: LabelSet) -> Mapping[str, Any]:
        return {"columns": np.asarray(self.columns, np.int32)}

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        return inputs["scale"] * tf.gather(inputs.step_output, inputs["columns"], axis=1)

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        return 0.0 if self.end is None else inputs["scale"] * inputs.step_output[:, self.end]


class InternalLanguageModel(NetworkScorer):
    """Subtracts what the model expects without its input."""

    name = "ilm_scale"

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        log_probs, blank = inputs.step_output, inputs.labels.blank
        if blank is not None:
            log_probs = tf.nn.log_softmax(tf.where(tf.equal(tf.range(inputs.labels.size), blank), DEAD, log_probs))
        return tf.where(is_alive(log_probs), -inputs["scale"] * log_probs, 0.0)

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        if not inputs.labels.ends:
            return 0.0
        log_prob = tf.reduce_logsumexp(tf.gather(inputs.step_output, inputs.labels.ends, axis=1), 1)
        return tf.where(is_alive(log_prob), -inputs["scale"] * log_prob, 0.0)
