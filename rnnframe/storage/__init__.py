"""Atomic file writes: a file appears whole or not at all, and never in the place of an input."""

from __future__ import annotations

import contextlib
import gzip
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from rnnframe.errors import UserError
from rnnframe.storage.guard import PathLike, check_write, is_input, note_replaced

GZIP_MAGIC = b"\x1f\x8b"
_SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{8}\.part")


class StorageError(UserError):
    """A file could not be written."""


def failed_write(path: PathLike, reason: object) -> StorageError:
    return StorageError(f"cannot write {path}: {getattr(reason, 'strerror', None) or reason}. Earlier files are intact")


def scratch_beside(target: Path) -> Path:
    """A hidden name that no other process uses, on the file system of `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")


def scratch_in(folder: Path) -> dict[Path, str]:
    """The temporary files that killed processes left in a folder, each with the name that it was meant to get."""
    return {path: match[1] for path in folder.iterdir() if (match := _SCRATCH.fullmatch(path.name))}


def publish(scratch: Path, target: Path) -> None:
    """Flush a file to disk and then rename it, so that a power cut cannot leave an incomplete file under the name."""
    check_write(target)
    note_replaced(target)
    _flush(scratch)
    scratch.replace(target)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path to write to. It becomes `path` if the block ends well, and is removed if not."""
    target, scratch = Path(path), None
    try:
        if _is_stream(target):
            yield target
            return
        check_write(target)
        target = target.resolve() if target.is_symlink() else target
        yield (scratch := scratch_beside(target))
        publish(scratch, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise failed_write(target, error) from error
    finally:
        if scratch:
            with contextlib.suppress(OSError):
                scratch.unlink()


def is_named_gzip(path: PathLike) -> bool:
    return Path(path).suffix == ".gz"


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """An open file that becomes `path` if the block ends well. It is gzipped if that name ends in `.gz`."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        if not is_named_gzip(path):
            yield file
            return
        with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:  # The same content gives the same bytes.
            yield cast(IO[bytes], packed)


@contextlib.contextmanager
def replacing_folder(path: PathLike) -> Iterator[Path]:
    """An empty folder to write to. It takes the place of `path`, and of all that is there, if the block ends well."""
    target, scratch = Path(path).resolve(), None
    try:
        (scratch := scratch_beside(target)).mkdir()
        note_replaced(scratch)  # A file in it is no input, even if it is read back.
        yield scratch
        for file in filter(Path.is_file, scratch.rglob("*")):
            _flush(file)
        _swap_in(scratch, target)
    except OSError as error:
        raise failed_write(path, error) from error
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


def _swap_in(scratch: Path, target: Path) -> None:
    """A folder that holds files cannot be replaced by one rename, so it is moved aside, and back after a failure."""
    old = scratch_beside(target)
    try:
        if target.exists():
            target.rename(old)
        scratch.rename(target)
    finally:
        if old.exists():
            shutil.rmtree(old, ignore_errors=True) if target.exists() else old.rename(target)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_whole(path: PathLike, content: bytes) -> None:
    if is_input(path) and os.path.isfile(path) and Path(path).read_bytes() == content:
        return  # A model's vocabulary, for one, is stored where it was read from.
    with writing(path) as file:
        file.write(content)


def check_writable(path: PathLike) -> None:
    """Fail now, and not after hours of work, if a result cannot be written."""
    target = Path(path)
    folder = next((parent for parent in target.absolute().parents if parent.exists()), target)
    if not _is_stream(target) and (target.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK)):
        raise StorageError(f"cannot write {target}: it must be a file in a folder that can be written to")


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def has_config_suffix(path: PathLike) -> bool:
    """Whether a file's name says that it is a config, and so is code."""
    return Path(path).suffix.lower() in (".py", ".config", ".cfg", ".conf")
