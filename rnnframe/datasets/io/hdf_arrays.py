"""Reads spans of the arrays in HDF files, of which only some are open at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.io.columns import ByteFile, StoredFrames
from rnnframe.datasets.io.ragged import span_indices
from rnnframe.errors import DataError
from rnnframe.storage.guard import note_input

BYTES_WORTH_A_CALL = 2048
DESCRIPTORS_PER_OPEN_FILE = 16
"""A file takes two descriptors, and the process's limit must also suffice for other datasets."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:  # h5py raises all of these.
        reason = "it is a folder; list the files in it" if path.is_dir() else str(error).partition("\n")[0]
        raise DataError(f"{path} is damaged or no HDF file: {reason}") from None


class OpenFile:
    """The two ways into a file. Each is opened on first use, and closes with this object."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._arrays: dict[str, Any] = {}

    @functools.cached_property
    def hdf(self) -> Any:
        import h5py

        return h5py.File(self._path, "r")

    @functools.cached_property
    def plain(self) -> ByteFile:
        return ByteFile(open(self._path, "rb", buffering=0))

    def array(self, name: str) -> Any:
        """The array stays open, because its cache of chunks goes when it closes."""
        if name not in self._arrays:
            self._arrays[name] = self.hdf[name]
        return self._arrays[name]


class OpenFiles:
    """Keeps the most recently used files open, so that a corpus may have more files than a process may open."""

    def __init__(self) -> None:
        limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
        self.of = functools.lru_cache(max(limit // DESCRIPTORS_PER_OPEN_FILE, 2))(functools.partial(_open, {}))


def _open(seen: dict[Path, tuple[str, int, int]], path: Path) -> OpenFile:
    absolute = seen[path][0] if path in seen else os.path.abspath(path)
    status = os.stat(absolute)
    version = absolute, status.st_size, status.st_mtime_ns
    if seen.setdefault(path, version) != version:
        raise DataError(f"{path} was changed while it was being read")
    return OpenFile(absolute)


class HDFArray:
    """An array of frames, in the machine's byte order."""

    def __init__(self, open_files: OpenFiles, path: Path, name: str) -> None:
        self._open_files, self._path, self._name = open_files, path, name
        file = open_files.of(path).hdf
        stored = file[name]
        self._dtype, self._frame_shape = stored.dtype, stored.shape[1:]
        self._offset = _plain_offset(stored, file)

    def gather(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        with reading(self._path):
            file = self._open_files.of(self._path)
            if self._offset is None:
                frames = self._through_library(file.array(self._name), starts, lengths)
            else:
                frames = StoredFrames(file.plain, self._dtype, self._frame_shape, self._offset).gather(starts, lengths)
        return frames.astype(frames.dtype.newbyteorder("="), copy=False)

    def _through_library(self, stored: Any, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        ends = starts + lengths
        first, last = starts.min(), ends.max()
        frame_bytes = self._dtype.itemsize * math.prod(self._frame_shape)
        if (last - first - lengths.sum()) * frame_bytes > len(starts) * BYTES_WORTH_A_CALL:
            # Reading each span separately is twice as fast as one HDF selection of all spans.
            spans = zip(starts.tolist(), ends.tolist(), strict=True)
            return np.concatenate([stored[start:end] for start, end in spans])
        return stored[first:last][span_indices(starts - first, lengths)]


def _plain_offset(stored: Any, file: Any) -> int | None:
    """Where an array lies in this file as NumPy's own bytes, if it does. Reading those is several times faster."""
    import h5py

    is_here = stored.file == file and not file.userblock_size
    is_numpy = stored.dtype.kind != "b" and stored.id.get_type() == h5py.h5t.py_create(stored.dtype)
    return stored.id.get_offset() if stored.size and is_here and is_numpy else None


def check_links(group: Any, path: Path, depth: int = 3) -> None:
    """Refuse links and virtual arrays that lead nowhere. The library would read zeros for such an array."""
    import h5py

    for name in group:
        if (found := group.get(name)) is None:
            link = group.get(name, getlink=True)
            target = f"{link.path!r} in {getattr(link, 'filename', 'the same file')}"
            raise DataError(f"{path}: the link {name!r} leads to {target}, which cannot be opened")
        note_input(found.file.filename)
        if isinstance(found, h5py.Group) and depth > 1 and name in ("targets", "data", "labels"):
            check_links(found, path, depth - 1)
        elif isinstance(found, h5py.Dataset) and found.is_virtual:
            for source in found.virtual_sources():
                _check_source(source.file_name, source.dset_name, Path(found.file.filename), name)


def _check_source(file_name: str, array: str, holder: Path, name: str) -> None:
    import h5py

    beside = holder.parent / file_name, holder.parent / os.path.basename(file_name)
    for place in [holder] if file_name == "." else (*beside, Path(file_name)):
        with contextlib.suppress(OSError), h5py.File(place, "r") as file:
            if file.get(array) is not None:
                return note_input(place)
    raise DataError(f"{holder}: the virtual array {name!r} needs {array!r} in {file_name}, which cannot be opened")
