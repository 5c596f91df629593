"""The weights with which a run starts or goes on, as this run's network needs them."""

from __future__ import annotations

import logging

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.checkpoints.frozen import with_frozen_weights
from rnnframe.engine.checkpoints.labels import RowMatcher
from rnnframe.engine.checkpoints.pretrained import pretrained_weights, refuse_without_pretrained
from rnnframe.engine.checkpoints.weights import completed, preloaded, preloads
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.stage import TrainingStage
from rnnframe.engine.training.learner import plans_with_losses
from rnnframe.engine.training.resuming import Start
from rnnframe.errors import some
from rnnframe.network.lora import fitted_to, merged
from rnnframe.storage.guard import MODEL, reading_as

log = logging.getLogger(__name__)


def fit_weights(start: Start, experiment: Experiment, stage: TrainingStage) -> bool:
    """Complete the weights of `start`, and order their rows by this run's labels. Returns whether any row has moved."""
    plan = plans_with_losses(stage)[0]
    if start.weights is None:
        if experiment.pretrained:
            _take_pretrained(start, experiment, stage)
        else:
            refuse_without_pretrained(plan)
        return False
    with reading_as(MODEL):
        weights = with_frozen_weights(start.weights, start.origin, experiment.base)
    matcher = RowMatcher(start.labelling, stage.labelling(plan), start.origin)
    start.weights = matcher.all(weights)
    if matcher.has_moved:  # The rows of adapters and of the optimizer's state are in the old order.
        start.weights, start.optimizer = matcher.all(merged(weights)), start.optimizer and {}
    start.weights = fitted_to(plan.params, start.weights)
    if stage.settings.load_ignore_missing_vars:
        start.weights = stage.with_initial_values(start.weights, plans_with_losses(stage), start.origin)
    return matcher.has_moved


def first_weights(start: Start, stage: TrainingStage) -> Weights:
    """Those of `start`, and before the first step those that are preloaded. Any others are drawn."""
    weights = Weights()
    for plan in plans_with_losses(stage):
        if start.is_beginning and not weights:
            weights = preloaded(stage.settings, plan.params, stage.labeller(plan), training=True)
        weights = dict(completed(plan, weights, start.weights, start.origin, stage.labeller(plan)))
    return weights


def _take_pretrained(start: Start, experiment: Experiment, stage: TrainingStage) -> None:
    assert experiment.pretrained
    plans = plans_with_losses(stage)
    start.weights, new = pretrained_weights(
        experiment.pretrained, [(plan, stage.labeller(plan)) for plan in plans], stage.settings.random_seed
    )
    start.origin = experiment.pretrained.name
    preloaded = tuple(each.prefix for each in preloads(stage.settings).values() if each.init_for_train)
    frozen = {name for name, param in plans[0].params.items() if param.is_frozen}
    if idle := [name for name in new if name in frozen and not name.startswith(preloaded)]:
        cure = "Name them under 'also_train' of 'lora'" if stage.settings.lora else "Take them out of 'freeze'"
        log.warning("new parameters are frozen, so they keep their random values: %s. %s", some(idle), cure)
