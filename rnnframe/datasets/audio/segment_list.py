"""The segments of a speech corpus, held as columns so that millions take little memory."""

from __future__ import annotations

import array
import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rnnframe.datasets.audio.recordings import AudioHeader, Segment
from rnnframe.datasets.audio.resampling import resampled
from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.columns import Strings
from rnnframe.errors import DataError
from rnnframe.limits import MAX_SEQUENCE_LENGTH

RECORDINGS_REMEMBERED = 1 << 16
HEADERS_READ_ON_OPENING = 5000
"""Opening a file takes far longer than parsing its line. Later recordings are checked when they are read."""


class Utterance(NamedTuple):
    segment: Segment
    tag: str
    text: str
    listed_in: str
    """The file that names the utterance, and the `line` that does."""
    line: int
    seconds: float | None = None
    """The duration of a whole recording, if the corpus states it. That spares reading the recording's header."""
    speed: float = 1.0
    """How much faster the segment is played. Its times are those of the file."""


class SegmentList:
    """Where each utterance lies in its recording, and which line says so: `extend` it, `finish`, then read."""

    def __init__(self) -> None:
        self._archives: list[Archive] = []
        self._files = Strings()
        self._numbers: dict[tuple[Archive, str], int] = {}
        self._recordings, self._channels, self._lines = (array.array("i") for _ in range(3))
        self._starts, self._ends, self._speeds, self.stated_seconds = (array.array("d") for _ in range(4))
        self._listed_in: list[str] = []

    def extend(self, utterances: Sequence[Utterance]) -> None:
        segments, _, _, listed_in, lines, seconds, speeds = zip(*utterances, strict=True)
        archives, files, starts, ends, channels = zip(*segments, strict=True)
        self._recordings.extend(self._numbered(list(zip(archives, files, strict=True))))
        self._channels.extend([-1 if channel is None else channel for channel in channels])
        self._lines.extend(lines)
        self._listed_in += listed_in
        columns = (self._starts, self._ends, self._speeds, self.stated_seconds)
        for column, values in zip(columns, (starts, ends, speeds, seconds), strict=True):
            column.frombytes(np.array(values, float).tobytes())  # None becomes NaN.

    def finish(self) -> None:
        self._files.finish()
        self._numbers.clear()
        self._headers = np.zeros((len(self._archives), len(AudioHeader._fields)), np.int64)

    def __len__(self) -> int:
        return len(self._recordings)

    def __getitem__(self, index: int) -> Segment:
        recording = self._recordings[index]
        end = None if np.isnan(self._ends[index]) else self._ends[index]
        channel = None if self._channels[index] < 0 else self._channels[index]
        return Segment(self._archives[recording], self._files[recording], self._starts[index], end, channel)

    def check(self) -> None:
        """Refuse a segment that ends before it starts or, among the first recordings, that its file does not hold."""
        starts, ends, channels = np.asarray(self._starts), np.asarray(self._ends), np.asarray(self._channels)
        is_part = (starts != 0) | ~np.isnan(ends) | (channels >= 0)
        self._read_headers(is_part, HEADERS_READ_ON_OPENING)
        samples, rates, channel_counts = self._headers[self._recordings].T
        first, last = np.round(starts * rates), np.where(np.isnan(ends), samples, np.round(ends * rates))
        fits = (first < last) & (last <= samples) & (last - first <= MAX_SEQUENCE_LENGTH) & (channels < channel_counts)
        doubtful = (starts < 0) | (ends <= starts) | (ends > MAX_SEQUENCE_LENGTH) | (is_part & (rates > 0) & ~fits)
        for index in np.flatnonzero(doubtful).tolist():
            header = self.header(index)
            with self._blamed(index):
                self[index].span(header)

    def header(self, index: int) -> AudioHeader:
        stored = self._headers[self._recordings[index]]
        if not stored.any():
            with self._blamed(index):
                stored[:] = self[index].header()
        return AudioHeader(*stored.tolist())

    def sample_counts(self, rate: int) -> np.ndarray:
        """The length of every segment at `rate`. A header is read only where the corpus gives no end or duration."""
        ends = np.where(np.isnan(self._ends), self.stated_seconds, self._ends)
        self._read_headers(np.isnan(ends))
        samples, rates, _ = self._headers[self._recordings].T
        is_known = rates > 0
        rates = np.where(is_known, rates, rate)
        last = np.where(is_known, np.fmin(np.round(np.asarray(self._ends) * rates), samples), np.round(ends * rates))
        counts = (last - np.round(np.asarray(self._starts) * rates)).astype(np.int64)
        return -(-counts * rate // np.round(rates * np.asarray(self._speeds)).astype(np.int64))

    def signal(self, index: int, rate: int) -> np.ndarray:
        """A segment's samples, resampled to `rate`."""
        with self._blamed(index):
            signal, own_rate = self[index].samples()
            return resampled(signal, round(own_rate * self._speeds[index]), rate)

    def _numbered(self, recordings: Sequence[tuple[Archive, str]]) -> list[int]:
        """A number for each recording. One that was last named long ago gets a new number, which bounds the memory."""
        if len(self._numbers) > RECORDINGS_REMEMBERED:
            self._numbers.clear()
        new = [each for each in dict.fromkeys(recordings) if each not in self._numbers]
        self._numbers.update((each, number) for number, each in enumerate(new, len(self._archives)))
        self._archives += [archive for archive, _ in new]
        self._files.extend([file for _, file in new])
        return [self._numbers[each] for each in recordings]

    def _read_headers(self, wanted: np.ndarray, most: int | None = None) -> None:
        indices = np.flatnonzero(wanted)
        _, firsts = np.unique(np.asarray(self._recordings)[indices], return_index=True)
        for index in indices[firsts[:most]].tolist():
            self.header(index)

    @contextlib.contextmanager
    def _blamed(self, index: int) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self._listed_in[index] == self[index].place:  # No file lists this recording.
                raise
            raise DataError(f"{self._listed_in[index]}, line {self._lines[index]}: {error.message}") from None
