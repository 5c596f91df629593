"""The maximum and the minimum along axes, with a gradient that is right under XLA too.

TensorFlow's gradient goes to the entries that equal the result. XLA may compute the entries a second time for that
comparison, with other rounding, and then none is equal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import sizes

TIE_TOLERANCE = 5e-7
"""Entries this close to the result, relative to its size, share the gradient. That is four float32 roundings."""


def extremum(mode: Literal["max", "min"], tensor: Tensor, axes: Sequence[int]) -> Tensor:
    """The reduced axes stay, with size 1. As in TensorFlow, tied entries get equal shares of the gradient."""
    reduce = getattr(tf, f"reduce_{mode}")
    if not (tensor.dtype.is_floating and axes):
        return reduce(tensor, axes, keepdims=True)

    @custom_gradient
    def reduced(values: Tensor) -> tuple[Tensor, Callable]:
        result = reduce(values, axes, keepdims=True)

        def backward(gradient: Tensor) -> Tensor:
            is_tied = tf.equal(values, result) | (tf.abs(values - result) < TIE_TOLERANCE * tf.abs(result))
            shares = tf.cast(is_tied | _is_first_best(mode, values, axes), values.dtype)
            return shares * (gradient / tf.reduce_sum(shares, axes, keepdims=True))

        return result, backward

    return reduced(tensor)


def _is_first_best(mode: str, values: Tensor, axes: Sequence[int]) -> Tensor:
    """True for one best entry of each reduction. It is found by its position, which no rounding can miss."""
    order = [*(axis for axis in range(len(values.shape)) if axis not in axes), *axes]
    moved = tf.transpose(values, order)
    shape = sizes(moved)
    count = math.prod(shape[-len(axes) :])
    best = getattr(tf, f"arg{mode}")(tf.reshape(moved, [*shape[: -len(axes)], count]), -1, tf.int32)
    is_best = tf.reshape(tf.equal(tf.range(count), best[..., None]), shape)
    return tf.transpose(is_best, [order.index(axis) for axis in range(len(order))])
