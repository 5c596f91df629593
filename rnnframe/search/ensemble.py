"""Other networks in a search's step, and an ensemble's mean of their probabilities."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Protocol

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.scope import Place, Scope
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.softmax import log_probs_of
from rnnframe.search.beam import DEAD
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import fit


class OtherNetwork(Hashable, Protocol):
    """A network that a search runs beside its own, such as a language model."""

    def beside(self, layer: Layer) -> Layer:
        """Build its layers where a `choice` or a `ctc_decode` is. The result gives log-probabilities."""


def exact_scores(source: Layer, input_type: str) -> tuple[Layer, str]:
    """The logits behind a layer's scores, if it offers them, as they lose no small probability. Also gives the type."""
    name = {"prob": "before_softmax", "log_prob": "before_log_softmax"}.get(input_type)
    logits = source.find_sub_output(name) if name else None
    return (logits, "logits") if logits else (source, input_type)


class LogProbs(Layer):
    """The log-probabilities that a layer's scores stand for."""

    layer_class = "log_probs"

    def __init__(self, name: str, source: Layer, input_type: str, scope: Scope) -> None:
        super().__init__(name, {}, scope)
        self.source, self.input_type = source, input_type

    def link(self) -> None:
        source, self.input_type = exact_scores(self.source, self.input_type)
        self.source_layers = [source]

    def plan(self) -> Data:
        return self.input.with_last(self.input.features)

    def call(self, run: Call) -> Tensor:
        scores = run.input.with_last(run.input.features).placeholder
        return tf.maximum(log_probs_of(scores, self.input_type), DEAD)


class MeanProbability(Layer):
    """The logarithm of the mean of several `LogProbs`' probabilities, in each frame if they have frames."""

    layer_class = "ensemble"

    def __init__(self, layer: Layer, own: Layer, input_type: str, members: Sequence[OtherNetwork]) -> None:
        """`layer` searches, and `own` holds the scores that it would search alone."""
        name, scope = f"{layer.name}:ensemble", layer.scope
        parts = scope.add(LogProbs(f"{name}0", own, input_type, scope)), *(each.beside(layer) for each in members)
        super().__init__(name, {}, scope, Place(sources=parts))

    def plan(self) -> Data:
        first, *others = self.sources
        for number, other in enumerate(others, 1):
            if other.shape != first.shape:
                raise ConfigError(f"expected {first} from member {number} of the ensemble too, found {other}")
            self.declare_pairs([(first.time, other.time)] if other.time_dim != first.time_dim else [])
        return first

    def call(self, run: Call) -> Tensor:
        first = run.sources[0]
        parts = [fit(x.placeholder, 1, first.size(first.time)) if x.time_dim else x.placeholder for x in run.sources]
        return tf.reduce_logsumexp(tf.stack(parts), 0) - math.log(len(parts))
