"""Sizes that vary from run to run, in a normal form in which two poolings by 2 equal one by 4."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, eq=False)
class Symbol:
    """An unknown size. It equals only itself, whatever its name."""

    name: str

    def __deepcopy__(self, memo: object) -> Symbol:
        return self  # Configs deep-copy their net dicts, and a copied dim must stay equal to the original.


@dataclass(frozen=True)
class Compound:
    """The sum or the product of two varying sizes."""

    operator: Literal["+", "*"]
    left: Size
    right: Size


@dataclass(frozen=True)
class Size:
    """floor((base * scale + offset) / divisor)"""

    base: Symbol | Compound | Size
    scale: int = 1
    offset: int = 0
    divisor: int = 1

    def __add__(self, other: int | Size) -> Size:
        if isinstance(other, Size):
            return _sum(self, other, 1)
        return Size(self.base, self.scale, self.offset + other * self.divisor, self.divisor)

    def __sub__(self, other: int | Size) -> Any:
        """An integer if the unknowns cancel."""
        return _sum(self, other, -1) if isinstance(other, Size) else self + -other

    def __mul__(self, other: int | Size) -> Size:
        if isinstance(other, Size):
            first, *others = (*self.factors, *other.factors)
            return functools.reduce(lambda left, right: Size(Compound("*", left, right)), others, first)
        if self.divisor == 1 or other == 1:
            return Size(self.base, self.scale * other, self.offset * other, self.divisor)
        whole, rest = divmod(self.offset + self.divisor - 1, self.divisor)
        rounded_up = Size(self.base, self.scale, rest - self.divisor + 1, self.divisor)
        return Size(rounded_up, other, whole * other)

    def __floordiv__(self, other: int) -> Size:
        divisor = self.divisor * other
        common = math.gcd(self.scale, divisor)
        scale, offset, divisor = self.scale // common, self.offset // common, divisor // common
        if isinstance(self.base, Size) and scale == 1:
            inner = self.base + offset
            return inner // divisor if divisor > 1 else inner
        return Size(self.base, scale, offset, divisor)

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def factors(self) -> tuple[Size, ...]:
        """The varying sizes of which it is the product."""
        if isinstance(self.base, Compound) and self.base.operator == "*" and self == Size(self.base):
            return (*self.base.left.factors, *self.base.right.factors)
        return (self,)

    @property
    def symbols(self) -> frozenset[Symbol]:
        if isinstance(self.base, Compound):
            return self.base.left.symbols | self.base.right.symbols
        return self.base.symbols if isinstance(self.base, Size) else frozenset([self.base])

    def evaluate(self, value_of: Callable[[Symbol], Any]) -> Any:
        """The size for given unknowns, which may be integers, arrays or sympy expressions."""
        if isinstance(self.base, Compound):
            left, right = self.base.left.evaluate(value_of), self.base.right.evaluate(value_of)
            base = left + right if self.base.operator == "+" else left * right
        else:
            base = self.base.evaluate(value_of) if isinstance(self.base, Size) else value_of(self.base)
        value = base * self.scale + self.offset
        return value // self.divisor if self.divisor > 1 else value

    def __str__(self) -> str:
        if isinstance(self.base, Compound):
            sides = [_grouped(str(side)) for side in (self.base.left, self.base.right)]
            text = self.base.operator.join(sides)
        else:
            text = str(self.base) if isinstance(self.base, Size) else self.base.name
        if self.scale != 1:
            text = f"{self.scale}*{_grouped(text)}"
        if self.divisor == 1:
            return f"{text}{self.offset:+}" if self.offset else text
        if self.offset == 0:
            return f"floor({_grouped(text)}/{self.divisor})"
        shift = self.offset - self.divisor + 1
        return f"ceil({_grouped(f'{text}{shift:+}' if shift else text)}/{self.divisor})"


def _sum(left: Size, right: Size, sign: int) -> Any:
    """`left + sign * right`, with equal terms collected and the constants joined."""
    counts: dict[Size | None, int] = {}
    for term, count in (*_terms(left, 1), *_terms(right, sign)):
        counts[term] = counts.get(term, 0) + count
    parts = [term * count for term, count in counts.items() if term and count]
    total = functools.reduce(lambda first, second: Size(Compound("+", first, second)), parts) if parts else 0
    return total + counts[None]


def _terms(size: Size, count: int) -> list[tuple[Size | None, int]]:
    """`count * size` as multiples of sizes that are no sums. None stands for the number 1."""
    if size.divisor > 1:
        whole = (size.offset + size.divisor - 1) // size.divisor
        return [(size - whole, count), (None, count * whole)]
    base, constant, count = size.base, (None, count * size.offset), count * size.scale
    if isinstance(base, Compound) and base.operator == "+":
        return [*_terms(base.left, count), *_terms(base.right, count), constant]
    return [*_terms(base, count), constant] if isinstance(base, Size) else [(Size(base), count), constant]


def ceil_div(size: Any, divisor: int) -> Any:
    """Division that rounds up, for an integer, a `Size` or a tensor of lengths."""
    return size if divisor == 1 else (size + (divisor - 1)) // divisor


def _grouped(text: str) -> str:
    return f"({text})" if "+" in text or "-" in text else text
