"""`Matrix`: weights that multiply the features of every frame."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from rnnframe.kernels.loop_buffers import first_rows, padded_rows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.rows import take

WORTH_HALVING = 1 << 18
"""The number of weights from which a product for all frames of a batch outweighs joining two halves of it."""

_OCTAVES = [64 << octave for octave in range(20)]
_UNITS = [4, *(size // 8 for size in _OCTAVES)]


@dataclasses.dataclass(frozen=True)
class Matrix:
    """x -> x * weights + bias"""

    weights: Tensor
    bias: Tensor | None = None
    transposed: bool = False
    """Whether the weights are stored as [outputs, inputs]."""
    once_per_step: bool = False
    """A promise that each call of the layer multiplies one [rows, inputs] tensor. A loop then trains it faster."""
    rounded: Tensor | None = None
    """The weights in the lower precision that products use, if any."""
    in_halves: bool = False
    """Whether to multiply two halves of the rows side by side, where each operation has one thread."""

    @property
    def shape(self) -> tuple[int, int]:
        """(inputs, outputs)"""
        first, second = self.weights.shape
        return (second, first) if self.transposed else (first, second)

    @property
    def factor(self) -> Tensor:
        return self.weights if self.rounded is None else self.rounded

    def cast(self, dtype: str) -> Matrix:
        return self if dtype == "float32" else dataclasses.replace(self, rounded=tf.cast(self.weights, dtype))

    def halved(self) -> Matrix:
        return dataclasses.replace(self, in_halves=self.shape[0] * self.shape[1] >= WORTH_HALVING)

    def __call__(self, tensor: Tensor) -> Tensor:
        """On the last axis, as one large product whatever the rank."""
        if len(tensor.shape) == 2:
            return self._times_halves(tensor) if self.in_halves else self._times(tensor)
        *leading, width = sizes(tensor)
        return tf.reshape(self(tf.reshape(tensor, [-1, width])), [*leading, self.shape[1]])

    def apply(self, data: Data, keeps_lookups: bool = False) -> Tensor:
        """On features, or on labels as if they were one-hot. The result has the dims of `data.with_features(...)`."""
        if not data.sparse:
            return self(data.with_last(data.features).placeholder)
        table = tf.transpose(self.weights) if self.transposed else self.weights
        look_up = tf.gather if keeps_lookups and not self.transposed else take
        return self._biased(look_up(table, tf.cast(data.placeholder, tf.int32)))

    def _times(self, rows: Tensor) -> Tensor:
        return self._biased(product(rows, self.factor, transpose_b=self.transposed))

    def _times_halves(self, rows: Tensor) -> Tensor:
        """The gradient stays whole, as its two products already run side by side."""

        @tf.custom_gradient
        def multiply(rows: Tensor, weights: Tensor, *bias: Tensor) -> tuple[Tensor, Callable]:
            def backward(gradient: Tensor) -> list[Tensor]:
                gradient = tf.convert_to_tensor(gradient)
                of_rows = product(gradient, self.factor, transpose_b=not self.transposed)
                return [of_rows, *self.gradients(rows, gradient)]

            half = axis_size(rows, 0) // 2
            return tf.concat([self._times(rows[:half]), self._times(rows[half:])], 0), backward

        return multiply(rows, *self.trained)

    @property
    def trained(self) -> list[Tensor]:
        return [self.weights] if self.bias is None else [self.weights, self.bias]

    def gradients(self, rows: Tensor, of_products: Tensor) -> list[Tensor]:
        """Those of `trained`."""
        left, right = (of_products, rows) if self.transposed else (rows, of_products)
        of_weights = product(left, tf.cast(right, self.factor.dtype), transpose_a=True)
        return [of_weights] if self.bias is None else [of_weights, tf.raw_ops.BiasAddGrad(out_backprop=of_products)]

    def _biased(self, tensor: Tensor) -> Tensor:
        if self.bias is None:
            return tensor
        return tf.nn.bias_add(tensor, self.bias) if len(tensor.shape) > 1 else tensor + self.bias


def product(left: Tensor, right: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """A matrix product in the precision of `right`. Sums and everything else stay in float32."""
    if right.dtype == tf.float32:
        return tf.matmul(tf.cast(left, tf.float32), right, transpose_a, transpose_b)
    count = axis_size(left, 0)
    left, right = _in_few_shapes(tf.cast(left, right.dtype)), _in_few_shapes(right) if transpose_a else right
    result = tf.matmul(left, right, transpose_a, transpose_b)
    return tf.cast(result if transpose_a else first_rows(result, count), tf.float32)


def _in_few_shapes(rows: Tensor) -> Tensor:
    """With rows of zeros up to one of eight numbers per octave, as oneDNN compiles a kernel for each shape."""
    if rows.shape[0] is not None:
        return rows
    count = tf.shape(rows)[0]
    unit = tf.gather(_UNITS, tf.reduce_sum(tf.cast(count > _OCTAVES, tf.int32)))
    padded = padded_rows(rows, (count + unit - 1) // unit * unit)
    padded.set_shape([None, rows.shape[1]])
    return padded
