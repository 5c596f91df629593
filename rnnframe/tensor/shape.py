"""`Shape`: sizes that may be unknown. sympy is loaded only when an expression is given or asked for."""

from __future__ import annotations

import functools
import math
import numbers
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.lazy import LazyModule, tf
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.size import Compound, Size, Symbol

sympy: Any = LazyModule("sympy")

_DUMMIES: weakref.WeakKeyDictionary[Symbol, Any] = weakref.WeakKeyDictionary()


class Shape:
    """An immutable list of sizes. Each is an integer, a sympy expression, or a string, which makes a new unknown."""

    def __init__(self, dims: Iterable[Any] = ()) -> None:
        if isinstance(dims, str) or not isinstance(dims, Iterable):
            raise ConfigError(f"a shape is a list of dims, such as ['T', 40], not {dims!r}")
        self._sizes: tuple[Any, ...] = dims._sizes if isinstance(dims, Shape) else tuple(map(_checked, dims))

    @classmethod
    def from_tensor_shape(cls, shape: Any) -> Shape:
        """Convert a `tf.TensorShape` or a list. Each `None` becomes a new unknown."""
        if shape is None or getattr(shape, "rank", 0) is None:
            raise ConfigError("a shape needs a known rank")
        return cls(f"d{axis}" if size is None else size for axis, size in enumerate(shape))

    @property
    def rank(self) -> int:
        return len(self._sizes)

    @property
    def size(self) -> Any:
        """The number of elements: an integer, or an expression."""
        return _simplest(math.prod(self))

    def num_elements(self) -> Any:
        return self.size

    @property
    def sizes(self) -> tuple[Any, ...]:
        """The dims as they are held: an integer, the planner's `Size`, or an expression that was given."""
        return self._sizes

    def subs(self, bindings: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> Shape:
        """Substitute values for unknowns.

        A key is an unknown, such as `shape[0]`, or a name, which stands for all unknowns of that name.
        """
        values = {key: _checked(value) for key, value in dict(bindings).items()}
        is_plain = all(isinstance(key, str) and isinstance(value, int | Size) for key, value in values.items())
        return Shape(
            bound(size, values) if is_plain and isinstance(size, int | Size) else _substituted(size, values)
            for size in self._sizes
        )

    def as_list(self) -> list[int | None]:
        """The sizes as a list, with `None` for each that is unknown."""
        return [size if isinstance(size, int) else None for size in self._sizes]

    def to_tensor_shape(self) -> Any:
        return tf.TensorShape(self.as_list())

    Subs = subs
    ToTensorShape = to_tensor_shape

    def __len__(self) -> int:
        return self.rank

    def __iter__(self) -> Iterator[Any]:
        return map(_expression, self._sizes)

    def __getitem__(self, key: int | slice) -> Any:
        return Shape(self._sizes[key]) if isinstance(key, slice) else _expression(self._sizes[key])

    def __add__(self, other: Shape | list[Any] | tuple[Any, ...]) -> Shape:
        if not isinstance(other, Shape | list | tuple):
            return NotImplemented
        return Shape(self._sizes + Shape(other)._sizes)

    def __radd__(self, other: list[Any] | tuple[Any, ...]) -> Shape:
        return Shape(other) + self if isinstance(other, list | tuple) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape) and self._sizes == other._sizes:
            return True
        return list(self) == list(other) if isinstance(other, Shape | list | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __str__(self) -> str:
        return f"[{', '.join(map(_text, self._sizes))}]"

    def __repr__(self) -> str:
        return f"Shape({self})"


def bound(size: int | Size, values: Mapping[str, int | Size]) -> int | Size:
    """`size` with the unknowns of these names replaced. A window that is longer than its sequence leaves 0 frames."""
    if isinstance(size, int):
        return size
    result = size.evaluate(lambda symbol: values.get(symbol.name, Size(symbol))) if values else size
    return max(result, 0) if isinstance(result, int) else result


def _checked(dim: Any) -> Any:
    if isinstance(dim, str) and dim:
        return Size(Symbol(dim))
    if isinstance(dim, Dim | Size):
        return dim.size if isinstance(dim, Dim) else dim
    if dim is None:
        raise ConfigError("a dim cannot be None: name the unknown, as in Shape(['T', 40]), or use from_tensor_shape")
    size = _simplest(dim)
    if (type(size) is int and size >= 0) or getattr(size, "free_symbols", None):
        return size
    raise ConfigError(f"a dim is an integer from 0 on, a name or a sympy expression, not {dim!r}")


def _simplest(value: Any) -> Any:
    return int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else value


def _substituted(size: Any, values: Mapping[Any, Any]) -> Any:
    if isinstance(size, int):
        return size
    expression = _expression(size)
    by_name = {symbol: values[symbol.name] for symbol in expression.free_symbols if symbol.name in values}
    replacements = by_name | {key: value for key, value in values.items() if not isinstance(key, str)}
    result = expression.subs({key: _expression(value) for key, value in replacements.items()}, simultaneous=True)
    if result == expression:
        return size
    return max(result, 0) if isinstance(size, Size) and result.is_Integer else result


def _expression(size: Any) -> Any:
    if isinstance(size, Symbol):
        return _DUMMIES.setdefault(size, sympy.Dummy(size.name, integer=True, nonnegative=True))
    if isinstance(size, Compound):
        left, right = _expression(size.left), _expression(size.right)
        return left + right if size.operator == "+" else left * right
    if not isinstance(size, Size):
        return size
    scaled = _expression(size.base) * size.scale
    if size.divisor == 1 or size.offset == 0:
        return (scaled + size.offset) // size.divisor
    return sympy.ceiling((scaled + size.offset - size.divisor + 1) / size.divisor)


def _text(size: Any) -> str:
    return str(size) if isinstance(size, int | Size) else _printer().doprint(size)


@functools.cache
def _printer() -> Any:
    """Writes expressions as the planner writes its sizes."""

    class Printer(sympy.StrPrinter):
        def _print_Dummy(self, unknown: Any) -> str:
            return unknown.name

        def _print_ceiling(self, rounded: Any) -> str:
            return f"ceil({self.doprint(rounded.args[0])})"

    return Printer()
