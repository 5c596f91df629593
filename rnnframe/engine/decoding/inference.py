"""A trained network, as the tasks other than training use it."""

from __future__ import annotations

import contextlib
import logging
import queue
from collections.abc import Callable, Generator, Iterable
from typing import Any

from rnnframe.datasets import Batch
from rnnframe.engine.checkpoints.averaging import mean_of_checkpoints
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights, epoch_of
from rnnframe.engine.checkpoints.labels import Labelling, RowMatcher
from rnnframe.engine.checkpoints.selection import chosen_checkpoints
from rnnframe.engine.config.returnn_settings import refuse_unsupported
from rnnframe.engine.devices.strategy import Devices, batches_at_once
from rnnframe.engine.devices.tracing import in_threads, to_numpy, traced
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import program_inputs, within_memory
from rnnframe.errors import DataError, UserError
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Plan, Program, Result

log = logging.getLogger(__name__)


class TrainedNetwork:
    """The weights that the settings choose, with the stage that they belong to."""

    def __init__(self, experiment: Experiment, mode: Mode | None = None, paths: list[str] | None = None) -> None:
        """`paths` are checkpoints to use in place of those."""
        try:
            paths = paths or chosen_checkpoints(experiment.settings, experiment.pretraining_epochs)
        except DataError:
            if mode and _knows_its_inputs(experiment):
                experiment.final_plan(mode)  # An error in the network is reported before the missing checkpoint.
            raise
        self._paths, self._experiment = paths, experiment
        epoch = epoch_of(paths[-1]) if paths else None
        self._is_drawn = experiment.settings.allow_random_model_init and not (paths or experiment.pretrained)
        epoch = 1 if self._is_drawn else epoch
        self.stage = experiment.final_stage() if epoch is None else experiment.stage(epoch)
        refuse_unsupported(experiment.config.typed_dict, (mode or Mode.SEARCH).value)
        fallback = experiment.pretrained.name if experiment.pretrained else "'preload_from_files'"
        fallback = "initial weights ('allow_random_model_init')" if self._is_drawn else fallback
        self.origin = f"{'the mean of ' * (len(paths) > 1)}{', '.join(paths)}" or fallback
        if experiment.pretrained and not paths and (model := experiment.settings.model):
            log.warning("there is no checkpoint %s.001 or later, so the model is not fine-tuned", model)
        self.global_step = 0
        log.info("using %s", self.origin)

    def stored(self) -> Weights:
        """All that the checkpoints hold, `global_step` included, with the rows in the order of this run's labels."""
        weights = self._of_checkpoints() if self._paths else self._of_pretrained()
        if self._is_drawn or self.stage.settings.load_ignore_missing_vars:
            return self.stage.with_initial_values(weights, self.stage.plans(), self.origin)
        return weights

    def _of_checkpoints(self) -> Weights:
        weights, have = mean_of_checkpoints(self._paths, self._experiment.base)
        return RowMatcher(have, self._wanted(have), self.origin).all(weights)

    def _of_pretrained(self) -> Weights:
        if not (model := self._experiment.pretrained):
            return {}
        weights, new = self.stage.weights_from(model)
        return {name: value for name, value in weights.items() if name not in new}

    def _wanted(self, have: Labelling) -> Labelling:
        wanted = Labelling.of(have.axes or {}, self.stage.vocabulary_of)
        if have.axes is None and have.labels:  # The network must tell which axes have labels, if any label differs.
            with contextlib.suppress(UserError):
                now = {key: self.stage.vocabulary_of(key) for key in have.labels}
                if any(each and tuple(each.labels) != have.labels[key] for key, each in now.items()):
                    return self.stage.labelling(self.stage.network.plan(Mode.EVAL))
        return wanted

    def weights(self, plan: Plan) -> Weights:
        stored = self.stored()
        self.global_step = int(stored.get(GLOBAL_STEP, 0))
        return dict(self.stage.trained_weights(plan, stored, self.origin))

    def parameters(self, plan: Plan) -> Parameters:
        parameters = Parameters(self.stage.settings.random_seed)
        parameters.ensure(plan.params, self.weights(plan))
        return parameters


def _knows_its_inputs(experiment: Experiment) -> bool:
    """Whether the inputs' templates are known. They may depend on vocabularies that are missing with the model."""
    with contextlib.suppress(UserError):
        experiment.inputs(experiment.settings)
        return True
    return False


class Outputs:
    """A plan's outputs, for batch after batch. Each device has its own copy of the weights and takes whole batches."""

    def __init__(self, trained: TrainedNetwork, plan: Plan, devices: Devices, size_setting: str = "batch_size") -> None:
        self._size_setting = size_setting
        functions = [self._on_device(trained, plan, name) for name in devices.names]
        functions *= batches_at_once(trained.stage.settings)
        self.threads = 1 if trained.stage.settings.eager else len(functions)
        self._idle: queue.SimpleQueue[Callable[[Batch], dict[str, Result]]] = queue.SimpleQueue()
        for function in functions:
            self._idle.put(function)

    def __call__(self, batch: Batch) -> dict[str, Result]:
        function = self._idle.get()
        try:
            with within_memory(batch, self._size_setting):
                return function(batch)
        finally:
            self._idle.put(function)

    def of_all(
        self, batches: Iterable[Batch]
    ) -> contextlib.closing[Generator[tuple[Batch, dict[str, Result]], None, None]]:
        return contextlib.closing(in_threads(self, batches, self.threads))

    @staticmethod
    def _on_device(trained: TrainedNetwork, plan: Plan, device: str) -> Callable[[Batch], dict[str, Result]]:
        settings = trained.stage.settings
        with tf.device(device):
            program = Program(plan, trained.parameters(plan), settings)

        def outputs(tensors: Any) -> Any:
            with tf.device(device):
                return program.run(tensors, tf.constant(trained.global_step, "int64")).outputs

        run = traced(outputs, [program.signature], settings.eager)
        return lambda batch: to_numpy(run(program_inputs(program, batch)))
