"""The gated recurrent unit."""

from __future__ import annotations

from rnnframe.cells.base import Cell, Run, State, Weights, recurrent, register_cell_class
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf


@register_cell_class
class Gru(Cell):
    """A GRU that resets its state before the product."""

    unit_names = ("gru",)

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        rows, gates = (*inputs, self.width), (self.width, self.width)
        return {
            "gru_cell/gates/kernel": Weights([rows, gates], "input"),
            "gru_cell/gates/bias": Weights([gates], 1.0),
            "gru_cell/candidate/kernel": Weights([rows, self.width], "input"),
            "gru_cell/candidate/bias": Weights([self.width], "bias"),
        }

    def matrices(self, run: Run) -> dict[str, Matrix]:
        kernels, biases = ([run.param(f"gru_cell/{x}/{y}") for x in ("gates", "candidate")] for y in ("kernel", "bias"))
        return {
            "input": Matrix(tf.concat([kernel[: -self.width] for kernel in kernels], 1), tf.concat(biases, 0)),
            "gates": recurrent(Matrix(kernels[0][-self.width :])),
            "candidate": recurrent(Matrix(kernels[1][-self.width :])),
        }

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        gates, candidate = tf.split(projected, [2 * self.width, self.width], 1)
        reset, keep = tf.split(tf.sigmoid(gates + run.matrices["gates"](state["h"])), 2, 1)
        candidate = tf.tanh(candidate + run.matrices["candidate"](reset * state["h"]))
        h = candidate + keep * (state["h"] - candidate)
        return h, {"h": h}
