"""The plain recurrent unit, without gates."""

from __future__ import annotations

from rnnframe.cells.base import Cell, Run, State, Weights, recurrent, register_cell_class
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf


@register_cell_class
class Elman(Cell):
    """The tanh of a linear function of the input and the state."""

    unit_names = ("basicrnn",)

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        return {
            "basic_rnn_cell/kernel": Weights([(*inputs, self.width), self.width], "input"),
            "basic_rnn_cell/bias": Weights([self.width], "bias"),
        }

    def matrices(self, run: Run) -> dict[str, Matrix]:
        kernel = run.param("basic_rnn_cell/kernel")
        return {
            "input": Matrix(kernel[: -self.width], run.param("basic_rnn_cell/bias")),
            "state": recurrent(Matrix(kernel[-self.width :])),
        }

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        h = tf.tanh(projected + run.matrices["state"](state["h"]))
        return h, {"h": h}
