"""A recurrent unit as a layer: along its input's time axis or, in a loop, one step at a time."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, cast

from rnnframe.cells import CELLS, Cell
from rnnframe.cells.base import State
from rnnframe.cells.lstm import NativeLstm
from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Recurrent,
    Streaming,
    StreamState,
    looks_ahead,
)
from rnnframe.core.tf_proxy import drawing_from
from rnnframe.errors import ConfigError, unknown
from rnnframe.kernels.matrix import Matrix
from rnnframe.kernels.scan import StepInputs, scan
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axis
from rnnframe.tensor.data import Data, Rows
from rnnframe.tensor.dim import BATCH, SINGLE_STEP, Dim, distinct
from rnnframe.tensor.gathering import gathered
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.reshaping import reshaped

_FILLS = {"zeros": 0.0, "ones": 1.0}
_ONLY_FOR_LOOPS = "it concerns only a unit that is a net dict"


@register_layer_class
class RnnCell(Layer):
    """Runs a recurrent unit, such as an LSTM, along time. In a loop, on an input without time, it takes one step.

    Output: [B, T, n_out], or [B, n_out] for one step. The last state is in the sub-outputs "c" and "h".
    """

    layer_class = "rnn_cell"
    ignored_options = dict.fromkeys(("max_seq_len", "cheating", "optimize_move_layers_out", "unroll"), _ONLY_FOR_LOOPS)

    unit: str = option(help="The unit's name.")
    unit_opts: Mapping[str, Any] | None = option(None, "The unit's options.")
    direction: Literal[1, -1] | None = option(None, "-1 starts at each sequence's last frame.")
    axis: Axis | None = option(None, "The axis to run along, or `single_step_dim` for one step. Default: time.")
    initial_state: Any = option(None, 'A number, "zeros", "ones", "var" or a layer, or a dict of such for "c" and "h".')
    state: Any = option(None, "Layers as in `initial_state`, which take the place of the previous step's state.")
    input_projection: bool = option(True, "If False, the input is added to a native LSTM's gates as it is.")
    forward_weights_init: Any = option(
        None, "For the input's matrix. Default: `glorot_uniform`.", aliases=("weights_init",)
    )
    recurrent_weights_init: Any = option(None, "For the state's own matrix. Default: `glorot_uniform`.")
    bias_init: Any = option(None, "Default: zeros.")

    @functools.cached_property
    def cell_class(self) -> type[Cell]:
        return CELLS[self.unit if self.unit in CELLS else self.unit.lower().removesuffix("cell")]

    @property
    def folder(self) -> str:
        """What goes before the names of the unit's parameters."""
        return "rec/" if self.common.name_scope is None else ""

    def sub_output_names(self) -> Iterable[str]:
        return self.cell_class.state_names

    def state_of_output(self) -> str | None:
        return "h" if "h" in self.states else None

    def link(self) -> None:
        super().link()
        self.link_target()
        names, given = self.cell_class.state_names, self.initial_state if self.state is None else self.state
        if isinstance(given, list | tuple):
            if len(given) != len(names):
                raise ConfigError(f"expected an 'initial_state' for each of {', '.join(names)}, found {len(given)}")
            given = dict(zip(names, given, strict=True))
        self.starts = dict(given) if isinstance(given, Mapping) else dict.fromkeys(names, given)
        for name, start in self.starts.items():
            if name not in names:
                raise ConfigError(unknown("key of 'initial_state'", name, names))
            if isinstance(start, str) and start.startswith("keep_over_epoch"):
                raise ConfigError(f"'initial_state' {start!r} would make a result depend on the batch before")
            if isinstance(start, str) and start not in (*_FILLS, "var"):
                self.links[name] = self.scope.resolve(start)

    def guess(self) -> Guess | None:
        if self.axis == SINGLE_STEP and self.common.width:
            return Confidence.CERTAIN, Data.of([BATCH, self.out_features()])
        if self.axis is not None or not self.common.width:
            return None
        times = (source.output.time_dim for source in self.source_layers if source.is_planned)
        if time := next(filter(None, times), None):
            return Confidence.SOME_INPUTS, Data.of([time, BATCH, self.out_features()], time_dim=time)
        return Confidence.SOME_INPUTS, Data.of([BATCH, self.out_features()])

    def plan(self) -> Data:
        features = self.out_features()
        self.vector = Data.of([BATCH, features])
        self.cell = self.cell_class(self.vector.width, self.unit_opts, self.scope.behavior_version)
        self._declare_weights()
        source = self.input
        axis = "T" if self.axis is None else self.axis
        self.time = None if self.means_steps(axis) else self.dim(axis)
        self.further = [dim for dim in source.frame_dims if dim not in (self.time, source.batch_dim)]
        if source.batch_dim is None or not all(dim.is_static for dim in self.further):
            raise ConfigError(f"expected one vector or label for each step, or a fixed number of them, found {source}")
        self.carried = Data.of(distinct([BATCH, *self.further, features]))
        self.needs_single_steps = bool(self.further) and self.time is None
        for name in self.cell.state_names:
            self.declare_sub_output(name, self.carried)
            if name in self.links and self.template(name).shape not in (self.vector.shape, self.carried.shape):
                raise ConfigError(f"expected an 'initial_state' like {self.carried}, found {self.template(name)}")
            if self.time is None and self.in_loop and self.state is None:
                self.declare_state(name, self.carried)
        if self.time is None and self.direction == -1:
            raise ConfigError("a unit that takes one step in a loop cannot have 'direction' -1")
        if self.time is None:
            return self.carried
        return Data.of(distinct([self.time, source.batch_dim, *self.carried.dims[1:]]), time_dim=self.time)

    def _declare_weights(self) -> None:
        self.cell.projects_input = self.input_projection
        if not self.input_projection and not (
            isinstance(self.cell, NativeLstm) and self.input.width == 4 * self.cell.width
        ):
            raise ConfigError(f"without 'input_projection', expected a native LSTM and {4 * self.cell.width} features")
        roles = {"input": self.forward_weights_init, "state": self.recurrent_weights_init, "bias": self.bias_init}
        for name, (axes, init) in self.cell.weights(self.input_parts).items():
            if isinstance(init, str) and init in roles:
                init = roles[init] if roles[init] is not None else 0.0 if init == "bias" else "glorot_uniform"
            parts = tuple(axis if isinstance(axis, tuple) else (axis,) for axis in axes)
            reads_input = len(axes) == 2 and isinstance(axes[0], tuple) and sum(axes[0]) >= self.input.width
            rows = 0 if reads_input else None
            self.declare_param(self.folder + name, map(sum, parts), init, parts=parts, feature_axes=(rows, None))
        for name, start in self.starts.items():
            if start == "var":
                self.declare_param(self._start_param(name), [self.cell.width], 0.0)

    def _start_param(self, state: str) -> str:
        """RETURNN's name for a trained initial state. It differs if the unit cannot be moved out of its loop."""
        folder = "" if self.feeds_back and self.input.time_dim is None else self.folder
        return f"{folder}initial_{state if len(self.cell.state_names) > 1 else 'var'}"

    def multiply_adds(self, size: Any) -> Any:
        weights = sum(param.size for param in self.params.values() if len(param.shape) > 1)
        looked_up = self.input.width / (self.input.width + self.cell.width) if self.input.sparse else 0
        return size(BATCH) * (size(self.time) if self.time else 1) * round(weights * (1 - looked_up))

    # Running

    @property
    def embeddings(self) -> Mapping[str, str]:
        table = self.cell.input_table
        return {"input": self.folder + table} if table and self.input.sparse and self.input_projection else {}

    def matrices(self, run: Call) -> dict[str, Matrix]:
        matrices = self.cell.matrices(_CellRun(run))
        if self.time:  # The unit runs along its own axis, so one step of an enclosing loop uses a matrix many times.
            return {key: dataclasses.replace(matrix, once_per_step=False) for key, matrix in matrices.items()}
        return matrices | {"input": dataclasses.replace(matrices["input"], once_per_step=not self.input.sparse)}

    @property
    def start_inputs(self) -> list[Layer]:
        return [self.links[name] for name in self.states if name in self.links]

    def first_state(self, run: Call) -> None:
        for name, tensor in self._starts(run).items():
            run.create_state_var(name, tensor)

    def streaming(self, time: Dim) -> Streaming:
        if time != self.time:
            return FrameWise()
        if self.direction == -1:
            return looks_ahead("it runs backwards")
        return Recurrent(dict.fromkeys(self.cell.state_names, self.carried), self._call_piece, self._starts)

    def call(self, run: Call) -> Data | Tensor:
        if self.time:
            output, last = self._along_time(run, self._starts(run), list(self.sub_outputs))
            for name, tensor in last.items():
                run.emit(name, tensor)
            return run.result(output)
        before = {name: state.read() for name, state in run.state_vars.items()} if self.states else self._starts(run)
        projected = run.matrices["input"].apply(self._side_by_side(run.input))
        output, after = self.cell.step(projected, self._flat(before), _CellRun(run))
        output, after = self._apart(output), {name: self._apart(tensor) for name, tensor in after.items()}
        for name, tensor in after.items():
            if self.states:
                run.state_vars[name].set_final_value(tensor)
            run.emit(name, tensor)
        return output

    def call_sequence(self, run: Call) -> Tensor:
        first = {name: state.initial.placeholder for name, state in run.state_vars.items()}
        output, states = self._on_frames(run, run.frames, run.input, first, list(self.sub_outputs))
        for name in self.sub_outputs:
            run.emit(name, states[name])
        return output

    def _call_piece(self, run: Call, state: StreamState) -> tuple[Tensor, State]:
        return self._along_time(run, {name: value.placeholder for name, value in state.items()}, list(state))

    def _along_time(self, run: Call, first: State, wanted: Sequence[str]) -> tuple[Tensor, State]:
        """The output for all frames, and the `wanted` states after each sequence's last frame."""
        source, time, first = self._side_by_side(run.input), self.time, self._flat(first)
        rows = Rows(source.size(source.dims[0])) if self.further else run.rows
        assert time is not None
        fixed_shapes = run.environment.fixed_shapes
        frames = PackedSequences(rows, source.lengths_of(time), source.size(time), fixed_shapes, self.direction == -1)
        output, states = self._on_frames(
            run, frames, frames.pack(source.replace(rows=rows) if self.further else source, time), first, wanted
        )
        last = {name: self._apart(frames.last(states[name], first[name])) for name in wanted}
        output, count = self._apart(frames.to_grid(output)), len(self.further)
        return tf.transpose(output, [0, count + 1, *range(1, count + 1), count + 2]) if count else output, last

    def _side_by_side(self, value: Data) -> Data:
        """The input with the further axes in its batch axis, as the unit runs along each of them on its own."""
        if not self.further:
            return value
        value, count = value.with_first(*self.further), math.prod(dim.dimension or 0 for dim in self.further)
        lengths = {dim: tf.repeat(length, count) for dim, length in value.lengths.items()}
        tensor = reshaped(value.placeholder, 0, 1 + len(self.further), [value.size(value.dims[0]) * count])
        return value.without(*self.further, placeholder=tensor, lengths=lengths)

    def _flat(self, state: State) -> State:
        return {name: tf.reshape(x, [-1, self.cell.width]) for name, x in state.items()} if self.further else state

    def _apart(self, tensor: Tensor) -> Tensor:
        return reshaped(tensor, 0, 1, [-1, *(dim.size for dim in self.further)]) if self.further else tensor

    def _on_frames(
        self, run: Call, frames: PackedSequences, source: Data, first: State, wanted: Sequence[str]
    ) -> tuple[Tensor, State]:
        """The output and the `wanted` states in every step."""
        policy = run.environment.policy
        if run.environment.takes_fast_paths and policy.fuses_lstm:
            fused = self.cell.fused(frames, source, first, _CellRun(run))
            if fused is not None:
                return fused[0], {name: fused[1][name] for name in wanted}
        projected = run.matrices["input"].apply(source)
        if run.environment.takes_fast_paths and set(wanted) <= {"h"}:
            output = self.cell.whole_sequence(frames, projected, first, _CellRun(run))
            if output is not None:
                return output, {"h": output}

        def step(given: StepInputs) -> tuple[list[Data], list[Data]]:
            state = {name: value.placeholder for name, value in zip(first, given.state, strict=True)}
            environment = run.environment.in_step(given.step, given.rows).replace(matrices={self: given.matrices})
            step_run = Call(self, environment, given.rows, [], run.links)
            with drawing_from(step_run.seed):
                output, after = self.cell.step(given.inputs[0].placeholder, state, _CellRun(step_run))
            return vectors(after[name] for name in first), vectors([output, *(after[name] for name in wanted)])

        def vectors(tensors: Iterable[Tensor]) -> list[Data]:
            return [Data.of([BATCH, self.new_dim(x.shape[-1])], placeholder=x) for x in tensors]

        inner = {key: dataclasses.replace(x, once_per_step=True) for key, x in run.matrices.items() if key != "input"}
        outputs = [self.vector] * (1 + len(wanted))
        hoists = run.training and run.environment.takes_fast_paths
        state, inputs = vectors(first.values()), vectors([projected])
        output, *states = scan(frames, step, state, inputs, outputs, matrices=inner, hoists=hoists, policy=policy)
        return output.placeholder, {name: state.placeholder for name, state in zip(wanted, states, strict=True)}

    def _starts(self, run: Call) -> State:
        return {
            name: tf.broadcast_to(self._start(run, name), [run.rows.count, *self.carried.shape])
            for name in self.cell.state_names
        }

    def _start(self, run: Call, name: str) -> Tensor:
        start = self.starts.get(name)
        if name in self.links:
            start = run[name]
            lacks_further = start.batch_dim and len(start.dims) < len(self.carried.dims)
            return start.placeholder[(slice(None), *[None] * len(self.further))] if lacks_further else start.placeholder
        if start == "var":
            return run.param(self._start_param(name))
        return tf.constant(_FILLS[start] if isinstance(start, str) else 0.0 if start is None else start, tf.float32)


