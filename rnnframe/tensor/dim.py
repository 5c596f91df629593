"""`Dim`: the identity and the size of one axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from rnnframe.tensor.size import Size, Symbol

Kind = Literal["batch", "spatial", "feature"]


@dataclass(frozen=True)
class Dim:
    """One axis of a tensor. Sequence lengths are not stored here, but in the `Data` of each run.

    Two dynamic dims are equal if they derive from the same input in the same way, and two static dims if the same layer
    made them. `matching.py` decides when unequal dims may still be treated as one axis.
    """

    kind: Kind
    size: int | Size
    name: str = field(default="", compare=False)
    origin: Hashable = None
    named: bool = False
    """Whether the user created this dim. Two different dims that the user created are never treated as one axis."""
    twin: int = 0
    """Numbers the repetitions of a dim within one tensor, such as the two time axes of self-attention weights."""

    @classmethod
    def spatial(cls, name: str, size: int | None = None) -> Dim:
        """Create a user-defined spatial dim. Without a size it is dynamic."""
        if size is None:
            return cls("spatial", Size(Symbol(name)), name, named=True)
        return cls("spatial", size, name, Symbol(name), named=True)

    @classmethod
    def feature(cls, name: str, size: int) -> Dim:
        """Create a user-defined feature dim."""
        return cls("feature", size, name, Symbol(name), named=True)

    @classmethod
    def static(cls, size: int, origin: str, kind: Kind = "feature") -> Dim:
        """A static dim made by the layer `origin`. Planning that layer again gives an equal dim."""
        return cls(kind, int(size), origin, origin)

    @classmethod
    def dynamic(cls, name: str, symbol: str) -> Dim:
        """A new dim whose lengths only a run knows. `symbol` is how shapes show it."""
        return cls("spatial", Size(Symbol(symbol)), name)

    @property
    def dimension(self) -> int | None:
        """The size if it is fixed."""
        return self.size if isinstance(self.size, int) else None

    @property
    def is_batch(self) -> bool:
        return self.kind == "batch"

    @property
    def is_static(self) -> bool:
        return isinstance(self.size, int) and not self.is_batch

    @property
    def is_dynamic(self) -> bool:
        """Whether sequences have lengths along this dim."""
        return isinstance(self.size, Size) and not self.is_batch

    @property
    def original(self) -> Dim:
        return dataclasses.replace(self, twin=0) if self.twin else self

    def resized(self, size: int | Size, origin: str) -> Dim:
        """The dim that results when the layer `origin` changes this dim's size to `size`."""
        if size == self.size:
            return self
        if isinstance(size, int):
            return Dim.static(max(size, 0), origin, self.kind)
        return Dim("spatial" if self.kind == "feature" else self.kind, size, f"{origin}:{self.name}", named=self.named)

    def __deepcopy__(self, memo: object) -> Dim:
        return self

    def __str__(self) -> str:
        return f"{self.name}={self.size}" if self.named and self.is_static else str(self.size)

    def __repr__(self) -> str:
        return f"Dim({self.name!r}, {self.size})"


def distinct(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    """`dims`, with each repeated dim given a higher `twin` number, so that no two of them are equal."""
    result: list[Dim] = []
    for dim in dims:
        while dim in result:
            dim = dataclasses.replace(dim, twin=dim.twin + 1)
        result.append(dim)
    return tuple(result)


BATCH = Dim("batch", Size(Symbol("B")), "batch")

INNER_BATCH = Dim("batch", Size(Symbol("K")), "inner batch")
"""The axis of a sequence's hypotheses or loop steps. It follows `BATCH` in the inputs of a layer that broadcasts."""
