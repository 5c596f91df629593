"""Which of a model's checkpoints a run uses."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from rnnframe.engine.checkpoints.abandoned import current_checkpoints, is_abandoned
from rnnframe.engine.checkpoints.files import existing_checkpoint, existing_checkpoints, is_sound
from rnnframe.engine.checkpoints.ranking import best_epochs
from rnnframe.engine.checkpoints.weights import preloads
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import DataError

log = logging.getLogger(__name__)


def chosen_checkpoints(settings: Settings, pretraining_epochs: int = 0) -> list[str]:
    """The checkpoints that a task other than training uses, oldest first.

    If there are several, they are averaged. If there are none, the weights come from
    `pretrained` or `preload_from_files`, or are drawn.
    """
    if settings.load and settings.load_epoch is None:
        return [existing_checkpoint(settings.load)]
    found = current_checkpoints(settings.model)
    if not found and (abandoned := existing_checkpoints(settings.model)):
        if not isinstance(settings.load_epoch, int):
            raise DataError(
                f"no weights to use: training has started again, and has no checkpoint yet. To use the abandoned "
                f"{abandoned[max(abandoned)]}, set 'load_epoch' to {max(abandoned)}"
            )
        return [checkpoint_of_epoch(settings, settings.load_epoch)]
    if not found and settings.pretrained is not None and settings.load_epoch in (None, "best"):
        return []
    if not found and settings.load_epoch is None and settings.allow_random_model_init:
        return []
    if not found and settings.load_epoch is None and any(not p.init_for_train for p in preloads(settings).values()):
        return []
    if not found:
        where = f"there is no checkpoint {settings.model}.001 or later" if settings.model else "'model' is not set"
        raise DataError(f"no weights to use: {where}. Train first, or name a checkpoint with 'load'")
    if settings.load_epoch == "best":
        first, *others = best_epochs(settings, found)
    else:
        first = last_sound_epoch(found) if settings.load_epoch is None else settings.load_epoch
        others = [epoch for epoch in reversed(found) if epoch < first and first in found]
    # The initial weights and the checkpoints of pretraining are left out of an average.
    others = [epoch for epoch in others if min(epoch, first) > pretraining_epochs][: settings.averaged_epochs - 1]
    return [checkpoint_of_epoch(settings, epoch) for epoch in sorted([first, *others])]


def checkpoint_of_epoch(settings: Settings, epoch: int) -> str:
    found = existing_checkpoints(settings.model)
    if epoch not in found:
        raise DataError(f"{settings.model} has no checkpoint of epoch {epoch}; it has {list(found) or 'none'}")
    if is_abandoned(found[epoch]):
        log.warning("%s is from a run that was abandoned when training went back to an earlier epoch", found[epoch])
    return found[epoch]


def last_sound_epoch(checkpoints: Mapping[int, str]) -> int:
    """The latest epoch whose checkpoint can be read.

    The earliest is returned unchecked, so that loading it reports the damage if all are damaged.
    """
    for epoch in sorted(checkpoints)[:0:-1]:
        if is_sound(checkpoints[epoch]):
            return epoch
        log.warning("the checkpoint %s is damaged or cut short; going back to the one before it", checkpoints[epoch])
    return min(checkpoints)
