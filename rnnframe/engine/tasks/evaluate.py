"""The task `eval`: a checkpoint's scores on the dev and eval data."""

from __future__ import annotations

import logging

from rnnframe.engine.decoding.inference import TrainedNetwork
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.logging import listed
from rnnframe.engine.output_guard import check_outputs
from rnnframe.engine.tasks.hdf_dumps import dump_layers, write_dumps
from rnnframe.engine.tasks.output_files import write_scores
from rnnframe.engine.training.scoring import score
from rnnframe.engine.training.step import BatchStep
from rnnframe.engine.training.validation import Validation, planned_search, wanted_metrics
from rnnframe.errors import ConfigError
from rnnframe.network import Mode

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    trained = TrainedNetwork(experiment, Mode.EVAL)
    stage, settings = trained.stage, trained.stage.settings
    plan = stage.network.plan(Mode.EVAL, likelihoods=settings.calculate_exp_loss)
    if not (plan.losses or dump_layers(trained, Mode.EVAL)):
        raise ConfigError("there is nothing to score: no layer has a 'loss'")
    specs = stage.datasets_to_score()
    if not specs:
        raise ConfigError("the task 'eval' needs one of the datasets 'dev', 'eval' and 'eval_datasets'")
    check_outputs(experiment, "eval_output_file")
    datasets = {name: experiment.dataset(name, spec, stage.epoch) for name, spec in specs.items()}
    devices = Devices(settings, cluster)
    if cluster.is_chief:
        write_dumps(trained, Mode.EVAL, datasets)
    if not plan.losses:
        return
    with devices.mirrored():
        parameters = trained.parameters(plan)
    step = BatchStep(plan, parameters, settings, devices, training=False)
    scores: dict[str, float] = {}
    for name, dataset in datasets.items():
        totals = score(step, dataset, settings, stage.epoch, trained.global_step)
        assert totals is not None
        scores |= (own := totals.scores(name, settings.calculate_exp_loss))
        log.info("%s", listed(own))
    if wanted := wanted_metrics(stage):
        searching = trained.parameters(planned_search(experiment, stage)[0])
        validation = Validation(experiment, stage, {}, searching.variables, devices)
    for name, metrics in wanted.items():
        found = validation.scores(datasets[name], metrics, trained.global_step) or {}
        scores |= (own := {f"{name}_{metric}": value for metric, value in found.items()})
        log.info("%s", listed(own))
    if cluster.is_chief:
        write_scores(settings, scores)
