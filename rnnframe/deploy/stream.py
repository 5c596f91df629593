"""`Stream`: a causal network that takes its input in pieces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.deploy.causality import Causality
from rnnframe.deploy.flat import Layout, State, Tensors, count_rows, flat_results, result_names
from rnnframe.deploy.runtime import Runtime
from rnnframe.deploy.streaming_state import stretch, time_of
from rnnframe.deploy.trial import try_in_pieces
from rnnframe.engine.devices.tracing import to_numpy
from rnnframe.errors import DataError
from rnnframe.network import Result
from rnnframe.network.results import result_of
from rnnframe.network.runner import run_layers
from rnnframe.network.templates import blame_layer


class StreamFunctions:
    """`stream_start` and `stream`, as functions of named tensors."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._causality = runtime, Causality(runtime.plan)
        for layer in self._causality.on_trial:
            try_in_pieces(layer, runtime.environment())
        self._states = self._causality.states
        self.state = Layout({name: x for each in self._states.values() for name, x in each.templates.items()})
        self.functions = {
            "stream_start": runtime.function(self._start, runtime.inputs),
            "stream": runtime.function(self._push, runtime.inputs, self.state),
        }

    def _start(self, tensors: Tensors) -> Tensors:
        environment, values = self._runtime.run(self._causality.timeless, tensors)
        states = (each.first_state(environment, values) for each in self._states.values())
        return self.state.flat({name: value for state in states for name, value in state.items()})

    def _push(self, tensors: Tensors) -> Tensors:
        plan = self._runtime.plan
        environment, values = self._runtime.run((), tensors)
        values |= {x: stretch(value, 0, value.lengths[time_of(value)]) for x, value in values.items() if value.lengths}
        state = self.state.values(tensors, environment.rows)
        for layer in plan.order:
            if layer in self._states:
                with blame_layer(layer):
                    results, after = self._states[layer](environment, values, state)
                values |= results
                state |= after
            else:
                run_layers([layer], environment, values)
        outputs = {name: result_of(values[layer]) for name, layer in plan.output_layers.items()}
        return flat_results(outputs) | self.state.flat(state)


class Stream:
    """Runs a network on one piece of input at a time, and keeps nothing between calls.

    A state is a dict of NumPy arrays, with one row for each sequence.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._pieces = runtime, StreamFunctions(runtime)

    def push(self, piece: Mapping[str, Any], state: Mapping[str, Any] | None = None) -> tuple[dict[str, Result], State]:
        """The frames that this piece adds to each output, and the state for the next piece.

        A piece is a batch with each sequence's next frames, which may be none. Without `state` the sequences begin.
        """
        functions, layout = self._pieces.functions, self._pieces.state
        tensors = self._runtime.fed(piece)
        sequences = next(len(tensors[key]) for key, x in self._runtime.inputs.templates.items() if x.batch_dim)
        if state is None:
            state = functions["stream_start"](tensors) if layout.specs else {}
        elif layout.specs:
            state = layout.checked(state)
            if (count := count_rows(state)) != sequences:
                raise DataError(f"the state is that of {count} sequences, but the piece has {sequences}")
        arrays = to_numpy(functions["stream"]({**tensors, **state}))
        results = {name: Result(*map(arrays.get, result_names(name))) for name in self._runtime.plan.outputs}
        return results, {name: arrays[name] for name in layout.specs}
