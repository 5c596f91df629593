"""Where training starts: from its saved state, from a checkpoint, or from nothing."""

from __future__ import annotations

import dataclasses
import logging
import os

from rnnframe.engine.checkpoints.abandoned import current_checkpoints
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights, epoch_of, existing_checkpoints, read_checkpoint
from rnnframe.engine.checkpoints.history import EpochRecord, History, history_path, read_history
from rnnframe.engine.checkpoints.labels import Labelling
from rnnframe.engine.checkpoints.selection import checkpoint_of_epoch, last_sound_epoch
from rnnframe.engine.checkpoints.training_state import (
    DamagedState,
    Progress,
    TrainingState,
    previous_state_path,
    read_state,
    state_path,
)
from rnnframe.engine.checkpoints.vocabularies import stored_labelling
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.training.setup_record import Setup
from rnnframe.errors import DataError

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Start:
    progress: Progress
    history: History
    weights: Weights | None = None
    optimizer: Weights | None = None
    """The optimizer's variables. A training state has them, but a checkpoint does not."""
    origin: str = ""
    """The file that the weights come from."""
    labelling: Labelling = dataclasses.field(default_factory=Labelling)
    setup: Setup | None = None

    @property
    def is_beginning(self) -> bool:
        return self.optimizer is None and not self.progress.is_trained


def find_start(settings: Settings) -> Start:
    checkpoints = existing_checkpoints(settings.model)
    path, state = _saved_state(settings.model) if settings.model else ("", None)
    if state:
        # If this is the fallback state, the damaged newer one may have written one more checkpoint.
        newest = state.progress.newest_checkpoint + (path != state_path(settings.model or ""))
        if settings.start_epoch in ("auto", state.progress.start_epoch) and max(checkpoints, default=0) <= newest:
            history, labelling = _history_of(state, settings), state.labelling or Labelling()
            return Start(state.progress, history, state.weights, state.optimizer, path, labelling, state.setup)
    origin, epoch = _checkpoint_to_go_on_from(settings, checkpoints)
    weights = read_checkpoint(origin) if origin else None
    progress = Progress(max(epoch, 1), is_trained=epoch > 0, start_epoch=settings.start_epoch)
    if weights:
        progress.global_step = int(weights.get(GLOBAL_STEP, 0))
    history = read_history(history_path(settings))
    kept = _earlier(history, progress)
    if stale := sorted(history.keys() - kept.keys()):
        log.warning("%s has scores from epoch %d on, which this run will replace", history_path(settings), stale[0])
    return Start(progress, kept, weights, None, origin or "", stored_labelling(origin) if origin else Labelling())


def _saved_state(model: str) -> tuple[str, TrainingState | None]:
    for path in (state_path(model), previous_state_path(model)):
        if not os.path.exists(path):
            break
        try:
            return path, read_state(path)
        except DamagedState as error:
            log.warning("%s; going back to what was saved before it", error)
    return "", None


def _history_of(state: TrainingState, settings: Settings) -> History:
    """The history in the training state, updated from the learning-rate file.

    An epoch whose training scores differ in the file was written by another run, and is ignored.
    """
    try:
        written = _earlier(read_history(history_path(settings)), state.progress)
    except DataError as error:
        log.warning("%s; using the copy in the training state", error)
        return state.history

    def training(record: EpochRecord) -> list[str]:
        return [repr(record.scores[key]) for key in sorted(record.scores) if key.startswith("train_score")]

    own = {epoch: each for epoch, each in written.items() if training(each) == training(state.history.get(epoch, each))}
    return state.history | own


def _earlier(history: History, progress: Progress) -> History:
    """The history without the epochs that will be trained again.

    An entry with a rate but no scores is kept, because the user wrote it to set that epoch's rate.
    """
    last = progress.last_trained_epoch
    return {epoch: record for epoch, record in history.items() if epoch <= last or not record.scores}


def _checkpoint_to_go_on_from(settings: Settings, checkpoints: dict[int, str]) -> tuple[str | None, int]:
    """A checkpoint, if any, and the last epoch that counts as trained."""
    loaded = (epoch_of(settings.load) or 0) if settings.load else 0
    if isinstance(settings.start_epoch, int):
        epoch = settings.start_epoch - 1
        if epoch and (epoch in checkpoints or not settings.load):
            return checkpoint_of_epoch(settings, epoch), epoch
        return settings.load or settings.import_model_train_epoch1, epoch
    own = {epoch: path for epoch, path in current_checkpoints(settings.model).items() if epoch > loaded}
    if own:
        epoch = last_sound_epoch(own)
        return own[epoch], epoch
    return settings.load or settings.import_model_train_epoch1, loaded
