"""`Matrix`: weights that multiply the features of every frame."""

from __future__ import annotations

import dataclasses

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.rows import take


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

    def __call__(self, tensor: Tensor) -> Tensor:
        """On the last axis, as one large product whatever the rank."""
        if len(tensor.shape) == 2:
            return self._biased(product(tensor, self.factor, transpose_b=self.transposed))
        *leading, width = sizes(tensor)
        return tf.reshape(self(tf.reshape(tensor, [-1, width])), [*leading, self.shape[1]])

    def apply(self, data: Data) -> Tensor:
        """On features, or on labels as if they were one-hot. The result has the dims of `data.with_features(...)`."""
        if not data.sparse:
            return self(data.with_last(data.features).placeholder)
        table = tf.transpose(self.weights) if self.transposed else self.weights
        return self._biased(take(table, tf.cast(data.placeholder, tf.int32)))

    def _biased(self, tensor: Tensor) -> Tensor:
        if self.bias is None:
            return tensor
        return tf.nn.bias_add(tensor, self.bias) if len(tensor.shape) > 1 else tensor + self.bias


def product(left: Tensor, right: Tensor, **transposes: bool) -> Tensor:
    """A matrix product in the precision of `right`. Sums and everything else stay in float32."""
    return tf.cast(tf.matmul(tf.cast(left, right.dtype), right, **transposes), tf.float32)
