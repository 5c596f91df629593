"""`Stream`: a causal network that takes its input in pieces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.deploy.causality import Causality
from rnnframe.deploy.flat import Layout, State, Tensors, count_rows, flat_results, result_names
from rnnframe.deploy.runtime import Runtime
from rnnframe.deploy.streaming_state import HeldInput, stretch, time_of
from rnnframe.deploy.trial import try_in_pieces
from rnnframe.engine.devices.tracing import to_numpy
from rnnframe.errors import DataError
from rnnframe.network import Result
from rnnframe.network.results import result_of
from rnnframe.network.runner import run_layers
from rnnframe.network.templates import blame_layer
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH

LAST = "piece:last"


class StreamFunctions:
    """`stream_start` and `stream`, as functions of named tensors."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._causality = runtime, Causality(runtime.plan)
        for layer in self._causality.on_trial:
            try_in_pieces(layer, runtime.environment())
        self._states = self._causality.states
        self.chunks = self._causality.chunks
        streamed = [layer for layer in runtime.plan.input_layers.values() if layer.output.dynamic_dims]
        self._held = [HeldInput(layer, self.chunks) for layer in streamed] if self.chunks else []
        self._all_states = [*self._held, *self._states.values()]
        self.state = Layout({name: x for each in self._all_states for name, x in each.templates.items()})
        ending = Layout({LAST: Data.of([BATCH], "bool")} if self.chunks else {})
        self.functions = {
            "stream_start": runtime.function(self._start, runtime.inputs),
            "stream": runtime.function(self._push, runtime.inputs, ending, self.state),
        }

    def _start(self, tensors: Tensors) -> Tensors:
        environment, values = self._runtime.run(self._causality.timeless, tensors)
        states = (each.first_state(environment, values) for each in self._all_states)
        return self.state.flat({name: value for state in states for name, value in state.items()})

    def _push(self, tensors: Tensors) -> Tensors:
        plan = self._runtime.plan
        environment, values = self._runtime.run((), tensors)
        values |= {x: stretch(value, 0, value.lengths[time_of(value)]) for x, value in values.items() if value.lengths}
        state = self.state.values(tensors, environment.rows)
        for held in self._held:
            values[held.layer], after = held.released(values[held.layer], tensors[LAST], state)
            state |= after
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

    def push(
        self, piece: Mapping[str, Any], state: Mapping[str, Any] | None = None, last: Any = False
    ) -> tuple[dict[str, Result], State]:
        """The frames that this piece adds to each output, and the state for the next piece.

        A piece is a batch with each sequence's next frames, which may be none. Without `state` the sequences begin.
        `last`, for all sequences or for each, says that the input ends here, so that an incomplete chunk is computed.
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
        if np.shape(last) not in ((), (sequences,)):
            raise DataError(f"expected one flag as 'last', or one for each of the {sequences} sequences, found {last}")
        arrays = to_numpy(functions["stream"]({**tensors, LAST: np.full(sequences, last, bool), **state}))
        results = {name: Result(*map(arrays.get, result_names(name))) for name in self._runtime.plan.outputs}
        return results, {name: arrays[name] for name in layout.specs}
