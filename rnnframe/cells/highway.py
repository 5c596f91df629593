"""The recurrent highway network of Zilly et al., 2017."""

from __future__ import annotations

from rnnframe.cells.base import Cell, Run, State, Weights, recurrent, register_cell_class
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option


@register_cell_class
class RecurrentHighway(Cell):
    """In each step the state passes `depth` highway layers. Only the first of them sees the input."""

    unit_names = ("rhn",)

    depth: int = option(5, "The highway layers in a step.", minimum=1)
    dropout: float = option(0.0, "The share of the state that training hides from each.", minimum=0, maximum=1)

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        blocks = (self.width,) * 2
        layers = {f"rhn_cell/depth_{level}/W": Weights([self.width, blocks], "state") for level in range(self.depth)}
        return {"W": Weights([inputs, blocks], "input"), "b": Weights([blocks], "bias"), **layers}

    def matrices(self, run: Run) -> dict[str, Matrix]:
        layers = {str(level): recurrent(Matrix(run.param(f"rhn_cell/depth_{level}/W"))) for level in range(self.depth)}
        return {"input": Matrix(run.param("W"), run.param("b")), **layers}

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        h = state["h"]
        for level in range(self.depth):
            product = run.matrices[str(level)](run.dropout(h, self.dropout))
            candidate, gate = tf.split(product if level else product + projected, 2, 1)
            h += tf.sigmoid(gate) * (tf.tanh(candidate) - h)
        return h, {"h": h}
