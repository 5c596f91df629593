"""Sequences that lie one after the other in a file, so that a corpus need not fit in memory."""

from __future__ import annotations

import array
import contextlib
import math
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import IO, Any, Protocol

import numpy as np

from rnnframe.datasets.io.ragged import split
from rnnframe.errors import DataError


class ByteFile:
    """A binary file that several threads can read at any position. Unlike a memory map, it adds no resident memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._lock = threading.Lock()
        weakref.finalize(self, _close, file)

    def pieces(self, starts: Iterable[int], sizes: Iterable[int]) -> bytes:
        raw = getattr(self.file, "raw", self.file)  # Buffering would read far more than a short sequence needs.
        seek, read, pieces = raw.seek, raw.read, []
        with self._lock:
            for start, size in zip(starts, sizes, strict=True):
                seek(start)
                pieces.append(read(size))
        return b"".join(pieces)


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # A full disk was already reported when writing failed.
        file.close()


class FrameStore(Protocol):
    """An array of frames on disk, from which spans are read."""

    def gather(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """These spans of frames, one after the other."""


class StoredFrames:
    """An array that is stored in a file as raw bytes, starting at `offset`."""

    def __init__(self, file: ByteFile, dtype: Any, frame_shape: Sequence[int] = (), offset: int = 0) -> None:
        self.file, self.dtype, self.frame_shape, self.offset = file, np.dtype(dtype), tuple(frame_shape), offset

    def gather(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        frame_bytes = self.dtype.itemsize * math.prod(self.frame_shape)
        sizes = lengths.astype(np.int64) * frame_bytes
        data = self.file.pieces((starts * frame_bytes + self.offset).tolist(), sizes.tolist())
        if len(data) != sizes.sum():
            raise DataError(f"{self.file.file.name} was cut short while it was being read")
        return np.frombuffer(data, self.dtype).reshape(lengths.sum(), *self.frame_shape)


class Column:
    """The sequences of one data key, stored one after the other."""

    def __init__(self, frames: FrameStore, lengths: np.ndarray) -> None:
        self.frames, self.lengths = frames, np.ascontiguousarray(lengths, np.int32)
        self._ends = np.cumsum(self.lengths, dtype=np.min_scalar_type(self.lengths.sum(dtype=np.int64)))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._gather(np.array([index]))

    def read(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return split(self._gather(indices), self.lengths[indices])

    def _gather(self, indices: np.ndarray) -> np.ndarray:
        lengths = self.lengths[indices]
        return self.frames.gather(self._ends[indices].astype(np.int64) - lengths, lengths)


class ColumnBuilder:
    """Collects sequences of integers in a temporary file, so that a corpus need not fit in memory."""

    def __init__(self, typecode: str) -> None:
        self._typecode = typecode
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (the column closes it)
        self._stored = ByteFile(self._file)
        self._lengths = array.array("i")

    def append(self, values: Sequence[int]) -> None:
        self._lengths.append(len(values))
        self._write(array.array(self._typecode, values))

    def extend(self, values: np.ndarray, lengths: Iterable[int]) -> None:
        """Append several sequences, whose values come one after the other."""
        self._lengths.extend(lengths)
        self._write(values.astype(self._typecode, copy=False))

    def _write(self, values: Any) -> None:
        try:
            self._file.write(values)
        except OSError as error:
            raise _no_room(error) from None

    def finish(self) -> Column:
        try:
            self._file.flush()
        except OSError as error:
            raise _no_room(error) from None
        return Column(StoredFrames(self._stored, self._typecode), np.asarray(self._lengths, np.int32))


def _no_room(error: OSError) -> DataError:
    return DataError(
        f"cannot keep the corpus in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to another folder"
    )


class Strings:
    """A list of strings in a temporary file: append them, `finish`, then read."""

    def __init__(self) -> None:
        self._builder = ColumnBuilder("B")

    def append(self, text: str) -> None:
        self._builder.append(text.encode(errors="surrogatepass"))

    def extend(self, texts: Iterable[str]) -> None:
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        self._builder.extend(np.frombuffer(b"".join(encoded), np.uint8), map(len, encoded))

    def finish(self) -> None:
        self._column = self._builder.finish()
        self.sizes = self._column.lengths

    def __getitem__(self, index: int) -> str:
        return self._column[index].tobytes().decode(errors="surrogatepass")
