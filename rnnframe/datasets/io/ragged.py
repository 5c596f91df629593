"""Batches of sequences of unequal length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

Padded = tuple[np.ndarray, np.ndarray | None]
"""Batch-major values padded with zeros, and their int32 lengths; None without a time axis."""


def pad(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    shape = np.max([array.shape for array in arrays], axis=0)
    values = np.zeros((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
    for row, each in zip(values, arrays, strict=True):
        row[tuple(map(slice, each.shape))] = each
    return values, np.array([len(each) for each in arrays], np.int32)


def frame_mask(lengths: np.ndarray, width: int) -> np.ndarray:
    """True where a padded batch holds a real frame."""
    return np.arange(width) < lengths[:, None]


def span_indices(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The indices that the spans cover, one span after the other."""
    return np.arange(lengths.sum()) + np.repeat(starts + lengths - np.cumsum(lengths), lengths)


def joined(values: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    """The real frames of a padded batch, one sequence after the other."""
    return values if lengths is None else values[frame_mask(lengths, values.shape[1])]


def merged(parts: Sequence[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]) -> Padded:
    """Merge several padded batches into one. Each comes with the row numbers that it gets in the result."""
    shape = np.max([values.shape[1:] for _, (values, _) in parts], axis=0)
    count = sum(len(rows) for rows, _ in parts)
    whole = np.zeros((count, *shape), np.result_type(*(values for _, (values, _) in parts)))
    all_lengths = np.zeros(count, np.int32)
    for rows, (values, lengths) in parts:
        whole[rows, : values.shape[1]], all_lengths[rows] = values, lengths
    return whole, all_lengths


def by_part(starts: Sequence[int] | np.ndarray, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Sort the sequences of a batch into consecutive parts of a corpus, which begin at `starts`.

    For each part that has some: its number, their rows in the batch, and their indices in the part.
    """
    owners = np.searchsorted(starts, indices, "right") - 1
    for number in np.unique(owners).tolist():
        rows = np.flatnonzero(owners == number)
        yield number, rows, indices[rows] - starts[number]


def split(frames: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `joined`."""
    values = np.zeros((len(lengths), lengths.max(initial=0), *frames.shape[1:]), frames.dtype)
    values[frame_mask(lengths, values.shape[1])] = frames
    return values, lengths
