"""Reads audio files, from a folder or a zip archive."""

from __future__ import annotations

import contextlib
import io
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnnframe.datasets.io.files import decode_lines, existing, opened
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import DataError
from rnnframe.limits import MAX_SEQUENCE_LENGTH

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".sph")


class Archive:
    """A folder, or a zip file that stands for one."""

    def __init__(self, path: Path) -> None:
        self.path, self._zip = existing(path), None
        if not self.path.is_dir():
            with self._unzipping(self.path):
                self._zip = zipfile.ZipFile(self.path)
            weakref.finalize(self, self._zip.close)

    def names(self) -> list[str]:
        """The sorted names of the files at any depth, without hidden ones such as `.DS_Store`."""
        if self._zip:
            names = [name for name in self._zip.namelist() if not name.endswith("/")]
        else:
            names = [path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file()]
        return sorted(name for name in names if not name.rpartition("/")[2].startswith("."))

    def __contains__(self, name: str) -> bool:
        try:
            return bool(self._zip.getinfo(name)) if self._zip else (self.path / name).is_file()
        except (KeyError, OSError):
            return False

    def place(self, name: str) -> str:
        return str(self.path / name)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if self._zip and name not in self:
            raise DataError(f"{self.path} has no file {name!r}")
        with self._unzipping(self.path / name), self._zip.open(name) if self._zip else opened(self.path / name) as file:
            yield file

    def lines(self, name: str) -> Iterator[str]:
        with self.open(name) as file:
            yield from decode_lines(file, self.place(name))

    def measure(self, name: str) -> tuple[int, int]:
        """A recording's number of samples and its sample rate."""
        with self._sound(name) as sound:
            return sound.frames, sound.samplerate

    def samples(self, name: str) -> tuple[np.ndarray, int]:
        """A recording, its channels mixed into one, and its sample rate."""
        with self._sound(name) as sound:
            signal = sound.read(always_2d=True).mean(axis=1)
            if not len(signal) or not np.isfinite(signal).all():
                raise DataError(f"{self.place(name)} has no samples, or some that are not finite")
            return signal, sound.samplerate

    @contextlib.contextmanager
    def _sound(self, name: str) -> Iterator[Any]:
        soundfile = needed("soundfile", "audio")
        if self._zip:
            with self.open(name) as file:
                source: Any = io.BytesIO(file.read())
        else:
            source = existing(self.path / name)
        try:
            with soundfile.SoundFile(source) as sound:
                if sound.frames > MAX_SEQUENCE_LENGTH:
                    raise DataError(f"{self.place(name)} is cut short, or has over {MAX_SEQUENCE_LENGTH:,} samples")
                yield sound
        except soundfile.LibsndfileError as error:
            raise DataError(f"{self.place(name)} is damaged or no audio file: {error.error_string}") from None

    @staticmethod
    @contextlib.contextmanager
    def _unzipping(path: Path) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
            raise DataError(f"cannot unzip {path}: {error}") from None
