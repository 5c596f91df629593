"""`Dim`: the identity and the size of one axis."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from rnnframe.errors import ConfigError
from rnnframe.tensor import formula
from rnnframe.tensor.formula import Formula, Side
from rnnframe.tensor.size import Size, Symbol, ceil_div

Kind = Literal["batch", "spatial", "feature"]


@dataclass(frozen=True)
class Dim:
    """One axis of a tensor. Sequence lengths are not stored here, but in the `Data` of each run.

    Two dynamic dims are equal if they derive from the same input in the same way, and two static dims if the same layer
    made them. `matching.py` decides when unequal dims may still be treated as one axis.

    Dims can be added, multiplied and divided, also with integers. The same expression written twice is one axis.
    """

    kind: Kind
    size: int | Size
    name: str = field(default="", compare=False)
    origin: Hashable = None
    named: bool = False
    """Whether the user created this dim. Two different dims that the user created are never treated as one axis."""
    twin: int = 0
    """Numbers the repetitions of a dim within one tensor, such as the two time axes of self-attention weights."""
    priority: int = field(default=0, compare=False)
    """Where a tensor has a dim twice, as a square matrix does, naming it selects the one with the higher priority."""
    vocab: Any = field(default=None, compare=False)
    """The vocabulary of labels that have this dim as their classes."""
    computed: Size | None = field(default=None, compare=False)
    """If a config gave this name to a varying axis that a layer produces, the size that the layer computed."""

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

    def among(self, dims: Iterable[Dim]) -> Dim | None:
        """The one of `dims` that a config means by this dim.

        Layers do not record how they made a fixed axis. So if none is equal, it means the only one of its size that
        has no name or, if it is the result of arithmetic, the only one of its size.
        """
        dims = list(dims)
        same = [dim for dim in dims if dim.original == self.original or dim.origin == self.size]
        if self.is_batch:
            same = [dim for dim in dims if dim.is_batch]
        if same:
            return max(same, key=lambda dim: (dim.priority, dim == self))
        made = [dim for dim in dims if self.size in (dim.size, dim.computed)]
        made = [dim for dim in made if self.is_dynamic or not (self.is_declared and dim.named)]
        return made[0] if len(made) == 1 else None

    # What configs do with dims

    @property
    def description(self) -> str:
        return self.name

    def is_batch_dim(self) -> bool:
        return self.is_batch

    def is_spatial_dim(self) -> bool:
        return self.kind == "spatial"

    def is_feature_dim(self) -> bool:
        return self.kind == "feature"

    def get_dim_value(self) -> int:
        if not isinstance(self.size, int):
            raise ConfigError(f"the size of {self!r} varies; take it from the shape of a tensor that has this axis")
        return self.size

    def copy(self, same_as_self: bool = True, description: str | None = None, match_priority: int | None = None) -> Dim:
        """An equal dim or, without `same_as_self`, another axis of this size."""
        name = self.name if description is None else description
        dim = dataclasses.replace(self, name=name, priority=self.priority if match_priority is None else match_priority)
        if same_as_self:
            return dim
        other = Dim.spatial(name, self.dimension)
        return dataclasses.replace(dim, size=other.size, origin=other.origin, named=True)

    def declare_same_as(self, other: Dim) -> None:
        """Make the two one axis. Arithmetic that was done with them before is not affected."""
        if None not in (self.dimension, other.dimension) and self.dimension != other.dimension:
            raise ConfigError(f"{self!r} and {other!r} differ in size, so they cannot be one axis")
        changed, kept = sorted((self, other), key=lambda dim: (dim.is_batch, dim.is_static, not dim.is_declared))
        followers = [changed, *vars(changed).pop("_followers", [])]
        for dim in followers:
            vars(dim).update(kind=kept.kind, size=kept.size, origin=kept.origin, named=kept.named)
        if not kept.is_batch:
            vars(kept).setdefault("_followers", []).extend(followers)

    @property
    def is_declared(self) -> bool:
        """Whether it is a dim in its own right, and not the result of arithmetic."""
        if isinstance(self.size, int):
            return not isinstance(self.origin, Formula)
        return isinstance(self.size.base, Symbol) and self.size == Size(self.size.base)

    def __add__(self, other: Dim | int) -> Dim:
        return _result("+", self, other, _size(self) + _size(other), formula.added(_formula(self), _formula(other)))

    def __radd__(self, other: int) -> Dim:
        return _result("+", other, self, _size(other) + _size(self), formula.added(_formula(other), _formula(self)))

    def __mul__(self, other: Dim | int) -> Dim:
        product = formula.multiplied(_formula(self), _formula(other))
        return _result("*", self, other, _size(self) * _size(other), product)

    def __rmul__(self, other: int) -> Dim:
        product = formula.multiplied(_formula(other), _formula(self))
        return _result("*", other, self, _size(other) * _size(self), product)

    def sub_right(self, other: Dim | int) -> Dim:
        return self._less(other, formula.added(_formula(self), formula.negated(_formula(other))))

    def sub_left(self, other: Dim | int) -> Dim:
        return self._less(other, formula.added(formula.negated(_formula(other)), _formula(self)))

    def _less(self, other: Dim | int, rest: Hashable) -> Dim:
        removed = _size(other)
        size = removed * -1 + self.size if self.is_static else _size(self) - removed
        return _result("-", self, other, size, rest)

    def div_right(self, other: Dim | int) -> Dim:
        return self._quotient(other, "right")

    def div_left(self, other: Dim | int) -> Dim:
        return self._quotient(other, "left")

    def ceildiv_right(self, other: Dim | int) -> Dim:
        return self._quotient(other, "right", rounds_up=True)

    def ceildiv_left(self, other: Dim | int) -> Dim:
        return self._quotient(other, "left", rounds_up=True)

    __sub__ = sub_right
    __floordiv__ = __truediv__ = div_right

    def _quotient(self, other: Dim | int, side: Side, rounds_up: bool = False) -> Dim:
        divisor = _size(other)
        if isinstance(divisor, int) and divisor > 0:
            size = ceil_div(self.size, divisor) if rounds_up else self.size // divisor
        else:
            size = _without_factor(self.size, divisor)
        if size is None:
            raise ConfigError(f"cannot divide {self!r} by {other!r}")
        return _result("/", self, other, size, formula.divided(_formula(self), _formula(other), side))

    def __deepcopy__(self, memo: object) -> Dim:
        return self

    def __str__(self) -> str:
        return f"{self.name}={self.size}" if self.named and self.is_static else str(self.size)

    def __repr__(self) -> str:
        return f"Dim({self.name!r}, {self.size})"


def _size(operand: Dim | int) -> Any:
    if not isinstance(operand, Dim | numbers.Integral):
        raise ConfigError(f"arithmetic on a dim takes dims and integers, not {operand!r:.80}")
    return operand.size if isinstance(operand, Dim) else int(operand)


def _formula(operand: Dim | int) -> Hashable:
    if not isinstance(operand, Dim):
        return _size(operand)
    if not isinstance(operand.origin, Formula):
        return operand
    return operand.origin.operands[0] if len(operand.origin.operands) == 1 else operand.origin


def _without_factor(size: int | Size, factor: int | Size) -> int | Size | None:
    if isinstance(size, int) or isinstance(factor, int):
        return None
    if size == factor * size.scale:
        return size.scale
    factors = list(size.factors)
    for part in factor.factors:
        if part not in factors:
            return None
        factors.remove(part)
    return math.prod(factors)


def _result(operator: str, left: Dim | int, right: Dim | int, size: int | Size, expression: Hashable) -> Dim:
    """A varying result is known by its size, so it equals the dim that a layer derives in the same way."""
    if isinstance(expression, Dim) and expression.size == size:
        return expression
    dims = [x for x in (left, right) if isinstance(x, Dim)]
    name = operator.join(x.name if isinstance(x, Dim) else str(x) for x in (left, right))
    if isinstance(size, Size):
        varying = [dim for dim in dims if not dim.is_static]
        return Dim("batch" if any(dim.is_batch for dim in varying) else "spatial", size, name, named=varying[0].named)
    kind: Kind = "feature" if any(dim.kind == "feature" for dim in dims) else "spatial"
    origin = expression if isinstance(expression, Formula) else Formula("*", (expression,))
    return Dim(kind, max(size, 0), name, origin, named=True)


def distinct(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    """`dims`, with each repeated dim given a higher `twin` number, so that no two of them are equal.

    The one of the lowest priority stays as it is, as that one remains when a layer removes the dim by its name.
    """
    result: dict[int, Dim] = {}
    for place, dim in sorted(enumerate(dims), key=lambda entry: entry[1].priority):
        while dim in result.values():
            dim = dataclasses.replace(dim, twin=dim.twin + 1)
        result[place] = dim
    return tuple(result[place] for place in sorted(result))


def dims_in(value: Any) -> list[Dim]:
    """The dims in an option's value, which may nest them in lists, dicts and templates."""
    if isinstance(value, Dim):
        return [value]
    if isinstance(value, dict | list | tuple | set | frozenset):
        return [dim for item in (value.values() if isinstance(value, dict) else value) for dim in dims_in(item)]
    return list(getattr(value, "dims", ()))


BATCH = Dim("batch", Size(Symbol("B")), "batch")

SINGLE_STEP = Dim("spatial", 1, "single step", "single step", named=True)
"""As an `axis`, it tells a layer to take one step. No tensor has it."""

INNER_BATCH = Dim("batch", Size(Symbol("K")), "inner batch")
"""The axis of a sequence's hypotheses or loop steps. It follows `BATCH` in the inputs of a layer that broadcasts."""
