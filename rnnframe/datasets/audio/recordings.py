"""Reads recordings, whole or in segments."""

from __future__ import annotations

import contextlib
import logging
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.files import existing
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import DataError
from rnnframe.limits import MAX_SEQUENCE_LENGTH

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", ".sph", ".au", ".caf", ".w64")
MOST_OVERSHOOT = 0.1
"""A segment may end this many seconds after its recording, because the times in corpora are rounded."""
MOST_BYTES_MISSING = 128
"""Some programs count the header into the size of the samples."""

_UNKNOWN_LENGTH = 2**62
_STREAMED_SIZES = (0x7F000000, 0x7FFF0000, 0x80000000, 0xFFFF0000)
"""A program that writes to a pipe cannot know the size, and puts one of these, or a little more, into the header."""
_WRONG_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)

log = logging.getLogger(__name__)


class AudioHeader(NamedTuple):
    samples: int
    rate: int
    channels: int


class Segment(NamedTuple):
    """A stretch of a recording, in seconds. By default it is the whole recording, with its channels mixed into one."""

    archive: Archive
    file: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    """Channels count from 0."""

    @property
    def is_whole(self) -> bool:
        return not self.start and self.end is None and self.channel is None

    @property
    def place(self) -> str:
        return self.archive.place(self.file)

    def header(self) -> AudioHeader:
        """What the recording's header says. Nothing is decoded."""
        with self._sound() as sound:
            return AudioHeader(sound.frames, sound.samplerate, sound.channels)

    def span(self, header: AudioHeader) -> range:
        """The positions of the segment's samples. A segment that its recording does not hold is refused."""
        if not header.samples:
            raise DataError(f"{self.place} has no samples")
        seconds = header.samples / header.rate
        end = seconds if self.end is None else self.end
        segment = f"the segment from {self.start:g} s to {end:g} s"
        if not (0 <= self.start < seconds and math.isfinite(end) and end <= seconds + MOST_OVERSHOOT):
            raise DataError(f"{segment} lies outside {self.place}, which lasts {seconds:g} s")
        if self.channel is not None and not 0 <= self.channel < header.channels:
            raise DataError(f"{self.place} has no channel {self.channel}: it has {header.channels}, counted from 0")
        span = range(round(self.start * header.rate), min(round(end * header.rate), header.samples))
        if not span:
            raise DataError(f"{segment} of {self.place} must end after it starts")
        if len(span) > MAX_SEQUENCE_LENGTH:
            raise DataError(f"{self.place} has over {MAX_SEQUENCE_LENGTH:,} samples; cut it into segments")
        return span

    def samples(self) -> tuple[np.ndarray, int]:
        """The segment's samples and their rate. The rest of the recording is not read."""
        with self._sound() as sound:
            span = self.span(AudioHeader(sound.frames, sound.samplerate, sound.channels))
            if span.start:
                sound.seek(span.start)
            channels = sound.read(len(span), always_2d=True)
            if len(channels) < len(span) and not self._has_estimated_length(sound):
                raise self._cut_short()
            signal = channels.mean(axis=1) if self.channel is None else channels[:, self.channel]
            if not len(signal) or not np.isfinite(signal).all():
                raise DataError(f"{self.place} has no samples, or some that are not finite")
            return signal, sound.samplerate

    @contextlib.contextmanager
    def _sound(self) -> Iterator[Any]:
        soundfile = needed("soundfile", "audio")
        if self.file.lower().endswith(".raw"):
            raise DataError(f"{self.place} has no header that gives its sample rate; convert it to WAV")
        with contextlib.ExitStack() as stack:
            if self.archive.is_folder:
                source: Any = existing(self.archive.path / self.file)
            else:
                source = stack.enter_context(self.archive.seekable(self.file))
            try:
                with soundfile.SoundFile(source) as sound:
                    self._check_complete(sound)
                    yield sound
            except soundfile.LibsndfileError as error:
                raise DataError(f"{self.place} is damaged or no audio file: {error.error_string}") from None

    def _check_complete(self, sound: Any) -> None:
        """libsndfile reads what is left of a truncated file without an error, and only notes the loss in its log."""
        notes = sound.extra_info
        for promised, found in (map(int, sizes) for sizes in _WRONG_SIZE.findall(notes)):
            is_streamed = any(0 <= promised - size <= 0xFFFF for size in _STREAMED_SIZES)
            if promised - found > MOST_BYTES_MISSING and not is_streamed:
                raise self._cut_short()
        count = re.search(rb"sample_count -i (\d+)", self._first_bytes(1024)) if sound.format == "NIST" else None
        if sound.frames >= _UNKNOWN_LENGTH or (count and int(count[1]) > sound.frames):
            raise self._cut_short()
        if "lacks an end-of-stream" in notes:
            if "Junk after the last page" in notes:
                raise self._cut_short()
            log.warning("%s may be cut short: its last page does not end the stream", self.place)

    def _has_estimated_length(self, sound: Any) -> bool:
        """An MP3 file states its length only in an optional first frame. Without it, a whole file may seem short."""
        if sound.format != "MP3" or self.end is not None:
            return False
        return not re.search(rb"\0(Xing|Info)\0", self._first_bytes(1 << 20))

    def _first_bytes(self, count: int) -> bytes:
        with self.archive.open(self.file) as file:
            return file.read(count)

    def _cut_short(self) -> DataError:
        return DataError(f"{self.place} is cut short: it ends before its last sample; copy or convert it again")
