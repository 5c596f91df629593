"""A file lock that keeps two runs from training the same model at once."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from rnnframe.errors import ConfigError
from rnnframe.storage import failed_write, scratch_in


@contextlib.contextmanager
def locked(model: str) -> Iterator[None]:
    """Keep other runs from training `model`. The lock is released when the process ends, even if it is killed."""
    import filelock

    path = Path(f"{model}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"another run is training {model}; wait for it, or choose another 'model'") from None
    except OSError as error:
        raise failed_write(path, error) from error
    with held:
        _remove_unfinished_saves(path)
        yield


def _remove_unfinished_saves(lock: Path) -> None:
    """Delete the temporary files of runs that were killed while saving. Each may be as large as the model."""
    for scratch, name in scratch_in(lock.parent).items():
        if re.fullmatch(rf"{re.escape(lock.stem)}\.(state|scores|\d+)", name):
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()
