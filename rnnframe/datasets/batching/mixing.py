"""Which sequences of several corpora an epoch holds, and in which order."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np

from rnnframe.datasets.batching.selection import Selectable, SelectedRows, Selection
from rnnframe.datasets.batching.source import BatchSource

INTERLEAVINGS = ("interleave", "random_dataset")
"""The orderings that keep each part's own order."""


class Mix(Selectable, Protocol):
    """What selecting needs of a dataset that numbers the sequences of its parts one after the other."""

    parts: list[BatchSource]
    starts: np.ndarray

    def part_seed(self, number: int, seed: int) -> int: ...
    def epoch_sizes(self) -> Sequence[int] | None: ...
    def shares(self, sizes: np.ndarray) -> np.ndarray | None: ...


class MixedSelection(Selection):
    """Each part chooses and orders its own sequences. The whole then samples from them, and orders the result."""

    def check_ordering(self, text: str) -> None:
        if text not in INTERLEAVINGS:
            super().check_ordering(text)

    def whole(self) -> SelectedRows:
        mix = cast(Mix, self.dataset)
        return self._listed(self._joined(mix, [part.selection.whole() for part in mix.parts]))

    def full_pass(self, dataset: Selectable, default_ordering: str, epoch: int, seed: int) -> SelectedRows:
        mix = cast(Mix, dataset)
        number = (epoch - 1) // (mix.partition_epoch or 1)
        chosen = self._weighted(mix, number, seed)
        if chosen is None:
            chosen = self._in_own_order(mix, epoch, number, seed)
        elif default_ordering == "default":
            default_ordering = "random"
        rows = self._joined(mix, chosen)
        text = mix.seq_ordering or default_ordering
        if text in INTERLEAVINGS:
            owners = np.searchsorted(mix.starts, rows.indices, "right") - 1
            order = _interleaved(owners) if text == "interleave" else _shuffled(owners, mix.seed_at(number + 1, seed))
        else:
            order = self._order(mix, rows.indices, text, number, seed)
        rows.indices = rows.indices[order]
        return rows

    def _in_own_order(self, mix: Mix, epoch: int, number: int, seed: int) -> list[SelectedRows]:
        chosen = [x.selection.epoch(x, "default", epoch, mix.part_seed(n, seed)) for n, x in enumerate(mix.parts)]
        for rows, size in zip(chosen, mix.epoch_sizes() or (), strict=False):
            rows.indices = _in_turn(rows.indices, size, number)
        return chosen

    def _weighted(self, mix: Mix, number: int, seed: int) -> list[SelectedRows] | None:
        """Each part is shuffled once and then read round and round, so that its sequences come equally often."""
        chosen = [part.selection.whole() for part in mix.parts]
        sizes = np.array([len(rows.indices) for rows in chosen])
        if (shares := mix.shares(sizes)) is None:
            return None
        # Rounding the running totals, over all passes so far, gives even a tiny share its due.
        before, after = (np.round(shares * sizes.sum() * passes).astype(np.int64) for passes in (number, number + 1))
        for part, rows in enumerate(chosen):
            shuffled = np.random.RandomState([mix.seed_at(1, seed), part]).permutation(rows.indices)
            rows.indices = shuffled[np.arange(before[part], after[part]) % len(shuffled)] if len(shuffled) else shuffled
        return chosen

    def _joined(self, mix: Mix, chosen: Sequence[SelectedRows]) -> SelectedRows:
        rows = SelectedRows(np.concatenate([x.indices + start for x, start in zip(chosen, mix.starts, strict=True)]))
        for each in chosen:
            rows.dropped += each.dropped
        if mix.fixed_random_subset:
            rows.indices = rows.indices[np.isin(rows.indices, self._subset)]
        return rows


def _in_turn(indices: np.ndarray, count: int, turn: int) -> np.ndarray:
    """The next `count` indices after those of the earlier turns, wrapping round at the end."""
    return indices[np.arange(turn * count, (turn + 1) * count) % len(indices)] if len(indices) else indices


def _interleaved(owners: np.ndarray) -> np.ndarray:
    """The order that spreads each part evenly. `owners` is sorted, and holds the part of each row."""
    ranks = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    return np.argsort(ranks / np.bincount(owners)[owners], kind="stable")


def _shuffled(owners: np.ndarray, seed: int) -> np.ndarray:
    """The order in which the parts take random turns."""
    turns = owners.tolist()
    random.Random(seed).shuffle(turns)
    return np.argsort(np.argsort(turns, kind="stable"))
