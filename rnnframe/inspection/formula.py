"""Costs as polynomials in the unknown sizes. sympy would take longer to import than a whole dump takes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from rnnframe.tensor.size import Compound, Size, Symbol


class Formula:
    """A polynomial. `terms` maps each sorted tuple of factors, such as ("B", "ceil(T/2)"), to its coefficient."""

    def __init__(self, terms: Mapping[tuple[str, ...], int]) -> None:
        self.terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}

    @classmethod
    def of(cls, size: int | Size | Symbol | Compound | Formula) -> Formula:
        if isinstance(size, Formula):
            return size
        if isinstance(size, Symbol):
            return cls({(size.name,): 1})
        if isinstance(size, Compound):
            return cls.of(size.left) + size.right if size.operator == "+" else cls.of(size.left) * size.right
        if isinstance(size, Size):
            if size.divisor > 1:
                return cls({(str(size),): 1})
            base = cls.of(size.base)
            return base if (size.scale, size.offset) == (1, 0) else base * size.scale + size.offset
        return cls({(): int(size)})

    @classmethod
    def total(cls, formulas: Iterable[Formula]) -> Formula:
        terms: Counter[tuple[str, ...]] = Counter()
        for formula in formulas:
            terms.update(formula.terms)
        return cls(terms)

    def __add__(self, other: int | Size | Formula) -> Formula:
        return Formula.total([self, Formula.of(other)])

    def __mul__(self, other: int | Size | Formula) -> Formula:
        terms: dict[tuple[str, ...], int] = defaultdict(int)
        for theirs, their_coefficient in Formula.of(other).terms.items():
            for own, coefficient in self.terms.items():
                terms[tuple(sorted(own + theirs))] += coefficient * their_coefficient
        return Formula(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def value(self) -> int | str:
        """The number or, while something is unknown, the text."""
        return self.terms.get((), 0) if self.terms.keys() <= {()} else str(self)

    def __str__(self) -> str:
        terms = sorted(self.terms.items(), key=lambda term: (-len(term[0]), term[0]))
        return " + ".join(_term(*term) for term in terms).replace("+ -", "- ") or "0"


def _term(factors: tuple[str, ...], coefficient: int) -> str:
    powers = [factor if power == 1 else f"{factor}**{power}" for factor, power in Counter(factors).items()]
    return "*".join(powers if powers and coefficient == 1 else [str(coefficient), *powers])
