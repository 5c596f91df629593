"""Chunking: cuts sequences into pieces, which may overlap."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets.batching.source import BatchSource
from rnnframe.datasets.io.ragged import Padded, frame_mask, span_indices
from rnnframe.datasets.templates import has_time
from rnnframe.errors import ConfigError, DataError, unknown


@dataclasses.dataclass(frozen=True)
class Chunks:
    """For each piece, the sequence that it comes from and, by data key, its first frame and length."""

    indices: np.ndarray
    starts: dict[str, np.ndarray]
    lengths: dict[str, np.ndarray]

    def only(self, kept: np.ndarray) -> Chunks:
        starts, lengths = ({key: each[kept] for key, each in by_key.items()} for by_key in (self.starts, self.lengths))
        return Chunks(self.indices[kept], starts, lengths)

    def cut(self, inputs: Mapping[str, Padded], rows: slice) -> dict[str, Padded]:
        """Cut the chunks numbered `rows` out of `inputs`, which holds their whole sequences."""
        pieces = dict(inputs)
        for key in self.starts:
            values, whole = inputs[key]
            assert whole is not None
            # A perturbed recording may be shorter than was planned.
            lengths = np.clip(whole - self.starts[key][rows], 0, self.lengths[key][rows]).astype(np.int32)
            real = frame_mask(lengths, lengths.max())
            row, frame = np.nonzero(real)
            piece = np.zeros((*real.shape, *values.shape[2:]), values.dtype)
            piece[real] = values[row, self.starts[key][rows][row] + frame]
            pieces[key] = piece, lengths
        return pieces


def plan_chunks(
    dataset: BatchSource, indices: np.ndarray, keys: Sequence[str], chunking: Any, min_size: int | Mapping[str, int] = 0
) -> Chunks | None:
    """Plan the chunks, or return None if `chunking` is off.

    A data key that a `chunking` dict does not name, or whose length is 1, is repeated whole in every chunk.
    A sequence's first chunk is always kept. Cutting stops once at most `min_size` frames are left.
    """
    sizes, steps = _parse(chunking, dataset, [key for key in keys if has_time(dataset.template(key))])
    if not sizes:
        return None
    lengths = {key: dataset.lengths(key)[indices] for key in sizes}
    lead = "data" if "data" in sizes else next(iter(sizes))
    counts = -(-lengths[lead] // steps[lead])
    for key, least in (min_size if isinstance(min_size, Mapping) else dict.fromkeys(sizes, min_size)).items():
        if key not in dataset.templates:
            raise ConfigError(f"min_chunk_size: {unknown('data key', key, dataset.templates)}")
        if least > 0 and key in sizes:
            most = np.maximum(-(-(lengths[key] - least) // steps[key]), 1)
            counts = np.where(lengths[key] == 1, counts, np.minimum(counts, most))
    owner = np.repeat(np.arange(len(indices)), counts)
    number = span_indices(0, counts)
    starts, piece_lengths = {}, {}
    for key, size in sizes.items():
        whole = lengths[key] == 1
        apart = ~whole & (np.abs(lengths[key] - lengths[lead] * (steps[key] / steps[lead])) >= _slack(steps, key, lead))
        if apart.any():
            row = int(apart.argmax())
            raise DataError(
                f"{dataset.place(int(indices[row]))}: chunking needs {key!r} and {lead!r} to run in step, but they "
                f"have {lengths[key][row]} and {lengths[lead][row]} frames; give sizes by key"
            )
        starts[key] = np.where(whole[owner], 0, number * steps[key])
        piece_lengths[key] = np.clip(lengths[key][owner] - starts[key], 0, size).astype(np.int32)
    return Chunks(indices[owner], starts, piece_lengths)


def _slack(steps: Mapping[str, int], key: str, lead: str) -> float:
    """The mismatch in frames from which on two keys count as out of step.

    If their frame rates differ, rounding may cost one frame of the slower key.
    """
    return 1 if steps[key] == steps[lead] else max(steps[key] / steps[lead], 1) + 1


def _parse(chunking: Any, dataset: BatchSource, keys: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
    mistake = ConfigError(f'chunking must be "size:step" or (size, step), each maybe a dict by key, not {chunking!r}')
    parts = chunking or 0
    if isinstance(parts, str):
        if not all(part.strip().isdecimal() for part in parts.split(":")):
            raise mistake
        parts = [int(part) for part in parts.split(":")]
    parts = list(parts) if isinstance(parts, list | tuple) else [parts]
    if len(parts) > 2:
        raise mistake
    by_key = []
    for part in (parts[0], parts[-1] or parts[0]):
        given = part if isinstance(part, Mapping) else dict.fromkeys(keys, part)
        if not all(isinstance(count, numbers.Integral) and int(count) >= 0 for count in given.values()):
            raise mistake
        for key in given.keys() - dataset.templates.keys():
            raise ConfigError(f"chunking: {unknown('data key', key, dataset.templates)}")
        by_key.append({key: int(given[key]) for key in keys if given.get(key)})
    sizes, steps = by_key
    return sizes, {key: steps.get(key, size) for key, size in sizes.items()}
