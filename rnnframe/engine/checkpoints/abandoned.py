"""Marks the checkpoints that training has left behind by going back to an earlier epoch. None is deleted."""

from __future__ import annotations

import contextlib
import hashlib
import logging
from pathlib import Path

from rnnframe.engine.checkpoints.files import ABANDONED_SUFFIX, INDEX_SUFFIX, existing_checkpoints
from rnnframe.storage import write_whole
from rnnframe.storage.guard import MODEL, is_input, reading_as

log = logging.getLogger(__name__)


def current_checkpoints(model: str | None) -> dict[int, str]:
    """The checkpoints of a model by epoch, without the abandoned ones."""
    return {epoch: path for epoch, path in existing_checkpoints(model).items() if not is_abandoned(path)}


def is_abandoned(path: str) -> bool:
    with contextlib.suppress(OSError), reading_as(MODEL):
        return Path(path + ABANDONED_SUFFIX).read_bytes() == _mark(path)
    return False


def abandon_from(model: str, first_epoch: int) -> None:
    """Mark the checkpoints of this epoch and of the later ones."""
    later = [path for epoch, path in current_checkpoints(model).items() if epoch >= first_epoch]
    for path in later:
        with reading_as(MODEL):
            mark = _mark(path)
        write_whole(path + ABANDONED_SUFFIX, mark)
    if later:
        names = " to ".join(dict.fromkeys([later[0], later[-1]]))
        log.info("abandoned, and used from now on only if a setting names it: %s", names)


def take_back(path: str) -> None:
    """Make a checkpoint current again, since training goes on from it."""
    if is_abandoned(path) and not is_input(path + ABANDONED_SUFFIX):
        Path(path + ABANDONED_SUFFIX).unlink()


def _mark(path: str) -> bytes:
    """The index holds each tensor's checksum, so the mark lapses if another program writes the checkpoint anew."""
    return hashlib.sha256(Path(path + INDEX_SUFFIX).read_bytes()).hexdigest().encode()
