"""Looking up an embedding's rows, with a gradient that also tells what the single lookups contributed.

The table's gradient is the sum over all lookups, but clipping and Nadam need facts about each lookup on its own. So a
lookup takes placeholders as further inputs, and its backward pass returns those facts as their gradients. TensorFlow
adds up the gradients of all uses of a tensor, in every kind of loop and under XLA, so the totals are the same however
the lookups were scheduled.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from rnnframe.kernels.scan import StepRows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import Data
from rnnframe.tensor.masking import along, positions
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import Rows


class LookupStatistics(NamedTuple):
    """Sums over all lookups in one table. They can be summed further over replicas."""

    squared_norm: Tensor
    """The sum of the squared norms of the lookups' gradients, after clipping by value."""
    counts: Tensor
    """How often each row was looked up."""
    unclipped: Tensor
    """The table's gradient before clipping by value, for the norm in the log. It is empty if nothing is clipped."""

    @classmethod
    def zeros(cls, table: Tensor, clips: bool) -> LookupStatistics:
        return cls(tf.zeros([]), tf.zeros(table.shape[:1]), tf.zeros(table.shape if clips else [0]))


@dataclasses.dataclass(frozen=True)
class SparseLookup:
    """Looks up rows of one table. The gradient of `placeholders` is the statistics of all its calls."""

    placeholders: LookupStatistics
    clip: float = 0.0
    """Unless it is 0, each lookup's gradient is clipped to this value before it is added to the table's."""
    loss_scale: Tensor = 1.0
    """The factor by which gradients are too large. `clip` and the statistics refer to gradients without it."""
    real_count: Tensor = None
    """If the batch was padded with further sequences, the number of real ones."""

    def __call__(self, table: Tensor, labels: Data) -> Tensor:
        index, size = tf.cast(labels.placeholder, tf.int32), table.shape[0]
        counted = self._counted(labels)

        def backward(gradient: Tensor) -> list[Tensor]:
            gradient = tf.convert_to_tensor(gradient)
            unclipped = tf.zeros([0])
            if self.clip:
                unclipped = tf.math.unsorted_segment_sum(gradient / self.loss_scale, index, size)
                limit = self.clip * self.loss_scale
                # An overflow must stay visible, so that the step is refused.
                gradient = tf.where(tf.math.is_finite(gradient), tf.clip_by_value(gradient, -limit, limit), gradient)
            of_table, counts = (tf.math.unsorted_segment_sum(x, index, size) for x in (gradient, counted))
            return [of_table, 2 * tf.nn.l2_loss(gradient / self.loss_scale), counts, unclipped]

        @custom_gradient
        def look_up(table: Tensor, *_: Tensor) -> tuple[Tensor, Callable]:
            return tf.gather(table, index), backward

        return look_up(table, *self.placeholders)

    def _counted(self, labels: Data) -> Tensor:
        """1 for each label that counts as looked up, and 0 for the others.

        Outside loops, padding up to the batch's longest sequence counts, as it does in RETURNN. Inside a loop no
        padding counts. Neither do the steps, frames and sequences that are only there to give XLA fixed shapes.
        """
        # To read the shape of an int32 tensor, TensorFlow would copy it from a GPU to the host.
        counted = tf.ones_like(tf.cast(labels.placeholder, tf.int64), tf.bool)
        if labels.rows is None:
            return tf.cast(counted, tf.float32)
        counted &= along(labels, labels.batch_dim, self._is_real(labels.rows))
        for dim, lengths in labels.lengths.items():
            limits = tf.reduce_max(lengths) if labels.rows.parent is None else along(labels, labels.batch_dim, lengths)
            counted &= positions(labels, dim) < limits
        return tf.cast(counted, tf.float32)

    def _is_real(self, rows: Rows) -> Tensor:
        """For each row, whether it is within its sequence in every enclosing loop, and that sequence is a real one."""
        if rows.parent is None:
            return tf.range(rows.count) < (rows.count if self.real_count is None else self.real_count)
        is_real = tf.gather(self._is_real(rows.parent), rows.index)
        return is_real & rows.valid if isinstance(rows, PackedSequences | StepRows) else is_real
