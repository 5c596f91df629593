"""Scores of whole datasets, and the task `eval`."""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Callable, Mapping

from rnnframe.datasets import Dataset, plan_batches
from rnnframe.engine.devices import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.feedback import Meter, listed
from rnnframe.engine.feeding import report_dropped, shares
from rnnframe.engine.functions import in_threads
from rnnframe.engine.inference import Trained
from rnnframe.engine.overwriting import check_outputs
from rnnframe.engine.scores import Tally
from rnnframe.engine.settings import Settings
from rnnframe.engine.step import Step
from rnnframe.errors import ConfigError
from rnnframe.network import Mode, Plan
from rnnframe.storage import write_whole

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    trained = Trained(experiment, Mode.EVAL)
    stage, settings = trained.stage, trained.stage.settings
    plan = stage.network.plan(Mode.EVAL)
    if not plan.losses:
        raise ConfigError("there is nothing to score: no layer has a 'loss'")
    specs = stage.datasets_to_score()
    if not specs:
        raise ConfigError("the task 'eval' needs one of the datasets 'dev', 'eval' and 'eval_datasets'")
    check_outputs(experiment, "eval_output_file")
    datasets = {name: experiment.dataset(name, spec, stage.epoch) for name, spec in specs.items()}
    devices = Devices(settings, cluster)
    with devices.mirrored():
        parameters = trained.parameters(plan)
    step = Step(plan, parameters, settings, devices, training=False)
    scores: dict[str, float] = {}
    for name, dataset in datasets.items():
        tally = score(step, plan, dataset, settings, stage.epoch, trained.global_step)
        assert tally is not None
        scores |= (own := tally.scores(name, settings.calculate_exp_loss))
        log.info("%s", listed(own))
    if cluster.is_chief:
        write_scores(settings, scores)


def write_scores(settings: Settings, scores: Mapping[str, object]) -> None:
    if settings.eval_output_file:
        write_whole(settings.eval_output_file, f"{json.dumps(scores, indent=2, ensure_ascii=False)}\n".encode())


def score(
    step: Step,
    plan: Plan,
    dataset: Dataset,
    settings: Settings,
    epoch: int,
    global_step: int,
    must_stop: Callable[[], bool] = lambda: False,
) -> Tally | None:
    """The sums over a dataset, or None if the run was told to stop meanwhile."""
    batches = plan_batches(dataset, settings, epoch=epoch, purpose="eval", extern_data=plan.inputs)
    report_dropped(batches)
    tally = Tally()
    threads = 1 if step.devices.replicas > 1 or settings.eager else step.devices.batches_at_once
    with contextlib.closing(shares(batches, step.devices)) as stream, Meter(f"{dataset.name}", len(batches)) as meter:
        steps = in_threads(lambda parts: step(parts, global_step, must_stop())[0], stream, threads)
        with contextlib.closing(steps):
            for number, (_, measures) in enumerate(steps):
                if measures.must_stop:
                    return None
                tally.add(measures.tally)
                meter.advance(len(batches.indices(number)), tally.loss())
    return tally
