"""`LoopStates`: the `StateVar`s of a loop's latest trace, under the names that its layers use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.core.state import StateStore, StateVar
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor
from rnnframe.tensor.data import Data


class LoopStates:
    """A layer may name its state as "LAYER/NAME" or by the declared name alone."""

    def __init__(self) -> None:
        self._store: StateStore | None = None
        self._creator: Layer | None = None
        self._short_names: dict[str, str] = {}

    def begin(self, store: StateStore) -> StateStore:
        """Forget the states of the trace before."""
        self._store, self._short_names = store, {}
        return store

    @contextmanager
    def creating_for(self, layer: Layer) -> Iterator[None]:
        """States that are created inside belong to this layer."""
        self._creator = layer
        try:
            yield
        finally:
            self._creator = None

    @property
    def by_name(self) -> dict[str, StateVar]:
        own = self._store.state_vars if self._store else {}
        return own | {name: own[full_name] for name, full_name in self._short_names.items()}

    def create(self, name: str, initial_value: Any, data_shape: Data | None) -> Tensor:
        layer, store = self._creator, self._store
        if layer is None or store is None:
            raise ConfigError(f"the state {name!r} can only be created while the network runs, in `first_state`")
        if name in self._short_names:
            raise ConfigError(f"the state {name!r} is created twice")
        short_name = name.removeprefix(f"{layer.path}/")
        declared, full_name = layer.declared_state(short_name), f"{layer.path}/{short_name}"
        # Under a mask each row skips steps of its own, so even a scalar needs an entry for each row.
        is_masked = layer.scope.gate is not None
        value = store.create_state_var(full_name, initial_value, data_shape or (declared if is_masked else None))
        store.state_vars[full_name].gated = is_masked
        if name != full_name:
            self._short_names[name] = full_name
        return value
