"""`Environment`: what all layers of one run of a network share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, cast

from rnnframe.core.state import StateStore
from rnnframe.kernels.embedding import SparseLookup
from rnnframe.kernels.matrix import Matrix
from rnnframe.kernels.policy import PLAIN_POLICY, DevicePolicy
from rnnframe.kernels.random_numbers import Counter
from rnnframe.kernels.scan import StepRows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Hypotheses, Rows


class SearchStep(Protocol):
    """One step of a beam search, whose hypotheses each `choice` extends and prunes."""

    rows: Hypotheses
    step: Tensor


class MovedOut(NamedTuple):
    """Where one step of a layer lies among all its steps, so that it can take its part of their dropout mask."""

    outer_counter: Counter
    first_row: Tensor


@dataclasses.dataclass(frozen=True)
class Environment:
    """What all layers of a run share. A loop gives its layers a copy with its own rows, step and state."""

    params: Mapping[str, Tensor]
    rows: Rows
    training: bool = False
    global_step: Tensor = 0
    random_seed: int = 0
    replica: Tensor = 0
    fixed_shapes: bool = False
    """Shapes may not depend on values, as under XLA."""
    real_count: Tensor = None
    """If sequences were appended to pad the batch to a size that XLA has compiled, the number of real ones."""
    optimize_loops: bool = True
    policy: DevicePolicy = PLAIN_POLICY
    sparse_lookups: Mapping[str, SparseLookup] = dataclasses.field(default_factory=dict)
    """By checkpoint name, how to look up the parameters whose gradients are treated lookup by lookup."""
    updates: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    matrices: Mapping[Hashable, Mapping[str, Matrix]] = dataclasses.field(default_factory=dict)
    """By layer, the matrices that a loop has prepared for its steps."""
    step: Tensor = 0
    """An int32 hash of the step indices of all enclosing loops, so that each step draws other random numbers."""
    search_step: Tensor = 0
    """Like `step`, without the loops over known lengths. Their rows tell the step, however those loops are run."""
    counter: Counter = dataclasses.field(default=cast(Counter, None))
    """Where dropout draws in this step. By default it follows from `global_step` and `replica`."""
    sequence_keys: Data | None = None
    """An integer for each sequence, from which the layers with `draws_by_position` draw."""
    moved_out: Mapping[Hashable, MovedOut] = dataclasses.field(default_factory=dict)
    """In the plain loop, the layers that the optimised one runs on all steps at once."""
    store: StateStore | None = None
    search: SearchStep | None = None
    detours: Mapping[Hashable, Callable] = dataclasses.field(default_factory=dict)
    """By layer, a function of the environment and the values, which the runner calls in place of that layer."""
    watch: Callable[[Any, Data], None] | None = None
    """A function that the runner calls with each layer and its value."""
    fed: Mapping[str, Tensor] = dataclasses.field(default_factory=dict)
    """By name, the numbers of the search options and the scorers' tables."""

    def __post_init__(self) -> None:
        if self.counter is None:
            object.__setattr__(self, "counter", Counter.of(self.global_step, self.replica))

    def replace(self, **changes: Any) -> Environment:
        return dataclasses.replace(self, **changes)

    @property
    def takes_fast_paths(self) -> bool:
        """Whether this loop may use hand-written gradients."""
        return self.optimize_loops and self.policy.fast_loops

    def bound(self, matrix: Matrix, embedding: str | None = None) -> Matrix:
        """`matrix` as this run uses it. `embedding` names the stored parameter whose rows it has, if it is one."""
        look_up = self.sparse_lookups.get(embedding) if embedding else None
        return dataclasses.replace(matrix.with_policy(self.policy), look_up=look_up)

    def is_real(self, rows: Rows) -> Tensor:
        """For each row, whether its sequence is a real one and not batch padding."""
        return rows.index_in(self.rows) < (self.rows.count if self.real_count is None else self.real_count)

    @staticmethod
    def sequence_of(rows: Rows) -> Tensor:
        """For each row, the number of its input in the batch."""
        batch = rows
        while batch.parent:
            batch = batch.parent
        return rows.index_in(batch)

    def in_step(self, index: Tensor, rows: Rows) -> Environment:
        step = _nested_step(self.step, index)
        search_step = self.search_step if isinstance(rows, StepRows) else _nested_step(self.search_step, index)
        return self.replace(rows=rows, step=step, search_step=search_step, counter=self.counter.at(step))


def _nested_step(outer: Tensor, index: Tensor) -> Tensor:
    return outer * 65599 + 1 + tf.cast(index, tf.int32)
