"""`Matrix`: weights that multiply the features of every frame."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial

from rnnframe.kernels.int8 import WORTH_QUANTIZING, Int8Weights, int8_product, quantized
from rnnframe.kernels.policy import PLAIN_POLICY, DevicePolicy
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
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
    """Whether each call of the layer multiplies exactly one [rows, inputs] tensor. A loop then trains it faster."""
    policy: DevicePolicy = PLAIN_POLICY
    """How products are computed. `with_policy` sets it."""
    rounded: Tensor | None = None
    """The weights in the policy's precision. They are rounded once, and not in each step of a loop."""
    integers: Int8Weights | None = None
    """The weights, if the policy multiplies with them in int8."""
    look_up: Callable[[Tensor, Data], Tensor] | None = None
    """If the weights have a sparse gradient, the function that gives their rows for labels."""

    @property
    def shape(self) -> tuple[int, int]:
        """(inputs, outputs)"""
        first, second = self.weights.shape
        return (second, first) if self.transposed else (first, second)

    @property
    def factor(self) -> Tensor:
        """The weights as products use them."""
        return self.weights if self.rounded is None else self.rounded

    def with_policy(self, policy: DevicePolicy) -> Matrix:
        integers = None
        if policy.quantizes and (self.weights.shape.num_elements() or 0) >= WORTH_QUANTIZING:
            integers = quantized(self.weights, self.transposed, policy.in_xla)
        return dataclasses.replace(self, policy=policy, rounded=policy.rounded(self.weights), integers=integers)

    def __call__(self, tensor: Tensor) -> Tensor:
        """Multiply along the last axis, as one large product whatever the rank."""
        if len(tensor.shape) == 2 and self.integers:
            return self._in_int8(tf.cast(tensor, tf.float32))
        if len(tensor.shape) == 2:
            return self.policy.multiply_rows(tensor, self.trained, self._forward, self._backward)
        *leading, width = sizes(tensor)
        return tf.reshape(self(tf.reshape(tensor, [-1, width])), [*leading, self.shape[1]])

    def apply(self, data: Data) -> Tensor:
        """Multiply features, or labels as if they were one-hot. The result has the dims of `data.with_features`."""
        if not data.sparse:
            return self(data.with_last(data.features).placeholder)
        table = tf.transpose(self.weights) if self.transposed else self.weights
        rows = self.look_up(table, data) if self.look_up else take(table, tf.cast(data.placeholder, tf.int32))
        return self._biased(rows)

    def _in_int8(self, rows: Tensor) -> Tensor:
        @custom_gradient
        def multiply(rows: Tensor, *_: Tensor) -> tuple[Tensor, Callable]:
            assert self.integers is not None
            # Rounding has no gradient, so a `gradient` layer gets that of the exact product.
            return int8_product(rows, self.integers, self.bias, self.policy.in_xla), partial(self._backward, rows)

        return multiply(rows, *self.trained)

    def _forward(self, rows: Tensor) -> Tensor:
        return self._biased(self.policy.product(rows, self.factor, transpose_b=self.transposed))

    def _backward(self, rows: Tensor, of_products: Tensor) -> list[Tensor]:
        of_rows = self.policy.product(of_products, self.factor, transpose_b=not self.transposed)
        return [of_rows, *self.gradients(rows, of_products)]

    @property
    def trained(self) -> list[Tensor]:
        return [self.weights] if self.bias is None else [self.weights, self.bias]

    def gradients(self, rows: Tensor, of_products: Tensor) -> list[Tensor]:
        """The gradients of `trained`, from the rows that were multiplied and the gradient of the result."""
        left, right = (of_products, rows) if self.transposed else (rows, of_products)
        of_weights = self.policy.product(left, tf.cast(right, self.factor.dtype), transpose_a=True)
        return [of_weights] if self.bias is None else [of_weights, tf.raw_ops.BiasAddGrad(out_backprop=of_products)]

    def _biased(self, tensor: Tensor) -> Tensor:
        if self.bias is None:
            return tensor
        return tf.nn.bias_add(tensor, self.bias) if len(tensor.shape) > 1 else tensor + self.bias
