"""Sums, products and quotients of fixed dims, in a normal form in which the same expression is the same axis.

Order matters, because it says how the entries lie: `a + b` begins with `a`, and `a * b` has `a` outermost.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Side = Literal["left", "right"]


@dataclass(frozen=True)
class Formula:
    """Each operand is an integer, a formula or a dim. A side as the operator is a quotient, by the factor there."""

    operator: Literal["+", "*"] | Side
    operands: tuple[Any, ...]


def added(*summands: Hashable) -> Hashable:
    terms: list[tuple[int, tuple[Any, ...]]] = []
    for summand in (part for each in summands for part in _operands(each, "+")):
        factors = _operands(summand, "*")
        count, rest = (factors[0], factors[1:]) if isinstance(factors[0], int) else (1, factors)
        if terms and terms[-1][1] == rest:
            count += terms.pop()[0]
        terms += [(count, rest)] if count else []
    return _joined("+", [multiplied(count, *rest) for count, rest in terms], 0)


def negated(value: Hashable) -> Hashable:
    """What cancels `value` when it is added on either side."""
    return added(*(multiplied(-1, part) for part in reversed(_operands(value, "+"))))


def multiplied(*given: Hashable) -> Hashable:
    factors: list[Any] = []
    for factor in (part for each in given for part in _operands(each, "*")):
        last = factors[-1] if factors else None
        if isinstance(factor, int) and isinstance(last, int):
            factor *= factors.pop()
        elif (whole := _undivided(factor, last, "left") or _undivided(last, factor, "right")) is not None:
            factors[-1], factor = whole, 1
        factors += [] if factor == 1 else [factor]
    return _joined("*", factors, 1)


def divided(value: Hashable, divisor: Hashable, side: Side) -> Hashable:
    if divisor == 1:
        return value
    order = 1 if side == "right" else -1
    factors, removed = _operands(value, "*")[::order], _operands(divisor, "*")[::order]
    if factors[-len(removed) :] == removed:
        return multiplied(*factors[: -len(removed)][::order])
    if isinstance(divisor, int) and isinstance(factors[-1], int) and factors[-1] % divisor == 0:
        return multiplied(*(*factors[:-1], factors[-1] // divisor)[::order])
    if isinstance(value, Formula) and value.operator == side:
        value, divisor = value.operands[0], multiplied(*(divisor, value.operands[1])[::order])
    return Formula(side, (value, divisor))


def _undivided(quotient: Any, divisor: Any, side: Side) -> Hashable:
    is_inverse = isinstance(quotient, Formula) and quotient.operator == side and quotient.operands[1] == divisor
    return quotient.operands[0] if is_inverse else None


def _operands(value: Hashable, operator: str) -> tuple[Any, ...]:
    return value.operands if isinstance(value, Formula) and value.operator == operator else (value,)


def _joined(operator: Literal["+", "*"], operands: Sequence[Hashable], neutral: int) -> Hashable:
    return Formula(operator, tuple(operands)) if len(operands) > 1 else operands[0] if operands else neutral
