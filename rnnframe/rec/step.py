"""One pure step over a flat list of `StateVar`s. Training, search and a caller's own loop all drive this."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.state import StateStore, StateVar
from rnnframe.network.runner import Values, run_layers
from rnnframe.rec.nodes import Previous
from rnnframe.tensor.data import Data


class Step:
    """Some layers of a loop, whose states `store` holds."""

    def __init__(self, layers: Sequence[Layer], store: StateStore) -> None:
        self.store = store
        self.delays = [layer for layer in layers if isinstance(layer, Previous)]
        self.layers = [layer for layer in layers if not isinstance(layer, Previous)]
        self.state_vars: list[StateVar] = [store.state_vars[f"{x.path}/{name}"] for x in layers for name in x.states]

    @property
    def first_state(self) -> list[Data]:
        return [state.initial for state in self.state_vars]

    def __call__(self, environment: Environment, values: Values, state: Sequence[Data]) -> list[Data]:
        """Add the layers' values to `values`, and give the next state."""
        for state_var, value in zip(self.state_vars, state, strict=True):
            state_var.begin_step(value)
        values.update({delay: delay.begin_step(self.store) for delay in self.delays})
        run_layers(self.layers, environment, values)
        for delay in self.delays:
            delay.end_step(self.store, values)
        return [state_var.end_step() for state_var in self.state_vars]
