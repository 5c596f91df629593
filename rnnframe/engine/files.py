"""Files that appear whole or not at all, and the lock on a model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rnnframe.errors import ConfigError, UserError


class StorageError(UserError):
    """A file could not be written."""


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path to write to. It becomes `path` if the block ends well, and is removed if not."""
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):  # a device or a pipe
        yield Path(path)
        return
    target = Path(os.path.realpath(path) if os.path.islink(path) else path)
    scratch = target.with_name(f".{target.name}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        publish(scratch, target)
    except OSError as error:
        raise StorageError(f"cannot write {target}: {error.strerror or error}. Earlier files are intact") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def publish(scratch: Path, target: Path) -> None:
    """Rename a file once its content is on the disk, so that a power cut cannot leave the name without it."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    scratch.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now, and not after hours of work, if a result cannot be written."""
    target = Path(path)
    if target.is_char_device() or target.is_fifo():
        return
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if target.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StorageError(f"cannot write {target}: it must be a file in a folder that can be written to")


@contextlib.contextmanager
def locked(model: str) -> Iterator[None]:
    """Keep other runs from training `model`. The lock dies with its process, however that ends."""
    import filelock

    path = Path(f"{model}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"another run is training {model}; wait for it, or choose another 'model'") from None
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from error
    with held:
        yield
