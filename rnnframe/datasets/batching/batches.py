"""Plans the batches of an epoch. The plan depends only on the dataset, the epoch and the settings."""

from __future__ import annotations

import collections
import dataclasses
import logging
import math
import sys
from collections.abc import Container, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from rnnframe.datasets.batching.chunking import Chunks, plan_chunks
from rnnframe.datasets.batching.selection import SelectedRows
from rnnframe.datasets.batching.source import BatchSource
from rnnframe.datasets.batching.validation import check_template, conform
from rnnframe.datasets.io.ragged import Padded, span_indices
from rnnframe.datasets.templates import empty_batch, has_time
from rnnframe.errors import ConfigError, DataError, nearest, unknown
from rnnframe.limits import MAX_SEQUENCE_LENGTH, memory_shortage
from rnnframe.options import Configurable, option
from rnnframe.tensor import Data

Purpose = Literal["train", "eval", "search", "dump"]

BATCHES_READ_AHEAD = 4
_ROWS_AT_ONCE = 1 << 16
_MOST_UNMEASURED_ROWS = 256
_SMALLER_BATCHES = "Set or lower 'batch_size' or 'max_seqs'"

log = logging.getLogger(__name__)


class Batching(Configurable):
    """The config's settings that shape batches. The engine's settings may inherit from this class."""

    batch_size: float | Mapping[str, float] | None = option(
        None, "The most frames in a batch, padding included: for every data key, or a dict by key. 0 is no limit."
    )
    max_seqs: int | None = option(None, "The most sequences in a batch. 0 or -1 is no limit.")
    max_seq_length: float | Mapping[str, float] | None = option(
        None, "Training drops longer sequences: a limit for every key, or a dict by key. Below 0, for `classes` alone."
    )
    min_seq_length: int | Mapping[str, int] | None = option(None, "Training drops shorter sequences.")
    chunking: Any = option(None, 'Train on pieces of sequences: `"size:step"`, or `(size, step)`, each maybe by key.')
    min_chunk_size: int | Mapping[str, int] = option(
        0, "Drop the rest of a chunked sequence if it has at most so many frames, maybe by key.", minimum=0
    )
    chunk_eval: bool = option(False, "Apply `chunking` to the datasets that are scored too.")
    batching: str | None = option(None, "The `seq_ordering` of a training dataset that names none.")
    shuffle_batches: bool = option(False, "Train on an epoch's batches in random order. Each keeps its sequences.")


@dataclasses.dataclass(frozen=True)
class Batch:
    """`inputs` is what `Model.forward` takes; `indices` are the rows' positions in the corpus."""

    inputs: dict[str, Padded]
    indices: np.ndarray
    dataset: BatchSource

    @property
    def tags(self) -> list[str]:
        """The names of the sequences, read only now."""
        return self.dataset.tags_of(self.indices)

    def __len__(self) -> int:
        return len(self.indices)


@dataclasses.dataclass(frozen=True, eq=False)
class BatchPlan:
    """The batches of one epoch. `len(plan)` counts them and `plan[k]` reads one, touching no other."""

    dataset: BatchSource
    templates: Mapping[str, Data]
    """The data keys that are read, each with the template that its values are converted to."""
    order: np.ndarray
    """The corpus index of every row, batch after batch."""
    bounds: np.ndarray
    """Where each batch starts in `order`, and where the last one ends."""
    chunks: Chunks | None
    dropped: dict[str, int]
    """How many sequences were left out, by reason, such as `{"longer than max_seq_length": 3}`. For the log."""

    @property
    def num_seqs(self) -> int:
        """The rows of all batches together."""
        return len(self.order)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> Batch:
        return self.read(number)

    def indices(self, number: int) -> np.ndarray:
        """The corpus indices of a batch's rows. Nothing is read."""
        return self.order[self._rows(number)]

    def lengths(self, key: str) -> np.ndarray:
        """The length of every row of `order`. Nothing is read."""
        return _row_lengths(self.dataset, self.order, self.chunks, key)

    def read(self, number: int, worker: int = 0, workers: int = 1) -> Batch:
        """Read one worker's shard of a batch, which is every `workers`-th row. It may have no rows."""
        rows = self._rows(number, worker, workers)
        indices = self.order[rows]
        if not len(indices):
            return Batch({key: empty_batch(x, 0) for key, x in self.templates.items()}, indices, self.dataset)
        try:
            inputs = self.dataset.read(indices, list(self.templates))
            if self.chunks:
                inputs = self.chunks.cut(inputs, rows)
            inputs = {key: conform(self.dataset, indices, key, inputs[key], x) for key, x in self.templates.items()}
        except MemoryError as error:
            problem = f"out of memory in a batch of {len(indices):,} of the sequences of {self.dataset}"
            raise DataError(f"{problem}. {_SMALLER_BATCHES}") from error
        return Batch(inputs, indices, self.dataset)

    def batches(self, start: int = 0, worker: int = 0, workers: int = 1) -> Generator[Batch, None, None]:
        """The batches from number `start` on, read ahead by a thread that ends when the generator is closed."""
        reader = ThreadPoolExecutor(1, "rnnframe-reader")
        ahead: collections.deque[Future[Batch]] = collections.deque()
        try:
            for number in range(start, len(self)):
                ahead.append(reader.submit(self.read, number, worker, workers))
                if len(ahead) > BATCHES_READ_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            reader.shutdown(cancel_futures=True)

    def _rows(self, number: int, worker: int = 0, workers: int = 1) -> slice:
        number = range(len(self))[number]
        return slice(self.bounds[number] + worker, self.bounds[number + 1], workers)


