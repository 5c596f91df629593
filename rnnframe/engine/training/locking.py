"""A file lock that keeps two runs from training the same model at once."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rnnframe.engine.checkpoints.frozen import FROZEN_NAME
from rnnframe.errors import ConfigError
from rnnframe.storage import failed_write, scratch_in

log = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(model: str) -> Iterator[None]:
    """Keep other runs from training `model`. The lock is released when the process ends, even if it is killed."""
    path = Path(f"{model}.lock")
    if (held := _acquired(path, model)) is None:
        log.warning(
            "%s has no file locks, so a run on another machine that trains this model is not noticed", path.parent
        )
        name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
        held = _acquired(Path(tempfile.gettempdir(), f"rnnframe-{name}.lock"), model)
    with held or contextlib.nullcontext():
        _remove_unfinished_saves(path)
        yield


def _acquired(path: Path, model: str) -> contextlib.AbstractContextManager[object] | None:
    """The held lock, or None if the file system has no locks, as Lustre and NFS may be mounted."""
    import filelock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A soft lock is a file that outlives a killed job, and would block its restart on another machine.
        return filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"another run is training {model}; wait for it, or choose another 'model'") from None
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            return None
        raise failed_write(path, error) from error


def _remove_unfinished_saves(lock: Path) -> None:
    """Delete the temporary files of runs that were killed while saving. Each may be as large as the model."""
    for scratch, name in scratch_in(lock.parent).items():
        if re.fullmatch(rf"{re.escape(lock.stem)}\.(state|scores|\d+|{FROZEN_NAME})", name):
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()
