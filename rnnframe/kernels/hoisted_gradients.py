"""Taking a matrix's gradient out of the backward loop, as one large product in place of a small one per step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from rnnframe.kernels.loop_buffers import GradientHook, SavedActivation
from rnnframe.kernels.matrix import Matrix, product
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.packed_sequences import PackedSequences


class HoistedMatrix:
    """In the loop the weights are constants. It collects the products' inputs; the backward loop, their gradients."""

    def __init__(self, matrix: Matrix, frames: PackedSequences) -> None:
        self.matrix = matrix
        # A product with few rows is up to twice as fast if its matrix need not be transposed on the way.
        stored, flipped = matrix.factor, tf.transpose(matrix.factor)
        self.forward, self.backward = (flipped, stored) if matrix.transposed else (stored, flipped)
        self.inputs = SavedActivation(matrix.shape[:1])
        self.products = GradientHook(frames, matrix.shape[1:], matrix.trained, self._gradients)
        self.channels = [self.inputs, self.products]
        self.is_applied = False

    def _gradients(self, of_products: Tensor) -> list[Tensor]:
        if not self.is_applied:
            return [tf.zeros_like(tensor) for tensor in self.matrix.trained]
        return self.matrix.gradients(self.inputs.joined(), of_products)

    def in_step(self, index: Tensor) -> Matrix:
        """The channels have room for one product of [rows, inputs] in each step. Any other is a plain one."""
        self.is_applied = False

        @tf.custom_gradient
        def multiply(rows: Tensor) -> tuple[Tensor, Callable]:
            result = product(rows, self.forward)
            result = result if self.matrix.bias is None else tf.nn.bias_add(result, self.matrix.bias)
            return result, lambda gradient: product(gradient, self.backward)

        def apply(rows: Tensor) -> Tensor:
            if self.is_applied or len(rows.shape) != 2:
                return self.matrix(rows)
            self.is_applied = True
            rows = tf.cast(rows, tf.float32)
            self.inputs.write(index, rows)
            return self.products.through(index, multiply(rows))

        return _StandIn(self.matrix.weights, transposed=self.matrix.transposed, function=apply)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StandIn(Matrix):
    function: Callable[[Tensor], Tensor]

    def __call__(self, tensor: Tensor) -> Tensor:
        return self.function(tensor)
