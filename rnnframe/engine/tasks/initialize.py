"""The task `initialize_model`: the weights with which training would start, as the checkpoint `model` itself."""

from __future__ import annotations

import logging

from rnnframe.engine.checkpoints.files import checkpoint_files, write_checkpoint
from rnnframe.engine.devices.strategy import Cluster
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.training.first_weights import first_weights, fit_weights
from rnnframe.engine.training.learner import plans_with_losses
from rnnframe.engine.training.resuming import find_start
from rnnframe.errors import ConfigError
from rnnframe.network.lora import merged
from rnnframe.network.parameters import check_memory

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    if not cluster.is_chief:
        return
    model = experiment.settings.model
    if not model:
        raise ConfigError("the task 'initialize_model' needs 'model', the checkpoint to write")
    if checkpoint_files(model):
        raise ConfigError(f"the checkpoint {model} exists already")
    start = find_start(experiment.settings)
    stage = experiment.stage(start.progress.epoch)
    training, scoring = plans_with_losses(stage)
    check_memory(params := scoring.params | training.params)
    fit_weights(start, experiment, stage)
    given, seed = first_weights(start, stage), stage.settings.random_seed
    weights = {name: given[name] if name in given else param.initial_value(seed) for name, param in params.items()}
    weights = {name: value.astype(params[name].dtype) for name, value in weights.items()}
    write_checkpoint(model, merged(weights), start.progress.global_step, stage.labelling(training))
    experiment.model_files.store(model)
    log.info("wrote %s", model)
