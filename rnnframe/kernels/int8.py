"""Matrix products in 8-bit integers. Each row and each column has its own scale, so rows do not affect each other.

TensorFlow reaches a processor's integer instructions through XLA, which also fuses the scaling around the product.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from rnnframe.kernels.loop_buffers import padded_rows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size

LARGEST = 127
WORTH_QUANTIZING = 1 << 12
"""A matrix with fewer weights stays in float32, in which it is faster."""

_ROW_COUNTS = [8, 32, 64, 128, *(step << octave for octave in range(21) for step in (256, 384))]
"""XLA takes a tenth of a second to compile each shape, so rows are padded to one of these counts."""


class Int8Weights(NamedTuple):
    values: Tensor
    """[inputs, outputs]"""
    scales: Tensor
    """[1, outputs]"""


def quantized(weights: Tensor, transposed: bool, in_xla: bool) -> Int8Weights:
    """`in_xla` says that XLA compiles the caller already."""
    return Int8Weights(*(_columns if in_xla else _compiled(_columns))(tf.stop_gradient(weights), transposed))


def int8_product(rows: Tensor, weights: Int8Weights, bias: Tensor | None, in_xla: bool) -> Tensor:
    bias = tf.zeros(weights.values.shape[1:]) if bias is None else bias
    if in_xla:
        return _product(rows, *weights, bias)
    count = axis_size(rows, 0)
    padded = padded_rows(rows, tf.gather(_ROW_COUNTS, tf.reduce_sum(tf.cast(tf.less(_ROW_COUNTS, count), tf.int32))))
    return _compiled(_product)(tf.ensure_shape(padded, [None, rows.shape[1]]), *weights, bias)[:count]


@functools.cache
def _compiled(function: Callable) -> Callable:
    """All layers share it, so that those with equal shapes share the compiled code."""
    return tf.function(function, jit_compile=True, autograph=False)


def _rounded(tensor: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    # XLA's maximum may pass over a NaN, and the cast would hide it. An infinite scale makes the product NaN.
    magnitudes = tf.where(tf.math.is_nan(tensor), math.inf, tf.abs(tensor))
    scales = tf.reduce_max(magnitudes, axis, keepdims=True) / LARGEST
    return tf.cast(tf.round(tensor / tf.where(scales > 0, scales, 1.0)), tf.int8), scales


def _columns(weights: Tensor, transposed: bool) -> tuple[Tensor, ...]:
    return tuple(map(tf.transpose, _rounded(weights, 1))) if transposed else _rounded(weights, 0)


def _product(rows: Tensor, values: Tensor, column_scales: Tensor, bias: Tensor) -> Tensor:
    integers, row_scales = _rounded(rows, 1)
    return tf.cast(tf.matmul(integers, values, output_type=tf.int32), tf.float32) * row_scales * column_scales + bias
