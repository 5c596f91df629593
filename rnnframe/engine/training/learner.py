"""The weights of one training stage, with its traced steps and its optimizer."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rnnframe.core.params import Param
from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.checkpoints.training_state import Progress
from rnnframe.engine.config.returnn_settings import refuse_unsupported
from rnnframe.engine.devices.strategy import Devices
from rnnframe.engine.input_pipeline import Shard, counted
from rnnframe.engine.stage import TrainingStage
from rnnframe.engine.training.optimizers import update_rule
from rnnframe.engine.training.step import BatchStep, Measures, batch_holds
from rnnframe.engine.training.updater import Changes, Updater
from rnnframe.errors import ConfigError, UserError
from rnnframe.network import Mode, Parameters, Plan
from rnnframe.network.lora import adapted, adapter_names
from rnnframe.network.parameters import check_memory

STEPS_TO_RAISE_LOSS_SCALE = 2000
LARGEST_LOSS_SCALE = 2.0**24

log = logging.getLogger(__name__)


class Diverged(UserError):
    """A loss or a gradient is not finite."""


def training_plans(stage: TrainingStage) -> tuple[Plan, Plan]:
    """`plans_with_losses`, for a network that can be trained."""
    refuse_unsupported(stage.changes, "train")
    plan = stage.network.plan(Mode.TRAIN, likelihoods=stage.settings.calculate_exp_loss)
    plan.check_runnable()
    if not any(loss.value for loss in plan.losses.values()):
        raise ConfigError("there is nothing to train: no layer has a 'loss'")
    if not any(param.trainable for param in plan.params.values()):
        raise ConfigError("there is nothing to train: the network has no trainable parameters")
    return plans_with_losses(stage)


def plans_with_losses(stage: TrainingStage) -> tuple[Plan, Plan]:
    """The plans for training and for scoring."""
    likelihoods = stage.settings.calculate_exp_loss
    plan = stage.network.plan(Mode.TRAIN, likelihoods=likelihoods)
    return plan, with_adapters(stage.network.plan(Mode.EVAL, likelihoods=likelihoods), plan.params)


def with_adapters(plan: Plan, trained: Mapping[str, Param]) -> Plan:
    """A plan that also reads those of LoRA's adapters among `trained` that belong to its matrices."""
    adapters = (each for name in adapted(trained) if name in plan.params for each in adapter_names(name))
    return dataclasses.replace(plan, params=plan.params | {name: trained[name] for name in adapters})


class Learner:
    def __init__(self, stage: TrainingStage, devices: Devices, weights: Mapping[str, Any]) -> None:
        self.settings, self.devices = stage.settings, devices
        self.plan, self.scoring_plan = training_plans(stage)
        self.params = {**self.scoring_plan.params, **self.plan.params}
        if devices.kind == "CPU":  # TensorFlow may crash if it cannot allocate the optimizer's state.
            check_memory(self.params, trained_copies=1 + len(update_rule(self.settings).slot_names()))
        self.parameters = Parameters(self.settings.random_seed)
        with devices.mirrored():
            self.parameters.ensure(self.params, weights)
        variables = self.parameters.variables
        trainable = [name for name, param in self.plan.params.items() if param.trainable]
        own = {name: options for name in trainable if (options := self.plan.params[name].updater_opts)}
        self._updaters = [
            Updater(
                self.settings, {name: devices.copies(x)[i] for name, x in variables.items()}, trainable, device, own
            )
            for i, device in enumerate(devices.names)
        ]
        self._has_skipped = False

    @functools.cached_property
    def step(self) -> BatchStep:
        return BatchStep(self.plan, self.parameters, self.settings, self.devices, training=True)

    @functools.cached_property
    def scoring_step(self) -> BatchStep:
        return BatchStep(self.scoring_plan, self.parameters, self.settings, self.devices, training=False)

    @property
    def weights(self) -> dict[str, Any]:
        """The first device's variables. Reading them involves no other worker."""
        return dict(self._updaters[0].variables)

    @property
    def optimizer_state(self) -> dict[str, Any]:
        return self._updaters[0].state

    def restore_optimizer(self, stored: Weights) -> bool:
        """Load an optimizer state if its variables have the same names and shapes as ours. Returns whether it did."""
        fitted = [updater.restore(stored) for updater in self._updaters]
        return all(fitted)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the variables hold the moving average of the weights, if the optimizer keeps one."""
        averages = [updater.average for updater in self._updaters if updater.average]
        for average in averages:
            average.swap()
        try:
            yield
        finally:
            for average in averages:
                average.swap()

    @property
    def size(self) -> str:
        """The number of parameters in words, for the log."""
        trained = sum(param.size for param in self.plan.params.values() if param.trainable)
        others = sum(param.size for param in self.params.values()) - trained
        return counted(trained, "parameter") + (f" ({others:,} more are not trained)" if others else "")

    def learn(
        self, shards: Sequence[Shard], measures: Measures, changes: Sequence[Changes], rate: float, progress: Progress
    ) -> bool:
        """Apply a step's updates, unless they are not finite. Returns whether its losses count towards the scores."""
        loss_is_finite = math.isfinite(measures.objective)
        overflows = not math.isfinite(measures.gradient_norm)
        if self.settings.mixed_precision == "float16" and loss_is_finite and _rescaled(progress, overflows):
            return True
        if not loss_is_finite or (overflows and not self.settings.gradient_nan_inf_filter):
            self._refuse(shards, "gradient" if loss_is_finite else "loss", progress)
            return False
        for updater, own in zip(self._updaters, changes, strict=True):
            updater(own, rate, progress.global_step)
        return True

    def _refuse(self, shards: Sequence[Shard], what: str, progress: Progress) -> None:
        problem = f"the {what} is not finite in step {progress.steps + 1} of epoch {progress.epoch}"
        stops = self.settings.stop_on_nonfinite_train_score
        explains = stops or not self._has_skipped
        problem = f"{problem}: {self.step.culprit(shards, progress.global_step) if explains else batch_holds(shards)}"
        if stops:
            raise Diverged(f"{problem}. To skip such steps, set stop_on_nonfinite_train_score = False")
        self._has_skipped = True
        log.warning("%s. The step is skipped", problem)


def _rescaled(progress: Progress, overflows: bool) -> bool:
    """Dynamic loss scaling for float16. Returns whether the step overflowed and must be skipped."""
    progress.steps_at_loss_scale += 1
    if overflows and progress.loss_scale > 1:
        progress.loss_scale, progress.steps_at_loss_scale = progress.loss_scale / 2, 0
        return True
    if progress.steps_at_loss_scale >= STEPS_TO_RAISE_LOSS_SCALE:
        progress.loss_scale, progress.steps_at_loss_scale = min(progress.loss_scale * 2, LARGEST_LOSS_SCALE), 0
    return False
