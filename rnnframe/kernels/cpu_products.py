"""Ways to make matrix products faster that pay only on a CPU. `DevicePolicy` decides whether they are used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rnnframe.kernels.loop_buffers import padded_rows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import axis_size

WORTH_SPLITTING = 1 << 17
"""From this many weights on, splitting a product saves more time than concatenating its two results costs."""
WORTH_SWAPPING = 1 << 22
"""Weights of this size no longer fit the processor's cache, and reading them across their rows is slow."""

_OCTAVES = [64 << octave for octave in range(20)]
_MULTIPLES = [4, *(size // 8 for size in _OCTAVES)]


def split_product(
    rows: Tensor,
    params: Sequence[Tensor],
    forward: Callable[[Tensor], Tensor],
    backward: Callable[[Tensor, Tensor], list[Tensor]],
) -> Tensor:
    """`forward(rows)`, as two independent operations that TensorFlow can run in parallel.

    `backward(rows, gradient)` gives the gradients of `rows` and of `params`. It is not split, since its two products
    are independent of each other already.
    """

    @custom_gradient
    def multiply(rows: Tensor, *_: Tensor) -> tuple[Tensor, Callable]:
        half = axis_size(rows, 0) // 2
        result = tf.concat([forward(rows[:half]), forward(rows[half:])], 0)
        return result, lambda gradient: backward(rows, tf.convert_to_tensor(gradient))

    return multiply(rows, *params)


def swapped_product(left: Tensor, right: Tensor) -> Tensor:
    """`left` times the transposed `right`, by a product that reads `right` along its rows."""
    return tf.linalg.matrix_transpose(tf.matmul(right, tf.linalg.matrix_transpose(left)))


def pad_to_few_shapes(rows: Tensor) -> Tensor:
    """Append rows of zeros, so that only eight different row counts occur between one power of two and the next."""
    if rows.shape[0] is not None:
        return rows
    count = tf.shape(rows)[0]
    multiple = tf.gather(_MULTIPLES, tf.reduce_sum(tf.cast(count > _OCTAVES, tf.int32)))
    padded = padded_rows(rows, (count + multiple - 1) // multiple * multiple)
    padded.set_shape([None, rows.shape[1]])
    return padded
