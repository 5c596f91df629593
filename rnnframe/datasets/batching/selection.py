"""Which sequences an epoch holds, and in which order."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from rnnframe.datasets.batching.ordering import Ordering
from rnnframe.datasets.io.files import FileName, path_of, read_literal, read_names
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.options import Configurable, option
from rnnframe.tensor import Data

SUBSET_SEED = 42


class Selectable(Protocol):
    """What selecting and ordering sequences needs of a `Dataset`, which documents each member."""

    seq_ordering: str | None
    partition_epoch: int | None
    epoch_wise_filter: Mapping[tuple[int | None, int | None], Mapping[str, Any]] | None
    fixed_random_subset: int | float | None
    seq_list_filter_file: FileName | None
    seq_order_seq_lens_file: FileName | None
    sort_by_longest: bool
    templates: dict[str, Data]

    def __len__(self) -> int: ...
    def tag(self, index: int) -> str: ...
    def tags(self) -> Iterator[str]: ...
    def tags_in_turn(self, indices: np.ndarray) -> Iterator[str]: ...
    def lengths(self, key: str) -> np.ndarray: ...
    def sorting_lengths(self) -> np.ndarray: ...
    def seed_at(self, epoch: int, seed: int = 0) -> int: ...


class EpochFilter(Configurable):
    """One entry of `epoch_wise_filter`."""

    ignored_options = {"use_new_filter": "There is only the new filter."}

    max_mean_len: float | None = option(None, "Keep the shortest sequences, until their mean passes this.", minimum=0)
    subdirs: list[str] | None = option(None, "Keep the sequences whose tag starts with one of these.")


class SelectedRows:
    """The corpus indices of an epoch, in order. Filters remove some, and `dropped` counts those by reason."""

    def __init__(self, indices: np.ndarray) -> None:
        self.indices = indices
        self.dropped: collections.Counter[str] = collections.Counter()

    def keep(self, kept: np.ndarray, reason: str) -> None:
        if not kept.all():
            self.dropped[reason] += int(len(kept) - kept.sum())
            self.indices = self.indices[kept]


class Selection:
    """Applies a dataset's options that choose and order sequences. The files that they name are read only once."""

    def __init__(self, dataset: Selectable) -> None:
        self.dataset = dataset
        if dataset.seq_ordering:
            self.check_ordering(dataset.seq_ordering)
        if dataset.sort_by_longest and dataset.seq_order_seq_lens_file:
            raise ConfigError("expected either 'sort_by_longest' or 'seq_order_seq_lens_file', found both")
        with blame("epoch_wise_filter"):
            self.filters = {span: EpochFilter(given) for span, given in (dataset.epoch_wise_filter or {}).items()}

    def check_ordering(self, text: str) -> None:
        Ordering.parse(text)

    def whole(self) -> SelectedRows:
        """Every sequence that the dataset stands for, in corpus order."""
        return self._listed(SelectedRows(self._subset))

    def epoch(self, dataset: Selectable, default_ordering: str, epoch: int, seed: int) -> SelectedRows:
        """The sequences of an epoch, in order. `dataset` is the result of `at_epoch` for that epoch."""
        parts = dataset.partition_epoch or 1
        if parts > len(self._subset):
            raise ConfigError(f"{dataset}: partition_epoch is {parts}, but there are {len(self._subset)} sequences")
        rows = self.full_pass(dataset, default_ordering, epoch, seed)
        rows.indices = np.array_split(rows.indices, parts)[(epoch - 1) % parts]
        self._listed(rows)
        for (first, last), chosen in self.filters.items():
            if (first or 1) <= epoch and (last is None or last < 0 or epoch <= last):
                self._filter(rows, chosen, dataset)
        return rows

    def full_pass(self, dataset: Selectable, default_ordering: str, epoch: int, seed: int) -> SelectedRows:
        """The pass over the corpus that an epoch belongs to."""
        number = (epoch - 1) // (dataset.partition_epoch or 1)
        order = self._order(dataset, self._subset, dataset.seq_ordering or default_ordering, number, seed)
        return SelectedRows(self._subset[order])

    def _order(self, dataset: Selectable, indices: np.ndarray, text: str, number: int, seed: int) -> np.ndarray:
        """The permutation of `indices` that the ordering `text` gives in the pass `number`, counted from 0."""
        ordering = Ordering.parse(text)
        pass_seed = dataset.seed_at(number // ordering.passes + 1, seed)
        return ordering.order(len(indices), lambda: self._lengths(dataset)[indices], pass_seed)

    def _filter(self, rows: SelectedRows, chosen: EpochFilter, dataset: Selectable) -> None:
        reason = "left out by epoch_wise_filter"
        if chosen.subdirs is not None:
            starts = tuple(chosen.subdirs)
            rows.keep(np.array([tag.startswith(starts) for tag in dataset.tags_in_turn(rows.indices)], bool), reason)
        if chosen.max_mean_len:
            lengths = self._lengths(dataset)[rows.indices]
            by_length = np.lexsort((rows.indices, lengths))
            kept = np.zeros(len(lengths), bool)
            within = np.cumsum(lengths[by_length]) <= chosen.max_mean_len * np.arange(1, len(lengths) + 1)
            kept[by_length[: within.sum() + 1]] = True
            rows.keep(kept, reason)

    def _lengths(self, dataset: Selectable) -> np.ndarray:
        if dataset.sort_by_longest:
            return functools.reduce(np.maximum, map(dataset.lengths, dataset.templates))
        return self._given_lengths if dataset.seq_order_seq_lens_file else dataset.sorting_lengths()

    def _listed(self, rows: SelectedRows) -> SelectedRows:
        if self.dataset.seq_list_filter_file:
            rows.keep(self._is_listed[rows.indices], "not in seq_list_filter_file")
        return rows

    @functools.cached_property
    def _subset(self) -> np.ndarray:
        size, wanted = len(self.dataset), self.dataset.fixed_random_subset
        if not wanted:
            return np.arange(size)
        count = max(int(wanted * size), 1) if wanted < 1 else int(wanted)
        return np.random.RandomState(SUBSET_SEED).permutation(size)[:count]

    @functools.cached_property
    def _is_listed(self) -> np.ndarray:
        assert self.dataset.seq_list_filter_file
        path = path_of(self.dataset.seq_list_filter_file)
        names = set(read_names(path))
        listed = np.fromiter((tag in names for tag in self.dataset.tags()), bool, len(self.dataset))
        if not listed.any():
            raise DataError(f"{path} names no sequence of {self.dataset}, whose first tag is {self.dataset.tag(0)!r}")
        return listed

    @functools.cached_property
    def _given_lengths(self) -> np.ndarray:
        assert self.dataset.seq_order_seq_lens_file
        path = path_of(self.dataset.seq_order_seq_lens_file)
        by_tag: Any = read_literal(path)
        if not isinstance(by_tag, Mapping) or not all(isinstance(each, int | float) for each in by_tag.values()):
            raise DataError(f"{path} must hold a dict from sequence tag to length")
        try:
            return np.array([by_tag[tag] for tag in self.dataset.tags()])
        except KeyError as error:
            raise DataError(f"{path} gives no length for the sequence {error}") from None
