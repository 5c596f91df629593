"""Writes a run's training state and its checkpoints."""

from __future__ import annotations

import logging
from typing import Any

from rnnframe.engine.checkpoints.abandoned import abandon_from, take_back
from rnnframe.engine.checkpoints.files import checkpoint_path, existing_checkpoints, is_sound, write_checkpoint
from rnnframe.engine.checkpoints.frozen import RECORD, FrozenWeights
from rnnframe.engine.checkpoints.history import History
from rnnframe.engine.checkpoints.labels import Labelling
from rnnframe.engine.checkpoints.training_state import Progress, write_state
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.stage import TrainingStage
from rnnframe.engine.training.learner import Learner, training_plans
from rnnframe.engine.training.setup_record import Setup

log = logging.getLogger(__name__)


class Saver:
    """`origin` is the file from which the run started, and `base` the model whose weights LoRA need not store."""

    def __init__(self, model: str, origin: str, base: ModelDescription | None) -> None:
        self.model, self._origin, self._base = model, origin, base
        self._frozen: FrozenWeights | None = None

    def save_state(
        self, stage: TrainingStage, learner: Learner, progress: Progress, history: History, setup: Setup
    ) -> None:
        progress.newest_checkpoint = max([progress.epoch, *existing_checkpoints(self.model)])
        weights = self._weights(learner)
        write_state(self.model, progress, history, weights, learner.optimizer_state, _labelling(stage), setup)
        abandon_from(self.model, progress.epoch)
        if self._origin == checkpoint_path(self.model, progress.epoch - 1):
            take_back(self._origin)

    def save_checkpoint(self, epoch: int, stage: TrainingStage, learner: Learner, global_step: int) -> None:
        write_checkpoint(checkpoint_path(self.model, epoch), self._weights(learner), global_step, _labelling(stage))

    def has_checkpoint(self, epoch: int, learner: Learner, may_differ: bool) -> bool:
        """Whether the epoch's checkpoint can be read and, unless it `may_differ`, holds the learner's weights."""
        if epoch not in existing_checkpoints(self.model):
            return False
        path = checkpoint_path(self.model, epoch)
        weights = {name: value for name, value in self._weights(learner).items() if name != RECORD}
        if is_sound(path, None if may_differ else weights):
            return True
        log.warning("the checkpoint %s is damaged, cut short or outdated; writing it again from the state", path)
        return False

    def forget_network(self) -> None:
        """Call it when a new network is trained, since that may freeze other weights."""
        self._frozen = None

    def _weights(self, learner: Learner) -> dict[str, Any]:
        """Under LoRA, those that are frozen are left out."""
        if not learner.settings.lora:
            return learner.weights
        if self._frozen is None:
            names = [name for name, param in learner.params.items() if param.is_frozen]
            self._frozen = FrozenWeights(self.model, learner.weights, names, self._base)
        return self._frozen.left_out_of(learner.weights)


def _labelling(stage: TrainingStage) -> Labelling:
    return stage.labelling(training_plans(stage)[0])