class _CellRun:
    """A view of a `Call` for the cell, whose parameter names lack the prefix "rec/"."""

    def __init__(self, run: Call) -> None:
        self._run = run
        self.training, self.uniform, self.dropout = run.training, run.uniform, run.dropout

    @property
    def matrices(self) -> Mapping[str, Matrix]:
        return self._run.matrices

    def param(self, name: str) -> Tensor:
        return self._run.param(cast(RnnCell, self._run.layer).folder + name)


class RecWithCell(RnnCell):
    """Handles the class `rec` when its unit is a name, such as "lstm", and not a net dict."""

    layer_class = "rec"
    is_recurrent = True
    ignored_options = {**RnnCell.ignored_options, "back_prop": _ONLY_FOR_LOOPS, "include_eos": _ONLY_FOR_LOOPS}

    @functools.cached_property
    def cell_class(self) -> type[Cell]:
        return NativeLstm if self.unit.lower() == "lstmblock" else super().cell_class


@register_layer_class
class GetLastHiddenState(Layer):
    """The state of recurrent layers after each sequence's last frame or, in a loop, after this step.

    Output: [B, n_out].
    """

    layer_class = "get_last_hidden_state"

    key: Literal["*", "c", "h"] | None = option("*", 'Which state; "*" concatenates c and h.')
    combine: Literal["concat", "add"] = option("concat", "How the states of several sources are joined.")

    def guess(self) -> Guess | None:
        return (Confidence.CERTAIN, Data.of([BATCH, self.out_features()])) if self.common.width else None

    def link(self) -> None:
        self.states_of = []
        for name in self.source_names():
            source = self.scope.resolve(name)
            found = [
                state for key in ("c", "h") if self.key in (None, "*", key) and (state := source.find_sub_output(key))
            ]
            if not found:
                raise ConfigError(f"expected sources with a recurrent unit's state {self.key!r}, but {name!r} has none")
            self.states_of.append(len(found))
            self.source_layers += found

    def plan(self) -> Data:
        widths, sources = [], iter(self.sources)
        for count in self.states_of:
            widths.append(sum(next(sources).width for _ in range(count)))
        if self.combine == "add" and len(set(widths)) > 1:
            raise ConfigError(f"expected states of one size to add, found {widths}")
        features = self.new_dim(widths[0] if self.combine == "add" else sum(widths))
        return self.input.without(*self.input.dynamic_dims[:1]).with_features(features)

    def call(self, run: Call) -> Tensor:
        states = run.input
        for steps in states.dynamic_dims[:1]:  # A unit in a loop is read from outside, where it has all steps.
            states = gathered(
                states, steps, Data.of(states.dims[:1], "int32", placeholder=states.lengths_of(steps) - 1)
            )
        joined = states.placeholder
        return tf.add_n(tf.split(joined, len(self.states_of), -1)) if self.combine == "add" else joined
