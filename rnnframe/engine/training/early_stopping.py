"""Early stopping, and the monitored score, which also controls the learning rate."""

from __future__ import annotations

import logging
import math

from rnnframe.engine.checkpoints.history import History
from rnnframe.engine.checkpoints.ranking import metric_of, monitored_key, ranked_epochs, scores_by_epoch
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.scores import planned_keys
from rnnframe.engine.stage import TrainingStage
from rnnframe.engine.training.learner import training_plans
from rnnframe.engine.training.validation import wanted_metrics
from rnnframe.errors import ConfigError

EPOCHS_TO_BE_CONSTANT = 3

log = logging.getLogger(__name__)


def key_to_monitor(stage: TrainingStage) -> str:
    """The key of the monitored score, including its layer's name. It is an error if the config names no real score."""
    settings, (training, scoring) = stage.settings, training_plans(stage)
    keys = planned_keys(training, "train", settings.calculate_exp_loss)
    for name in stage.datasets_to_score():
        keys |= planned_keys(scoring, name, settings.calculate_exp_loss)
    keys |= {f"{name}_{x}": f"{name}_{x}" for name, metrics in wanted_metrics(stage).items() for x in metrics}
    key = monitored_key(settings, keys, keys)
    assert key is not None
    return keys[key]


def key_in_stage(stage: TrainingStage, final_key: str) -> str:
    """The key of the monitored score in `stage`, or `final_key` if this stage of pretraining lacks that score."""
    try:
        return key_to_monitor(stage)
    except ConfigError:
        return final_key


def steers(settings: Settings) -> bool:
    return settings.learning_rate_control != "constant" or settings.early_stopping is not None


def warn_if_useless(history: History, key: str, epoch: int) -> None:
    scores = scores_by_epoch(history, key)
    if epoch not in scores:
        return
    recent = [scores.get(earlier) for earlier in range(epoch - EPOCHS_TO_BE_CONSTANT + 1, epoch + 1)]
    is_idle = scores[epoch] == 0 and not metric_of(key)  # Decoding may well give 0, and move on from there.
    if math.isnan(scores[epoch]) or is_idle or len(set(recent)) == 1:
        state = "is NaN" if math.isnan(scores[epoch]) else f"is constant at {scores[epoch]:g}"
        log.warning("the watched score %s %s; 'learning_rate_control_error_measure' can name another", key, state)


def has_stalled(settings: Settings, history: History, key: str, epoch: int, pretraining_epochs: int) -> bool:
    """Whether `early_stopping` ends the run after `epoch`."""
    ranked = [each for each in ranked_epochs(history, key) if pretraining_epochs < each <= epoch]
    if settings.early_stopping is None or not ranked or epoch - ranked[0] < settings.early_stopping:
        return False
    if metric_of(key) and epoch not in ranked:  # The next decoding may still show an improvement.
        return False
    log.info("stopping early: %s has not improved since epoch %d", key, ranked[0])
    return True
