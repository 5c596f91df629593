"""`Cell`: a recurrent unit, as a first state and a step."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor
from rnnframe.options import Configurable
from rnnframe.registry import Registry
from rnnframe.tensor.data import Data
from rnnframe.tensor.packed_sequences import PackedSequences

State = dict[str, Tensor]


class Weights(NamedTuple):
    """A parameter. Each axis is a size, or the sizes of its blocks. `init` may be "input", "state" or "bias", for the
    layer's option of that role."""

    axes: Sequence[int | tuple[int, ...]]
    init: Any


class Run(Protocol):
    """What a cell can ask of the layer that runs it."""

    training: bool

    @property
    def matrices(self) -> Mapping[str, Matrix]: ...

    def param(self, name: str) -> Tensor: ...

    def uniform(self, shape: Sequence[Tensor]) -> Tensor: ...

    def dropout(self, tensor: Tensor, rate: float | None) -> Tensor: ...


class Cell(Configurable):
    """A subclass declares its `unit_opts` as options, and implements `weights`, `matrices` and `step`."""

    option_noun = "key of 'unit_opts'"
    unit_names: ClassVar[tuple[str, ...]] = ()
    state_names: ClassVar[tuple[str, ...]] = ("h",)
    """Each state has `width` features."""
    projects_input = True
    """False if the layer says that its input has been multiplied already."""
    input_table: ClassVar[str | None] = None
    """The parameter, if there is one, that holds just the rows of the matrix "input". For labels it is an embedding."""

    def __init__(self, width: int, given: Mapping[str, Any] | None = None, behavior_version: int = 0) -> None:
        super().__init__(given, behavior_version)
        self.width = width

    def weights(self, inputs: tuple[int, ...]) -> dict[str, Weights]:
        """The parameters, by their names under "<layer>/rec/". `inputs` are the widths of the sources."""
        raise NotImplementedError

    def matrices(self, run: Run) -> dict[str, Matrix]:
        """Build `run.matrices`. The layer applies the one named "input" itself, to all steps at once if it can."""
        raise NotImplementedError

    def step(self, projected: Tensor, state: State, run: Run) -> tuple[Tensor, State]:
        """The output and the next state, from the input times its matrix."""
        raise NotImplementedError

    def whole_sequence(self, frames: PackedSequences, projected: Tensor, first: State, run: Run) -> Tensor | None:
        """The output in all frames, if there is a faster way to it than `step`."""
        return None

    def fused(self, frames: PackedSequences, source: Data, first: State, run: Run) -> tuple[Tensor, State] | None:
        """The output and the states in all frames of `source`, if one kernel computes them, its projection included."""
        return None


def recurrent(matrix: Matrix) -> Matrix:
    """Mark a matrix that each step uses exactly once."""
    return dataclasses.replace(matrix, once_per_step=True)


REFUSED_UNITS = dict.fromkeys(("NativeLstmLowMem", "NativeLstm2StoreStates"), "use 'nativelstm2'")

CellClass = TypeVar("CellClass", bound=type[Cell])

CELLS: Registry[type[Cell]] = Registry("unit", REFUSED_UNITS, per_config=True)


def register_cell_class(cell_class: CellClass) -> CellClass:
    """Let `rec` and `rnn_cell` layers use this class under its `unit_names`. Works as a decorator."""
    CELLS.add_class(cell_class, "unit_names")
    return cell_class