def _shuffled(plan: BatchPlan, seed: int) -> BatchPlan:
    numbers = np.random.RandomState(seed).permutation(len(plan))
    sizes = np.diff(plan.bounds)[numbers]
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    rows = span_indices(plan.bounds[numbers], sizes)
    chunks = plan.chunks and plan.chunks.only(rows)
    return dataclasses.replace(plan, order=plan.order[rows], bounds=bounds, chunks=chunks)


def plan_batches(
    dataset: BatchSource,
    batching: Batching,
    *,
    epoch: int = 1,
    seed: int = 0,
    purpose: Purpose = "train",
    extern_data: Mapping[str, Data] | None = None,
    warns: bool = True,
) -> BatchPlan:
    """Plan the batches of an epoch, counted from 1.

    `seed` is added to the seed of the shuffling. With 0 the order is RETURNN's, which does not depend on `random_seed`.

    `purpose` is "train"; "eval" (sorted unless the dataset says otherwise, and no length limit from the
    settings); "search", also for forwarding (every sequence once, longest first); or "dump" (in corpus order).
    `extern_data` holds the keys to read, with their declared templates; by default all that the dataset has. Values
    come in the declared dtype, and a missing key, a wrong size or a label out of range is a `DataError`.
    Without `warns`, the keys that the settings name are not checked.
    """
    templates = dict(dataset.templates if extern_data is None else extern_data)
    for key, declared in templates.items():
        check_template(dataset, key, declared)
    selection, dataset = dataset.selection, dataset.at_epoch(epoch, seed, training=purpose == "train")
    if purpose == "dump":
        rows = selection.whole()
    elif purpose == "search":
        rows = selection.whole()
        rows.indices = rows.indices[np.argsort(-dataset.sorting_lengths()[rows.indices], kind="stable")]
    else:
        rows = selection.epoch(dataset, batching.batching or "default" if purpose == "train" else "sorted", epoch, seed)
        for reason, unusable in dataset.unusable().items():
            rows.keep(~unusable[rows.indices], reason)
    takes_settings = purpose == "train" or batching.chunk_eval
    chunking = dataset.chunking or (takes_settings and batching.chunking) if purpose in ("train", "eval") else None
    min_size = batching.min_chunk_size if dataset.min_chunk_size is None else dataset.min_chunk_size
    if purpose == "train" and warns:
        _check_keys(dataset, batching)
    chunks = plan_chunks(dataset, rows.indices, list(templates), chunking, min_size)
    if purpose == "train":
        chunks = _limit_lengths(dataset, rows, chunks, batching, list(templates))
    order = chunks.indices if chunks else rows.indices
    if not len(order):
        reasons = "; ".join(f"{count} {reason}" for reason, count in rows.dropped.items())
        raise DataError(f"{dataset} has no sequences left in epoch {epoch}: {reasons or 'all are empty'}")
    bounds = _bounds(_capacities(dataset, order, chunks, batching, list(templates)))
    plan = BatchPlan(dataset, templates, order, bounds, chunks, dict(rows.dropped))
    # To measure the lengths, some datasets must read their corpus. That is not worth it for a few rows.
    has_many_rows = np.diff(bounds).max() > _MOST_UNMEASURED_ROWS
    _check_memory(plan, templates if has_many_rows else _by_key(batching.batch_size, list(templates)))
    return _shuffled(plan, dataset.seed_at(epoch, seed)) if batching.shuffle_batches and purpose == "train" else plan


