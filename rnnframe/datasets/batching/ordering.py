"""The values of `seq_ordering`. With the same seed, each gives the order that RETURNN gives."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable

import numpy as np

from rnnframe.errors import ConfigError, unknown

_COUNT = r"[1-9]\d*"
_BINS = rf"(?::(?P<per_bin>\.)?(?P<count>{_COUNT})(?::(?P<passes>{_COUNT}))?)?"
_FORMS = {
    "default": ("", "default"),
    "reverse": ("", "reverse"),
    "sorted": ("", "sorted"),
    "sorted_reverse": ("", "sorted_reverse"),
    "random": (rf"(?::(?P<passes>{_COUNT}))?", "random or random:2"),
    "default_every_n": (rf":(?P<count>{_COUNT})", "default_every_n:4"),
    "laplace": (_BINS, "laplace:20 for 20 bins, or laplace:.1000 for bins of 1000 sequences"),
    "sort_bin_shuffle": (_BINS, "sort_bin_shuffle:20 or sort_bin_shuffle:.1000"),
    "sort_bin_shuffle_x2": (_BINS, "sort_bin_shuffle_x2:20 or sort_bin_shuffle_x2:.1000"),
}


@dataclasses.dataclass(frozen=True)
class Ordering:
    kind: str
    count: int = 2
    per_bin: bool = False
    """Whether `count` is the number of sequences in a bin, and not the number of bins."""
    passes: int = 1
    """How many passes over the corpus share one order."""

    @classmethod
    def parse(cls, text: str) -> Ordering:
        kind = text.partition(":")[0]
        if kind not in _FORMS:
            raise ConfigError(unknown("seq_ordering", kind, _FORMS))
        pattern, example = _FORMS[kind]
        if not (match := re.fullmatch(kind + pattern, text)):
            raise ConfigError(f"cannot read the seq_ordering {text!r}; write {example}")
        parts = match.groupdict()
        return cls(kind, int(parts.get("count") or 2), bool(parts.get("per_bin")), int(parts.get("passes") or 1))

    def order(self, size: int, lengths: Callable[[], np.ndarray], seed: int) -> np.ndarray:
        """A permutation of `range(size)`. Lengths may be costly, so they are asked for only to sort."""
        if self.kind in ("default", "reverse"):
            return np.arange(size)[:: 1 if self.kind == "default" else -1]
        if self.kind in ("sorted", "sorted_reverse"):
            return np.argsort(lengths() if self.kind == "sorted" else -lengths(), kind="stable")
        if self.kind == "default_every_n":
            even = size - size % self.count
            return np.concatenate([np.arange(even).reshape(self.count, -1).T.ravel(), np.arange(even, size)])
        random = np.random.RandomState(seed)
        order = random.permutation(size)
        if self.kind == "random":
            return order
        if self.kind == "laplace":
            return self._rising_and_falling(order, lengths())
        bins = self._bins(order[np.argsort(lengths()[order], kind="stable")])
        bins = [bins[number] for number in random.permutation(len(bins))]
        if self.kind == "sort_bin_shuffle_x2":
            bins = [random.permutation(each) for each in bins]
        return np.concatenate(bins)

    def _rising_and_falling(self, order: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        for sign, each in zip(itertools.cycle([1, -1]), self._bins(order)):
            each[:] = each[np.argsort(sign * lengths[each], kind="stable")]
        return order

    def _bins(self, order: np.ndarray) -> list[np.ndarray]:
        count = max(len(order) // self.count, 2) if self.per_bin else min(self.count, max(len(order), 2))
        return np.split(order, np.arange(1, count) * len(order) // count)
