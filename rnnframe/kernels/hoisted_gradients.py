"""Taking a matrix's gradient out of the backward loop, as one large product in place of a small one per step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from rnnframe.kernels.loop_buffers import GradientHook, SavedActivation
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.packed_sequences import PackedSequences


class HoistedMatrix:
    """A matrix that the loop treats as a constant, so that the backward loop computes no gradient for it.

    The forward loop saves the input of each step's product, and the backward loop saves the gradient of its result.
    After that, one product of the two gives the gradient of the weights.
    """

    def __init__(self, matrix: Matrix, frames: PackedSequences) -> None:
        self.matrix = matrix
        # A product with few rows is up to twice as fast if its matrix need not be transposed on the way.
        stored, flipped = matrix.factor, tf.transpose(matrix.factor)
        factors = (flipped, stored) if matrix.transposed else (stored, flipped)
        self.forward, self.backward = map(matrix.policy.multiplier, factors)
        self.inputs = SavedActivation(matrix.shape[:1])
        self.products = GradientHook(frames, matrix.shape[1:], matrix.trained, self._gradients)
        self.buffers = [self.inputs, self.products]
        self.is_applied = False

    def _gradients(self, of_products: Tensor) -> list[Tensor]:
        if not self.is_applied:
            return [tf.zeros_like(tensor) for tensor in self.matrix.trained]
        return self.matrix.gradients(self.inputs.joined(), of_products)

    def in_step(self, index: Tensor) -> Matrix:
        """The matrix for step `index`. Only its first product of [rows, inputs] is hoisted; any further one is not."""
        self.is_applied = False

        @custom_gradient
        def multiply(rows: Tensor) -> tuple[Tensor, Callable]:
            result = self.forward(rows)
            result = result if self.matrix.bias is None else tf.nn.bias_add(result, self.matrix.bias)
            return result, self.backward

        def apply(rows: Tensor) -> Tensor:
            if self.is_applied or len(rows.shape) != 2:
                return self.matrix(rows)
            self.is_applied = True
            rows = tf.cast(rows, tf.float32)
            self.inputs.write(index, rows)
            return self.products.through(index, multiply(rows))

        return _MatrixInStep(self.matrix.weights, transposed=self.matrix.transposed, function=apply)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MatrixInStep(Matrix):
    function: Callable[[Tensor], Tensor]

    def __call__(self, tensor: Tensor) -> Tensor:
        return self.function(tensor)
