"""An LSTM with layer normalisation in any of several places."""

from __future__ import annotations

from rnnframe.cells.base import Run, State, Weights, recurrent, register_cell_class
from rnnframe.cells.lstm import Lstm
from rnnframe.errors import ConfigError
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option

_GATES = ("i_gate", "j_gate", "f_gate", "o_gate")


@register_cell_class
class LayerNormLstm(Lstm):
    """An LSTM that by default normalises the products of input and state, and the cell."""

    unit_names = ("layernormvariantslstm",)
    ignored_options = {"forget_bias": "RETURNN does not apply it in this unit"}

    global_norm: bool = option(True, "Normalise the input's product and the state's, each over all gates.")
    global_norm_joined: bool = option(False, "Normalise their sum instead.")
    per_gate_norm: bool = option(False, "Normalise each gate on its own instead.")
    cell_norm: bool = option(True, "Normalise the cell.")
    cell_norm_in_output: bool = option(True, "If False, only the next step sees the normalised cell.")
    hidden_norm: bool = option(False, "Normalise the output.")
    variance_epsilon: float = option(1e-12, "Added to each variance.", minimum=0)

    @property
    def norms(self) -> dict[str, int | tuple[int, ...]]:
        """The places that are normalised, with their sizes."""
        groups = (
            (self.global_norm, ("input_below", "state_below"), self.gates),
            (self.global_norm_joined, ("lstm_in",), self.gates),
            (self.per_gate_norm, _GATES, self.width),
            (self.cell_norm, ("new_c",), self.width),
            (self.hidden_norm, ("new_h",), self.width),
        )
        return {place: size for is_on, places, size in groups if is_on for place in places}

    @property
    def has_bias(self) -> bool:
        return not (self.global_norm or self.global_norm_joined or self.per_gate_norm)

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        if self.global_norm + self.global_norm_joined + self.per_gate_norm > 1:
            raise ConfigError("expected one of 'global_norm' (the default), 'global_norm_joined' and 'per_gate_norm'")
        return {
            "W_ff": Weights([inputs, self.gates], "input"),
            "W_re": Weights([self.width, self.gates], "input"),
            **({"bias_ff": Weights([self.gates], "bias")} if self.has_bias else {}),
            **{f"gamma_{place}": Weights([size], 1.0) for place, size in self.norms.items()},
            **{f"beta_{place}": Weights([size], 0.0) for place, size in self.norms.items() if place != "state_below"},
        }

    def matrices(self, run: Run) -> dict[str, Matrix]:
        bias = run.param("bias_ff") if self.has_bias else None
        return {"input": Matrix(run.param("W_ff"), bias), "state": recurrent(Matrix(run.param("W_re")))}

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        def normalized(tensor: Tensor, place: str) -> Tensor:
            if place not in self.norms:
                return tensor
            mean, variance = tf.nn.moments(tensor, [1], keepdims=True)
            scaled = (tensor - mean) * tf.math.rsqrt(variance + self.variance_epsilon) * run.param(f"gamma_{place}")
            return scaled if place == "state_below" else scaled + run.param(f"beta_{place}")

        gates = normalized(projected, "input_below") + normalized(run.matrices["state"](state["h"]), "state_below")
        i, j, f, o = tf.split(normalized(gates, "lstm_in"), 4, 1)
        i, j, f, o = map(normalized, (i, j, f, o), _GATES)
        raw = tf.sigmoid(f) * state["c"] + tf.sigmoid(i) * tf.tanh(j)
        c = normalized(raw, "new_c")
        h = normalized(tf.sigmoid(o) * tf.tanh(c if self.cell_norm_in_output else raw), "new_h")
        return h, {"c": c, "h": h}
