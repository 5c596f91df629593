"""What a search carries from step to step: its layers' states, and the large values that should not move with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.shared_cache import Pools, SharedCache
from rnnframe.lazy import Tensor, tf
from rnnframe.network.runner import Values
from rnnframe.rec.step import Step
from rnnframe.tensor.data import Data, take
from rnnframe.tensor.rows import Rows, flatten, shape_invariants, unflatten


class CarriedTensors(NamedTuple):
    of_rows: list
    """What follows the hypotheses."""
    pools: list[Pools]
    attended: list
    """What the steps attend to, such as the encoder's keys, for the sequences that are still running."""


class Carried:
    def __init__(self, body: Sequence[Layer], environment: Environment, values: Values, drops_sequences: bool) -> None:
        assert environment.store is not None
        store, sequences = environment.store, environment.rows
        is_optimized = environment.optimize_loops and environment.policy.shares_caches
        is_optimized = is_optimized and all(layer.chooses_labels for layer in body if layer.selects_rows)
        needs_all = any(x.reads_beam or x.reads_across_batch or x.draws_by_position for x in body)
        self.may_skip_rows = is_optimized and drops_sequences and not needs_all
        """Whether a step may run on only some places of the beam."""
        for layer in body if is_optimized else ():
            if layer.cache_states and layer.keeps("cache_states") and not (layer.scope.gate or layer.common.state):
                states = [store.state_vars[f"{layer.path}/{name}"] for name in layer.cache_states]
                cache = SharedCache([state.initial for state in states], sequences, prunes=drops_sequences)
                store.shared_caches[layer.path] = cache
                for state in states:
                    state.initial = state.initial.replace(placeholder=state.initial.placeholder[:, :, :0], lengths={})
        self._caches = list(store.shared_caches.values())
        self._step = Step(body, store)
        self._first = [*self._step.first_state, *self._marks()]
        laid_out = _attended(body, values) if is_optimized else {}
        self._values = values | laid_out
        self._attended = {x: sequences.lift(value) for x, value in laid_out.items() if drops_sequences}

    @property
    def shapes(self) -> CarriedTensors:
        pools = [cache.shapes for cache in self._caches]
        return CarriedTensors(shape_invariants(self._first), pools, shape_invariants([*self._attended.values()]))

    def first(self, rows: Rows, running: Rows) -> CarriedTensors:
        attended = flatten([running.lift(value) for value in self._attended.values()])
        return CarriedTensors(flatten([*map(rows.lift, self._first)]), [x.pools for x in self._caches], attended)

    def outer_values(self, now: CarriedTensors, running: Rows) -> Values:
        """The values from outside the loop, as a step reads them."""
        attended = unflatten([*self._attended.values()], now.attended, running)
        return self._values | dict(zip(self._attended, attended, strict=True))

    def step(self, now: CarriedTensors, environment: Environment, values: Values) -> list[Data]:
        """Add the layers' values to `values`, and give the next state."""
        state, own = unflatten(self._first, now.of_rows, environment.rows), len(self._step.state_vars)
        marks = iter(state[own:])
        for cache, pools in zip(self._caches, now.pools, strict=True):
            cache.pools, cache.marks = pools, [next(marks) for _ in cache.marks]
        return [*self._step(environment, values, state[:own]), *self._marks()]

    def _marks(self) -> list[Data]:
        return [mark for cache in self._caches for mark in cache.marks]

    def after(self, now: CarriedTensors, state: Sequence[Data], rows: Rows, kept: Tensor = None) -> CarriedTensors:
        """For the next step, which runs on `rows`. `kept` are the sequences that go on, among those of this step."""
        attended = now.attended
        if attended:
            have_left = tf.size(kept) < tf.shape(attended[0][0])[0]
            attended = tf.cond(
                have_left, lambda: tf.nest.map_structure(lambda x: take(x, kept), now.attended), lambda: now.attended
            )
        return CarriedTensors(flatten([*map(rows.lift, state)]), [cache.pools for cache in self._caches], attended)


def _attended(body: Sequence[Layer], values: Values) -> Values:
    """The outer sequences that layers broadcast over the beam, with their axes in the order that the readers want."""
    found: Values = {}
    for source, value in values.items():
        readers = [layer for layer in body if source in layer.inputs]
        if value.rows and value.dynamic_dims and any(x.broadcasts and x.keeps("broadcasts") for x in readers):
            orders = {x.fastest_order(source) if x.keeps("fastest_order") else None for x in readers}
            order = orders.pop() if len(orders) == 1 else None
            found[source] = value.transposed(order) if order and set(order) == set(value.dims) else value
    return found
