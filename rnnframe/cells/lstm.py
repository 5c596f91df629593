"""The LSTM, in the layouts in which checkpoints hold it, and its variants."""

from __future__ import annotations

from typing import ClassVar

from rnnframe.cells.base import Cell, Run, State, Weights, recurrent, register_cell_class
from rnnframe.kernels.fused_lstm import fused_lstm
from rnnframe.kernels.lstm_sequence import lstm_sequence
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.packed_sequences import PackedSequences


class Lstm(Cell):
    """Whatever the stored layout, `matrices` gives the gates as input, candidate, forget, output."""

    state_names = ("c", "h")

    @property
    def gates(self) -> tuple[int, ...]:
        return (self.width,) * 4

    def with_forget_bias(self, bias: Tensor, forget_bias: float) -> Tensor:
        return bias + tf.repeat([0.0, 0.0, forget_bias, 0.0], self.width) if forget_bias else bias

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        # The gradient of `add_n`, unlike that of +, need not work out what was broadcast.
        i, j, f, o = tf.split(tf.add_n([projected, run.matrices["state"](state["h"])]), 4, 1)
        c = tf.add_n([tf.sigmoid(f) * state["c"], tf.sigmoid(i) * tf.tanh(j)])
        h = tf.sigmoid(o) * tf.tanh(c)
        return h, {"c": c, "h": h}

    @property
    def is_plain(self) -> bool:
        """Whether a step is the standard LSTM's, which `lstm_sequence` and `fused_lstm` can compute."""
        return type(self).step is Lstm.step

    def whole_sequence(self, frames: PackedSequences, projected: Tensor, first: State, run: Run) -> Tensor | None:
        return (
            lstm_sequence(frames, projected, first["c"], first["h"], run.matrices["state"]) if self.is_plain else None
        )

    def fused(self, frames: PackedSequences, source: Data, first: State, run: Run) -> tuple[Tensor, State] | None:
        if not self.is_plain:
            return None
        c, h = fused_lstm(frames, source, first["c"], first["h"], run.matrices["input"], run.matrices["state"])
        return h, {"c": c, "h": h}


@register_cell_class
class NativeLstm(Lstm):
    """An LSTM with the parameters `W`, `W_re` and `b`, whose gates are stored as candidate, input, forget, output."""

    unit_names = ("nativelstm2", "nativelstm", "lstm", "lstmp", "vanillalstm", "lstmblockfused")
    input_table = "W"

    forget_bias: float = option(0.0, "Added to the forget gate.")
    rec_weight_dropout: float = option(0.0, "The share of `W_re` that training drops.", minimum=0, maximum=1)

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        projection = {"W": Weights([inputs, self.gates], "input"), "b": Weights([self.gates], "bias")}
        return {**(projection if self.projects_input else {}), "W_re": Weights([self.width, self.gates], "state")}

    def matrices(self, run: Run) -> dict[str, Matrix]:
        stored = (
            [run.param("W"), run.param("b")]
            if self.projects_input
            else [tf.eye(4 * self.width), tf.zeros(4 * self.width)]
        )
        weights, bias, state = map(self._reordered, [*stored, run.dropout(run.param("W_re"), self.rec_weight_dropout)])
        return {
            "input": Matrix(weights, self.with_forget_bias(bias, self.forget_bias)),
            "state": recurrent(Matrix(state)),
        }

    def _reordered(self, stored: Tensor) -> Tensor:
        j, i, rest = tf.split(stored, [self.width, self.width, 2 * self.width], -1)
        return tf.concat([i, j, rest], -1)


@register_cell_class
class StandardLstm(Lstm):
    """An LSTM with one kernel for input and state, whose gates are stored as input, candidate, forget, output."""

    unit_names: ClassVar[tuple[str, ...]] = ("standardlstm", "lstmblock")
    prefix: ClassVar[str] = "lstm_cell"

    forget_bias: float = option(1.0, "Added to the forget gate.")
    use_peepholes: bool = option(False, "Let the gates see the cell.", aliases=("use_peephole",))
    cell_clip: float | None = option(None, "A bound on the cell's values.", minimum=0)

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        peepholes = {f"w_{gate}_diag": Weights([self.width], "input") for gate in "ifo" if self.use_peepholes}
        own = {"kernel": Weights([(*inputs, self.width), self.gates], "input"), "bias": Weights([self.gates], "bias")}
        return {f"{self.prefix}/{name}": weights for name, weights in {**own, **peepholes}.items()}

    def matrices(self, run: Run) -> dict[str, Matrix]:
        weights, state = tf.split(run.param(f"{self.prefix}/kernel"), [-1, self.width])
        bias = self.with_forget_bias(run.param(f"{self.prefix}/bias"), self.forget_bias)
        return {"input": Matrix(weights, bias), "state": recurrent(Matrix(state))}

    @property
    def is_plain(self) -> bool:
        return type(self).step is StandardLstm.step and not (self.use_peepholes or self.cell_clip)

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        if not (self.use_peepholes or self.cell_clip):
            return super().step(projected, state, run)

        def gate(name: str, value: Tensor, c: Tensor) -> Tensor:
            return tf.sigmoid(value + c * run.param(f"{self.prefix}/w_{name}_diag") if self.use_peepholes else value)

        i, j, f, o = tf.split(projected + run.matrices["state"](state["h"]), 4, 1)
        c = gate("f", f, state["c"]) * state["c"] + gate("i", i, state["c"]) * tf.tanh(j)
        c = tf.clip_by_value(c, -self.cell_clip, self.cell_clip) if self.cell_clip else c
        h = gate("o", o, c) * tf.tanh(c)
        return h, {"c": c, "h": h}


@register_cell_class
class BasicLstm(StandardLstm):
    """Like `standardlstm`, under other parameter names."""

    unit_names = ("basiclstm",)
    prefix = "basic_lstm_cell"


@register_cell_class
class ZoneoutLstm(StandardLstm):
    """Like `standardlstm`, but each state value may stay as it was: at random in training, else by its expectation."""

    unit_names = ("zoneoutlstm",)

    zoneout_factor_cell: float = option(0.0, "The chance that a value of c stays.", minimum=0, maximum=1)
    zoneout_factor_output: float = option(0.0, "The chance that a value of h stays.", minimum=0, maximum=1)
    use_zoneout_output: bool = option(False, "Give h after zoneout, not before.", since={17: True})

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        output, new = super().step(projected, state, run)
        for name, chance in (("c", self.zoneout_factor_cell), ("h", self.zoneout_factor_output)):
            stays = tf.cast(run.uniform(tf.shape(output)) < chance, tf.float32) if run.training else chance
            new[name] += stays * (state[name] - new[name])
        return new["h"] if self.use_zoneout_output else output, new
