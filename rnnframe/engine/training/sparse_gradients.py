"""The gradient of an embedding, which RETURNN keeps as one row for each label that was looked up.

It clips these rows before they are summed, and its Nadam moves only them. Published recipes were tuned that way.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rnnframe.engine.config.settings import Settings
from rnnframe.lazy import Tensor, tf


class SparseGradients(NamedTuple):
    """What the summed gradient no longer tells. Each entry can be summed over replicas."""

    squares: Tensor
    """The squared norm of all rows, after `gradient_clip`."""
    uses: Tensor
    """How often each row of the table was looked up."""
    clipped: list[Tensor]
    """Under `gradient_clip`, the sum of the clipped rows."""


def lookups_of(
    rows: Mapping[str, tuple[Tensor, Tensor]], grads: Mapping[str, Tensor], settings: Settings, scale: Tensor
) -> dict[str, SparseGradients]:
    """`rows` has labels and their gradients, times `scale`. Accumulation, noise and the filter take the sum instead."""
    if settings.accum_grad_multiple_step > 1 or settings.gradient_noise or settings.gradient_nan_inf_filter:
        return {}
    found, limit = {}, settings.gradient_clip
    for name, (labels, values) in rows.items():
        size = grads[name].shape[0]
        values = tf.clip_by_value(values / scale, -limit, limit) if limit else values / scale
        uses = tf.math.unsorted_segment_sum(tf.ones_like(labels, "float32"), labels, size)
        clipped = [tf.math.unsorted_segment_sum(values, labels, size)] if limit else []
        found[name] = SparseGradients(2 * tf.nn.l2_loss(values), uses, clipped)
    return found