def _check_memory(plan: BatchPlan, keys: Container[str]) -> None:
    """Refuse a batch whose padded values under `keys` cannot fit the host, before any of it is read."""
    rows, sizes = np.diff(plan.bounds), np.zeros(len(plan))
    for key, template in plan.templates.items():
        if key in keys and template.dtype != "string":
            frame = math.prod(size or 1 for size in template.shape) * np.dtype(template.dtype).itemsize
            longest = np.maximum.reduceat(plan.lengths(key), plan.bounds[:-1]) if has_time(template) else 1
            sizes += float(frame) * rows * longest
    if shortage := memory_shortage(2 * sizes.max()):  # A batch is held by NumPy and as tensors.
        problem = f"a batch of {rows[sizes.argmax()]:,} of the sequences of {plan.dataset} needs {shortage}"
        raise DataError(f"{problem}. {_SMALLER_BATCHES}")


def _by_key(limit: float | Mapping[str, float] | None, keys: list[str]) -> dict[str, float]:
    limits = limit if isinstance(limit, Mapping) else dict.fromkeys(keys, limit or 0)
    return {key: value for key, value in limits.items() if value > 0}


def _check_keys(dataset: BatchSource, batching: Batching) -> None:
    for setting in ("batch_size", "max_seq_length", "min_seq_length"):
        for key in _by_key(getattr(batching, setting), []).keys() - dataset.templates.keys():
            if nearest(key, dataset.templates, cutoff=0.75):
                raise ConfigError(f"{setting}: {unknown('data key', key, dataset.templates)}")
            log.warning("%s has no effect on %r, which %s lacks", setting, key, dataset)


def _row_lengths(dataset: BatchSource, order: np.ndarray, chunks: Chunks | None, key: str) -> np.ndarray:
    return chunks.lengths[key] if chunks and key in chunks.lengths else dataset.lengths(key)[order]


def _limit_lengths(
    dataset: BatchSource, rows: SelectedRows, chunks: Chunks | None, batching: Batching, keys: list[str]
) -> Chunks | None:
    """Drop the sequences or chunks that are too long or too short."""
    longest = batching.max_seq_length
    if isinstance(longest, float | int) and longest < 0:
        longest = {"classes": -longest}
    timed = [key for key in keys if has_time(dataset.templates[key])]
    if chunks:
        rows.indices = chunks.indices
    for limits, beyond, reason in (
        (longest, np.greater, "longer than max_seq_length"),
        (batching.min_seq_length, np.less, "shorter than min_seq_length"),
    ):
        for key, limit in _by_key(limits, timed).items():
            if key in dataset.templates:
                kept = ~beyond(_row_lengths(dataset, rows.indices, chunks, key), limit)
                rows.keep(kept, reason)
                chunks = chunks and chunks.only(kept)
    return chunks


def _capacities(
    dataset: BatchSource, order: np.ndarray, chunks: Chunks | None, batching: Batching, keys: list[str]
) -> np.ndarray:
    """For each row, the largest number of rows that a batch containing it may have."""
    capacities = np.full(len(order), batching.max_seqs if (batching.max_seqs or 0) > 0 else len(order), np.int64)
    for key, frames in _by_key(batching.batch_size, keys).items():
        if key not in keys:
            continue
        lengths = _row_lengths(dataset, order, chunks, key)
        if lengths.max() > MAX_SEQUENCE_LENGTH:
            place = dataset.place(int(order[lengths.argmax()]))
            raise DataError(f"{place}: {key!r} has {lengths.max():,} frames; the limit is {MAX_SEQUENCE_LENGTH:,}")
        np.minimum(capacities, np.int64(min(frames, sys.maxsize)) // np.maximum(lengths, 1), out=capacities)
    return capacities


def _bounds(capacities: np.ndarray) -> np.ndarray:
    """Fill each batch until the next row would overfill it. A row too large for any batch gets its own."""
    bounds, end = [0], len(capacities)
    for first in range(0, len(capacities), _ROWS_AT_ONCE):
        for row, capacity in enumerate(np.maximum(capacities[first : first + _ROWS_AT_ONCE], 1).tolist(), first):
            if row >= end or row >= bounds[-1] + capacity:
                bounds.append(row)
                end = row + capacity
            elif bounds[-1] + capacity < end:
                end = bounds[-1] + capacity
    return np.array([*bounds, len(capacities)])
