"""Keeps the arrays that were computed from a large file, so that the next run need not parse it.

A cache is a NumPy archive of plain arrays, which is never unpickled. It holds the format's version and the SHA-256 of
the file, and is computed again if either differs or the archive is damaged.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rnnframe.storage import StorageError, replacing

SMALLEST_CACHED_BYTES = 1 << 18
SUFFIX = ".rnnframe-cache.npz"

Arrays = dict[str, np.ndarray]


def cached(path: Path, version: int, compute: Callable[[Path], Arrays]) -> Arrays:
    if not (path.is_file() and os.access(path, os.R_OK)) or path.stat().st_size < SMALLEST_CACHED_BYTES:
        return compute(path)
    stamp, places = _stamp(path, version), _places(path)
    for place in places:
        if arrays := _read(place, stamp):
            return arrays
    arrays = compute(path)
    if _stamp(path, version) == stamp:  # Otherwise the file was changed while it was parsed.
        for place in places:
            with contextlib.suppress(StorageError):
                _write(place, stamp, arrays)
                break
    return arrays


def _stamp(path: Path, version: int) -> str:
    with path.open("rb") as file:
        return f"{version} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _places(path: Path) -> list[Path]:
    """Beside the file or, for a folder that is read-only, among the user's caches."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
    return [path.with_name(path.name + SUFFIX), caches / "rnnframe" / (name + SUFFIX)]


def _read(place: Path, stamp: str) -> Arrays | None:
    try:
        with place.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if archive["stamp"].item() == stamp:
                return {name: archive[name] for name in archive.files if name != "stamp"}
    except Exception:  # A damaged archive can raise nearly any exception.
        pass
    return None


def _write(place: Path, stamp: str, arrays: Arrays) -> None:
    if place.is_symlink():  # In a shared folder, another user's link must not lead this write to some other file.
        raise StorageError(f"{place} is a link")
    with replacing(place) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, stamp=stamp, **arrays)
