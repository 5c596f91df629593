"""Reads recordings, whole or in segments."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnnframe.datasets.audio.truncation import doubt_about_length, is_cut_short, states_length
from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.files import existing
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import DataError
from rnnframe.limits import MAX_SEQUENCE_LENGTH

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", ".sph", ".au", ".caf", ".w64")
MOST_OVERSHOOT = 0.1
"""A segment may end this many seconds after its recording, because the times in corpora are rounded."""
SAMPLES_AT_ONCE = 1 << 20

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
            if span.start and sound.seekable():
                sound.seek(span.start)
            else:  # Some telephone codecs can only be decoded from their start.
                for position in range(0, span.start, SAMPLES_AT_ONCE):
                    sound.read(min(SAMPLES_AT_ONCE, span.start - position), "int16")
            signal = self._mono(sound, len(span))
            if len(signal) < len(span) and (self.end is not None or states_length(sound, self._bytes)):
                raise self._cut_short()
            if not len(signal) or not np.isfinite(signal).all():
                raise DataError(f"{self.place} has no samples, or some that are not finite")
            return signal, sound.samplerate

    def _mono(self, sound: Any, count: int) -> np.ndarray:
        """Up to `count` samples. The channels are mixed block by block, so that they are never held whole."""
        signal, filled = np.empty(count), 0
        while filled < count and len(block := sound.read(min(count - filled, SAMPLES_AT_ONCE), always_2d=True)):
            signal[filled : filled + len(block)] = (
                block.mean(axis=1) if self.channel is None else block[:, self.channel]
            )
            filled += len(block)
        return signal[:filled]

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """The whole recording's mono signal, `size` samples at a time."""
        with self._sound() as sound:
            count = 0
            while len(channels := sound.read(size, always_2d=True)):
                if not np.isfinite(channels).all():
                    raise DataError(f"{self.place} has some samples that are not finite")
                count += len(channels)
                yield channels.mean(axis=1)
            if count < sound.frames and states_length(sound, self._bytes):
                raise self._cut_short()

    @contextlib.contextmanager
    def _sound(self) -> Iterator[Any]:
        soundfile = needed("soundfile", "audio")
        if self.file.lower().endswith(".raw"):
            raise DataError(f"{self.place} has no header that gives its sample rate; convert it to WAV")
        with contextlib.ExitStack() as stack:
            if self.archive.is_folder:
                source: Any = existing(self.archive.path / self.file)
                if source.is_dir():
                    raise DataError(f"{self.place} is a folder; name the audio files in it")
            else:
                source = stack.enter_context(self.archive.seekable(self.file))
            try:
                with _sound_file_class()(source) as sound:
                    if is_cut_short(sound, self._bytes):
                        raise self._cut_short()
                    if doubt := doubt_about_length(sound, self._bytes):
                        _warn_once(self.place, doubt)
                    yield sound
            except soundfile.LibsndfileError as error:
                raise DataError(f"{self.place} is damaged or no audio file: {error.error_string}") from None

    def _bytes(self, start: int, count: int) -> bytes:
        """Some bytes of the file. A negative start counts from its end."""
        with self.archive.seekable(self.file) as file:
            file.seek(start if start >= 0 else max(file.seek(0, os.SEEK_END) + start, 0))
            return file.read(count)

    def _cut_short(self) -> DataError:
        return DataError(f"{self.place} is cut short: it ends before its last sample; copy or convert it again")


@functools.lru_cache(1 << 16)
def _warn_once(place: str, doubt: str) -> None:
    """A recording is read again in every epoch."""
    log.warning("%s %s", place, doubt)


@functools.cache
def _sound_file_class() -> type:
    base: Any = needed("soundfile", "audio").SoundFile

    class SoundFile(base):
        def seek(self, frames: int, whence: int = os.SEEK_SET) -> int:
            """After each read, soundfile seeks to where it already is, at which the MP3 decoder prints errors."""
            return frames if whence == os.SEEK_SET and frames == self.tell() else super().seek(frames, whence)

    return SoundFile
