"""The setting `cleanup_old_models`: decides which old checkpoints are kept, and deletes the others."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence

from rnnframe.engine.checkpoints.abandoned import current_checkpoints
from rnnframe.engine.checkpoints.files import checkpoint_files, remove_checkpoint
from rnnframe.engine.checkpoints.history import History
from rnnframe.engine.checkpoints.ranking import find_key, ranked_epochs, scores_by_epoch
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import blame
from rnnframe.options import Configurable, option
from rnnframe.storage.guard import is_input

log = logging.getLogger(__name__)


class Cleanup(Configurable):
    """The keys of the setting `cleanup_old_models`."""

    keep_last_n: int = option(2, "Keep so many of the latest checkpoints.", minimum=1)
    keep_best_n: int = option(4, "Keep so many of the best by each score.", minimum=0)
    keep: Sequence[int] | None = option(None, "Keep these epochs. By default 5, 10, 20, 40 and every 80th.")
    ignore_score_keys: Sequence[str] = option((), "Scores that make no checkpoint one of the best.")

    @classmethod
    def of(cls, settings: Settings) -> Cleanup | None:
        given = settings.cleanup_old_models
        given = given[0] if isinstance(given, tuple) else given
        with blame("setting 'cleanup_old_models'"):
            return cls(given if isinstance(given, dict) else {}) if given else None

    def kept(self, epochs: Collection[int], history: History) -> set[int]:
        milestones = {5, 10, 20, 40, *range(0, max(epochs) + 1, 80)} if self.keep is None else {0, *self.keep}
        kept = milestones | set(sorted(epochs)[-self.keep_last_n :])
        keys = {key for epoch in epochs if epoch in history for key in history[epoch].scores}
        for key in keys - {find_key(ignored, keys) for ignored in self.ignore_score_keys}:
            if len(set(scores_by_epoch(history, key).values())) > 1:
                kept.update([epoch for epoch in ranked_epochs(history, key) if epoch in epochs][: self.keep_best_n])
        return kept

    def run(self, model: str, history: History, current: int) -> None:
        """Delete the checkpoints that are not kept. Abandoned ones and those after the `current` epoch stay."""
        found = {epoch: path for epoch, path in current_checkpoints(model).items() if epoch <= current}
        for epoch in sorted(found.keys() - self.kept(found, history)) if found else ():
            if any(map(is_input, checkpoint_files(found[epoch]))):
                continue  # The config names it, as with 'load' or 'preload_from_files'.
            remove_checkpoint(found[epoch])
            log.info("deleted %s (cleanup_old_models)", found[epoch])
