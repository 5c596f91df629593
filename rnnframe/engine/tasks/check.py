"""The task `check`: one training step and one search on made-up inputs. It reads no corpus and writes nothing."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Protocol, cast

import numpy as np

from rnnframe.core.refused import Unsupported
from rnnframe.datasets import Batch
from rnnframe.datasets.registry import check_classes
from rnnframe.engine.checkpoints.training_state import Progress
from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.devices.tracing import to_numpy, traced
from rnnframe.engine.experiment import ConfigVariables, Experiment
from rnnframe.engine.input_pipeline import Shard, program_inputs, within_memory
from rnnframe.engine.made_up_inputs import made_up_batch
from rnnframe.engine.stage import TrainingStage, output_layers
from rnnframe.engine.training.learner import Diverged, Learner, training_plans
from rnnframe.engine.training.learning_rate import StepRate
from rnnframe.engine.training.trainer import checked_for_training
from rnnframe.errors import DataError, UserError
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Program
from rnnframe.search.choice import Choice

_DATASET_OF_TASK = {
    "search": "search_data",
    "score": "search_data",
    "forward": "forward_data",
    "compute_priors": "train",
}

log = logging.getLogger(__name__)


class CheckedConfig(ConfigVariables, Protocol):
    own_task: str

    def for_task(self, task: str) -> ConfigVariables | None: ...


def run(experiment: Experiment, cluster: Cluster) -> None:
    """Run the check.

    A failure in the config's own task is an error. A failure in another task, or for lack of a file, is only a warning.
    """
    if not cluster.is_chief:
        return
    config = cast(CheckedConfig, experiment.config)
    task, unchecked = config.own_task, []

    @contextlib.contextmanager
    def excusing(part: str, *errors: type[UserError]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            log.warning("%s cannot be checked: %s", part, error)
            unchecked.append(part)

    def for_task(name: str) -> Experiment:
        variant = config.for_task(name)
        return Experiment(variant, trains=False) if variant else experiment

    own, trained = for_task(task), None
    with excusing("training", *([UserError] if task in ("search", "score", "forward", "compute_priors") else [])):
        trained = _train_if_possible(own)
    if trained is None:
        Devices(own.settings, Cluster())
    parameters = trained or Parameters(own.settings.random_seed)
    if task in ("search", "score"):
        _infer(own, Mode.SEARCH, parameters)
    elif task in ("forward", "compute_priors"):
        _infer(own, Mode.FORWARD, parameters)
    elif (plan := own.final_plan(Mode.TRAIN)).searches:
        # A model that feeds back continuous frames, as in speech synthesis, often has its input text under the default
        # target key, which a search does not provide. Any failure of its search is therefore only a warning.
        kinds = {layer.given.get("input_type") for layer in plan.layers if isinstance(layer, Choice)}
        with excusing("the search", *([UserError] if kinds == {"regression"} else [DataError, Unsupported])):
            _infer(for_task("search"), Mode.SEARCH, parameters)
    elif trained is None:
        log.warning("there is nothing to train: no loss, or no trainable parameter")
        _infer(own, Mode.FORWARD, parameters)
    rest = f", apart from {' and '.join(unchecked)}" if unchecked else ""
    if refused := _refused_datasets(own, task):
        log.info("the network works%s, but the task %r will refuse %s", rest, task, " and ".join(map(repr, refused)))
    else:
        log.info("the config works%s", rest)


def _refused_datasets(experiment: Experiment, task: str) -> list[str]:
    """The names of the task's datasets whose classes cannot be used. Each gets a warning."""
    stage, refused = experiment.final_stage(), []
    settings, own = stage.settings, _DATASET_OF_TASK.get(task)
    if own is None:
        specs = {"train": stage.datasets_of_training(), "eval": stage.datasets_to_score()}.get(task, {})
    elif own == "search_data" and settings.test_sets:
        specs = dict(settings.test_sets)
    else:
        specs = settings.values([own if getattr(settings, own) is not None else "eval"])
    for name, spec in specs.items():
        try:
            check_classes(getattr(settings, spec) if spec in ("train", "dev", "eval") else spec)
        except UserError as error:
            log.warning("%r: %s", name, error)
            refused.append(name)
    return refused


def _train_if_possible(experiment: Experiment) -> Parameters | None:
    plan = experiment.final_stage().network.plan(Mode.TRAIN)
    if not any(loss.value for loss in plan.losses.values()) or not any(x.trainable for x in plan.params.values()):
        return None
    checked_for_training(experiment)
    for epoch in range(1, experiment.pretraining_epochs + 1):
        training_plans(experiment.stage(epoch))
    stage = experiment.final_stage()
    return _train(stage, Devices(stage.settings, Cluster()))


def _train(stage: TrainingStage, devices: Devices) -> Parameters:
    learner, progress = Learner(stage, devices, {}), Progress(stage.epoch, loss_scale=1.0)
    shards = [Shard(made_up_batch(learner.plan))] * devices.replicas
    with _naming_the_layer(learner.step.program, shards[0].batch):
        measures, changes = learner.step(shards, 0)
    if not np.isfinite(measures.objective):
        raise Diverged(f"the loss is not finite on made-up inputs: {learner.step.culprit(shards, 0)}")
    # The schedule is evaluated only to check it. The update uses a rate of 0, so the search gets sane weights.
    StepRate(stage.settings, stage.settings.learning_rate, stage.epoch, 0, 1)(0)
    learner.learn(shards, measures, changes, 0.0, progress)
    log.info("one training step of %s works, with a loss of %.4f", learner.size, measures.totals.loss())
    return learner.parameters


def _infer(experiment: Experiment, mode: Mode, parameters: Parameters) -> None:
    stage = experiment.final_stage()
    layers = output_layers(stage.settings, mode)
    plan = (
        GuidedSearch(experiment, stage, layers).configured()[0] if mode is Mode.SEARCH else experiment.final_plan(mode)
    )
    parameters.ensure(plan.params)
    program, batch = Program(plan, parameters, stage.settings), made_up_batch(plan)
    step = traced(lambda x: program.run(x, tf.constant(0, "int64")).outputs, [program.signature], stage.settings.eager)
    with within_memory(batch), _naming_the_layer(program, batch):
        to_numpy(step(program_inputs(program, batch)))
    log.info(
        "one %s for layer %s works",
        "search" if mode is Mode.SEARCH else "forward pass",
        *map(repr, [*plan.outputs][:1]),
    )


@contextlib.contextmanager
def _naming_the_layer(program: Program, batch: Batch) -> Iterator[None]:
    """If a graph fails, run the batch again eagerly, so that the error names the layer that caused it."""
    try:
        yield
    except tf.errors.InvalidArgumentError:
        program.first_non_finite(program_inputs(program, batch), tf.constant(0, "int64"))
        raise
