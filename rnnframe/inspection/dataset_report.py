"""Describes a dataset: sizes, lengths, unknown words, and the mean and deviation of features."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

import numpy as np

from rnnframe.datasets import Batch, Dataset, Vocabulary
from rnnframe.datasets.io.ragged import joined
from rnnframe.datasets.templates import describe, has_time
from rnnframe.errors import printable

HISTOGRAM_BINS = 10
BAR_WIDTH = 40
UNKNOWN_WORDS_SHOWN = 10
UNKNOWN_LABELS = ("<unk>", "<UNK>", "UNK", "[UNKNOWN]")


@dataclasses.dataclass
class Moments:
    """The running mean and deviation of each feature."""

    count: int = 0
    mean: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1))
    squares: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1))
    not_finite: int = 0

    def add(self, frames: np.ndarray) -> None:
        frames = frames.reshape(-1, frames.shape[-1] if frames.ndim > 1 else 1).astype(np.float64)
        finite = np.isfinite(frames).all(axis=1)
        self.not_finite += int((~finite).sum())
        if added := len(frames := frames[finite]):
            shift, share = frames.mean(0) - self.mean, added / (self.count + added)
            self.squares = self.squares + frames.var(0) * added + shift**2 * self.count * share
            self.mean, self.count = self.mean + shift * share, self.count + added

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / max(self.count, 1))


class KeyReport:
    def __init__(self, dataset: Dataset, key: str) -> None:
        self.dataset, self.key, self.template = dataset, key, dataset.templates[key]
        self.vocabulary = dataset.vocabularies.get(key)
        self.unknown_id = self.vocabulary and _unknown_id(self.vocabulary)
        self.lengths: list[np.ndarray] = []
        self.moments = Moments()
        self.seen: set[int] = set()
        self.tokens = self.unknown_tokens = 0
        self.unknown_words: collections.Counter[str] = collections.Counter()

    def add(self, batch: Batch) -> None:
        values, lengths = batch.inputs[self.key]
        frames = joined(values, lengths)
        if lengths is not None:
            self.lengths.append(lengths)
        if not self.template.sparse:
            self.moments.add(frames)
            return
        self.seen.update(np.unique(frames).tolist())
        if self.vocabulary and self.unknown_id is not None:
            self.tokens += int((~np.isin(frames, list(self.vocabulary.end_ids - {self.unknown_id}))).sum())
            self.unknown_tokens += int((frames == self.unknown_id).sum())
            for index in batch.indices[(values == self.unknown_id).reshape(len(batch), -1).any(axis=1)].tolist():
                tokens = self.vocabulary.tokens(self.dataset.text(index, self.key) or "")
                self.unknown_words.update(token for token in tokens if self.vocabulary.find(token) is None)

    def lines(self) -> Iterator[str]:
        yield f"{self.key!r}: {describe(self.template)}"
        if self.template.sparse:
            yield f"  {len(self.seen):,} of {self.template.dim or 'its'} labels occur"
        else:
            yield f"  mean       {_numbers(self.moments.mean)}"
            yield f"  deviation  {_numbers(self.moments.deviation)}"
        if self.moments.not_finite:
            yield f"  {self.moments.not_finite:,} frames hold a NaN or an infinity"
        if self.unknown_id is not None:
            commonest = self.unknown_words.most_common(UNKNOWN_WORDS_SHOWN)
            rate = f"{self.unknown_tokens / max(self.tokens, 1):.2%} ({self.unknown_tokens:,} of {self.tokens:,})"
            yield f"  unknown: {rate} {', '.join(f'{word!r} x{count}' for word, count in commonest)}".rstrip()
        if has_time(self.template):
            yield from _length_lines(np.concatenate(self.lengths))


def report_lines(dataset: Dataset, reports: list[KeyReport], sequences: int) -> Iterator[str]:
    return map(printable, _lines(dataset, reports, sequences))


def _lines(dataset: Dataset, reports: list[KeyReport], sequences: int) -> Iterator[str]:
    yield f"{dataset}: {len(dataset):,} sequences" + (f", {sequences:,} used" if sequences != len(dataset) else "")
    for reason, mask in dataset.unusable().items():
        if mask.any():
            yield f"training skips {mask.sum():,} {reason}; the first is {dataset.place(int(mask.argmax()))}"
    for report in reports:
        yield ""
        yield from report.lines()


def _unknown_id(vocabulary: Vocabulary) -> int | None:
    """The id of the label for unknown words. An HDF file does not declare it, so the usual names are tried."""
    named = (vocabulary.ids[label] for label in UNKNOWN_LABELS if label in vocabulary.ids)
    return next(named, None) if vocabulary.unknown_id is None else vocabulary.unknown_id


def _numbers(values: np.ndarray) -> str:
    return np.array2string(
        values, max_line_width=200, threshold=8, edgeitems=4, formatter={"float_kind": "{:.4g}".format}
    )


def _length_lines(lengths: np.ndarray) -> Iterator[str]:
    least, most = int(lengths.min()), int(lengths.max())
    yield f"  {lengths.sum(dtype=np.int64):,} frames; lengths from {least} to {most}, mean {lengths.mean():.1f}"
    width = (most - least) // HISTOGRAM_BINS + 1
    counts = np.bincount((lengths - least) // width)
    for number, count in enumerate(counts.tolist()):
        first = least + number * width
        span = f"{first}-{first + width - 1}" if width > 1 else str(first)
        yield f"  {span:>13} {count:>10,} {'#' * -(-BAR_WIDTH * count // counts.max())}".rstrip()
