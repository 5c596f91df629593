"""`Result`: a layer's output as a caller gets it."""

from __future__ import annotations

from typing import Any, NamedTuple

from rnnframe.lazy import tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import Hypotheses


class Result(NamedTuple):
    """The axes of `values` are batch, beam if any, time if any, other axes, and the feature last. Padding is zero."""

    values: Any
    lengths: Any = None
    scores: Any = None
    """Under a beam: what the search ranks by, which is normalised by length unless that is turned off."""
    log_probs: Any = None
    """Under a beam: the plain sum of the labels' log-probabilities."""
    finished: Any = None
    """Under a beam: whether the hypothesis ended by itself and not at the length limit."""


def result_of(value: Data) -> Result:
    value = masked(value)
    if value.feature_dim:
        value = value.with_last(value.feature_dim)
    time = value.time_dim
    value = value.with_first(time) if time else value
    lengths = value.lengths_of(time) if time and value.batch_dim else None
    beam = value.rows
    if not isinstance(beam, Hypotheses):
        return Result(value.placeholder, lengths)
    fields = Result(value.placeholder, lengths, beam.scores, beam.log_probs, beam.finished)
    return tf.nest.map_structure(lambda tensor: None if tensor is None else beam.to_grid(tensor), fields)
