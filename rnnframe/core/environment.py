"""`Environment`: what all layers of one run of a network share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol

from rnnframe.core.state import StateStore
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Hypotheses, Rows


class SearchStep(Protocol):
    """One step of a beam search, whose hypotheses each `choice` extends and prunes."""

    rows: Hypotheses
    step: Tensor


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
    """If the batch was filled up to a size that is compiled, the number of sequences before the filler."""
    optimize_loops: bool = True
    matrix_dtype: str = "float32"
    updates: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    matrices: Mapping[Hashable, Mapping[str, Matrix]] = dataclasses.field(default_factory=dict)
    """By layer, the matrices that a loop has prepared for its steps."""
    step: Tensor = 0
    """Tells the steps of a loop, and of loops within it, apart for random numbers."""
    store: StateStore | None = None
    search: SearchStep | None = None
    detours: Mapping[Hashable, Callable] = dataclasses.field(default_factory=dict)
    """Functions of the environment and the values that compute a layer in place of the runner."""
    watch: Callable[[Any, Data], None] | None = None
    """A function that is shown each layer with its value."""

    def replace(self, **changes: Any) -> Environment:
        return dataclasses.replace(self, **changes)

    @property
    def takes_fast_paths(self) -> bool:
        """Whether loops may use hand-written gradients. XLA and eager runs take the plain loop."""
        return self.optimize_loops and not self.fixed_shapes and not tf.executing_eagerly()

    @property
    def halves_products(self) -> bool:
        """Training's forward pass is one chain, which would leave a core idle if each operation has one thread."""
        return self.training and self.takes_fast_paths and tf.config.threading.get_intra_op_parallelism_threads() == 1

    @property
    def keeps_lookups(self) -> bool:
        """Outside loops, an embedding's gradient stays a row for each label read, which the updater clips."""
        return isinstance(self.step, int)

    def for_products(self, matrices: Mapping[str, Matrix]) -> Mapping[str, Matrix]:
        """A layer's matrices, in the precision that the settings ask of products."""
        cast = {key: matrix.cast(self.matrix_dtype) for key, matrix in matrices.items()}
        return {key: matrix.halved() for key, matrix in cast.items()} if self.halves_products else cast

    def is_real(self, rows: Rows) -> Tensor:
        """For each row, whether its sequence is no filler."""
        sequence = tf.range(rows.count) if rows is self.rows else rows.index_in(self.rows)
        return sequence < (self.rows.count if self.real_count is None else self.real_count)

    def in_step(self, index: Tensor, rows: Rows) -> Environment:
        step = (tf.cast(self.step, tf.int64) * 65599 + tf.cast(index, tf.int64) + 1) % 2**32
        return self.replace(rows=rows, step=step)
