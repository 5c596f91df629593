"""Inputs on which a config's code is traced once, to learn what it does."""

from __future__ import annotations

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


def on_placeholders(template: Data, lengths: dict[Dim, Tensor]) -> Data:
    """`lengths` gains those of its dynamic dims, so that values with the same dim can share them."""
    own = {dim: lengths.setdefault(dim, tf.compat.v1.placeholder(tf.int32, [None])) for dim in template.dynamic_dims}
    return template.replace(placeholder=tf.compat.v1.placeholder(template.dtype, template.batch_shape), lengths=own)


def over_time(step: Data, time: Dim) -> Data:
    """The template of a whole sequence, given that of one step."""
    batch, *rest = step.with_first().dims
    return step.with_dims((batch, time, *rest), time)
