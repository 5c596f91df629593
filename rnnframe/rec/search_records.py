"""What a search records in each step, and the backtracking through those records at its end.

Each record points to the one that it continues, so nothing is copied as hypotheses change places, and memory is linear
in the length. The first `width` records are reserved for the empty result of a sequence that takes no step.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rnnframe.kernels.uneven_steps import padded_to_longest
from rnnframe.lazy import Tensor, tf
from rnnframe.rec.hypothesis_state import HypothesisState, first_hypotheses, no_hypotheses
from rnnframe.search.beam import Beam
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.rows import Rows, dtypes_and_shapes, take


class Records(NamedTuple):
    """Its tensors have a row for each hypothesis. During the search, a `tf.TensorArray` holds each for all steps."""

    results: list[Sequence[Tensor]]
    """For each result of the loop, its tensor and its lengths."""
    hypotheses: HypothesisState
    ended: list[HypothesisState]


@dataclass
class Recorder:
    """For results with the templates `like`. `capacity` bounds the steps, if shapes must be fixed."""

    like: Sequence[Data]
    width: Tensor
    capacity: Tensor | None

    def empty(self, hypotheses: HypothesisState, ended: list[HypothesisState]) -> Records:
        """The arrays for steps that record states like these."""
        results: list[Sequence[Tensor]] = [[self._array(*kind) for kind in dtypes_and_shapes(x)] for x in self.like]
        return Records(results, *tf.nest.map_structure(lambda x: self._array(x.dtype, ()), (hypotheses, ended)))

    def joined(self, arrays: Records, outside: Collection[Data]) -> Records:
        """The reserved records and those of all steps. `outside` are the values from outside the loop."""
        if self.capacity is None:
            pairs = zip(arrays.results, self.like, strict=True)
            arrays = arrays._replace(results=[padded_to_longest(each, like, outside) for each, like in pairs])
        results, *states = tf.nest.map_structure(self._all_steps, arrays)
        results = tf.nest.map_structure(lambda x: tf.pad(x, [[self.width, 0], *[[0, 0]] * (len(x.shape) - 1)]), results)
        first = first_hypotheses(Beam.first(Rows(1), self.width).rows)
        reserved = [first, [no_hypotheses(self.width) for _ in arrays.ended]]
        return Records(results, *tf.nest.map_structure(lambda *pair: tf.concat(pair, 0), reserved, states))

    def paths(self, records: Records, last: Tensor, steps: Tensor, most_steps: Tensor, size: Tensor) -> Tensor:
        """For each hypothesis, its record in each step: [hypotheses, size]. It took `steps`, and ends in `last`."""
        count = tf.maximum(most_steps, 1) if self.capacity is None else self.capacity
        # A GPU would hand int32 values to the host in each step.
        parents, last = tf.cast(records.hypotheses.record, tf.int64), tf.cast(last, tf.int64)
        _, _, backwards = tf.while_loop(
            lambda index, *_: index < count,
            lambda index, record, array: (index + 1, tf.gather(parents, record), array.write(index, record)),
            (0, last, tf.TensorArray(tf.int64, count, element_shape=last.shape)),
            maximum_iterations=self.capacity,
        )
        backwards = tf.transpose(backwards.stack())
        return tf.gather(backwards, tf.maximum(steps[:, None] - 1 - tf.range(size), 0), batch_dims=1)

    def results(self, records: Records, paths: Tensor, time: Dim, length: Tensor, rows: Rows) -> list[Data]:
        """The loop's results along `paths`, as sequences over `time`."""
        found = []
        for like, recorded in zip(self.like, records.results, strict=True):
            tensor, *others = (take(x, paths) for x in recorded)
            lengths = {time: length} | {dim: tf.reduce_max(x, 1) for dim, x in zip(like.lengths, others, strict=True)}
            dims = (like.dims[0], time, *like.dims[1:])
            found.append(like.replace(dims=dims, placeholder=tensor, lengths=lengths, rows=rows))
        return found

    def _array(self, dtype: Any, shape: Sequence[int | None]) -> Tensor:
        if self.capacity is not None:
            return tf.TensorArray(dtype, self.capacity, element_shape=[None, *shape], infer_shape=False)
        array = tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=[None, *shape], infer_shape=False)
        no_rows = tf.zeros([0, *(1 if size is None else size for size in shape)], dtype)
        return array.write(0, no_rows)  # Joining needs one entry, even if no sequence takes a step.

    def _all_steps(self, array: Tensor) -> Tensor:
        if self.capacity is None:
            return array.concat()
        steps = array.stack()
        return tf.reshape(steps, [self.capacity * axis_size(steps, 1), *sizes(steps)[2:]])
