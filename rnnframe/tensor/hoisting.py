"""Taking a matrix's gradient out of the backward loop, as one large product in place of a small one per step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.channels import Tap, Witness
from rnnframe.tensor.frames import Frames
from rnnframe.tensor.matrix import Matrix, product


class HoistedMatrix:
    """In the loop the weights are constants. It collects the products' inputs; the backward loop, their gradients."""

    def __init__(self, matrix: Matrix, frames: Frames) -> None:
        self.matrix = matrix
        # A product with few rows is up to twice as fast if its matrix need not be transposed on the way.
        stored, flipped = matrix.factor, tf.transpose(matrix.factor)
        self.forward, self.backward = (flipped, stored) if matrix.transposed else (stored, flipped)
        self.inputs = Witness(matrix.shape[:1])
        self.products = Tap(
            frames, matrix.shape[1:], matrix.trained, lambda gradient: matrix.gradients(self.inputs.joined(), gradient)
        )
        self.channels = [self.inputs, self.products]

    def in_step(self, index: Tensor) -> Matrix:
        @tf.custom_gradient
        def multiply(rows: Tensor) -> tuple[Tensor, Callable]:
            result = product(rows, self.forward)
            result = result if self.matrix.bias is None else tf.nn.bias_add(result, self.matrix.bias)
            return result, lambda gradient: product(gradient, self.backward)

        def apply(rows: Tensor) -> Tensor:
            self.inputs.write(index, rows)
            return self.products.through(index, multiply(rows))

        return _StandIn(self.matrix.weights, transposed=self.matrix.transposed, function=apply)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StandIn(Matrix):
    function: Callable[[Tensor], Tensor]

    def __call__(self, tensor: Tensor) -> Tensor:
        return self.function(tensor)
