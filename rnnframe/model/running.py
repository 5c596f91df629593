"""The part of `Model` that holds the weights and runs the network on batches."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.deploy.decoder import StepwiseDecoder
from rnnframe.deploy.runtime import Runtime, device_of, policy_device
from rnnframe.deploy.stream import Stream
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights
from rnnframe.engine.devices.startup import choose_threads_on_import
from rnnframe.engine.devices.tracing import TRACING, scalar, to_numpy, traced
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.model_folder.description import LazyWeights
from rnnframe.engine.stage import TrainingStage, output_layers
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Plan, Program, Result

Inputs = Mapping[str, tuple[Any, Any]]
"""For each data key the values, batch-major and padded, and their lengths, or None without a time axis."""


@dataclasses.dataclass(frozen=True)
class Gradients:
    """What one training step computes. Losses and errors are sums over the batch, by layer."""

    objective: float
    losses: dict[str, float]
    errors: dict[str, float]
    grads: dict[str, np.ndarray]
    outputs: dict[str, Result]


class RunnableModel:
    """Plans and traces each mode when it is first asked for."""

    def _start(
        self, experiment: Experiment, stage: TrainingStage, given: Mapping[str, Any] | None, origin: str
    ) -> None:
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Otherwise TensorFlow takes all GPU memory.
        choose_threads_on_import()
        self._experiment, self._stage, self._origin = experiment, stage, origin
        self._network, self._settings = stage.network, stage.settings
        self._given = None if given is None else LazyWeights((x for x in given if x != GLOBAL_STEP), given.__getitem__)
        self._global_step = int((given or {}).get(GLOBAL_STEP, 0))
        self._parameters = Parameters(self._settings.random_seed)
        self._steps: dict[tuple[Mode, tuple[str, ...]], tuple[Program, Callable[..., Any]]] = {}

    @property
    def params(self) -> Weights:
        """A copy of the weights, by checkpoint name."""
        if self._given is None:
            self._plan_with_weights(Mode.TRAIN)
        current = self._parameters.numpy()
        given: Mapping[str, np.ndarray] = self._given or {}
        return {name: current[name] if name in current else np.array(given[name]) for name in given} | current

    def forward(self, batch: Inputs, layers: Sequence[str] = ("output",)) -> dict[str, Result]:
        """The outputs of `layers`, with the train flag off and no search."""
        return self._run(Mode.FORWARD, layers, batch).outputs

    def search(self, batch: Inputs, layers: Sequence[str] = ("output",)) -> dict[str, Result]:
        """The outputs of `layers` under beam search."""
        return self._run(Mode.SEARCH, layers, batch).outputs

    def decoder(self, layer: str | None = None) -> StepwiseDecoder:
        """A step-wise decoder for a search of your own.

        It runs the search loop that `layer` is or reads from. `layer` defaults to `search_output_layer`.
        """
        return StepwiseDecoder(self._runtime(Mode.SEARCH, layer or output_layers(self._settings, Mode.SEARCH)[:1]))

    def stream(self, layers: Sequence[str] = ("output",)) -> Stream:
        """`forward` for input that comes in pieces. A network that looks ahead is refused."""
        return Stream(self._runtime(Mode.FORWARD, layers))

    def gradients(self, batch: Inputs, layers: Sequence[str] = ()) -> Gradients:
        """Losses and gradients in training mode. Running statistics are updated, but no other weight is."""
        outcome, grads = self._run(Mode.TRAIN, layers, batch)
        self._parameters.assign(outcome.updates)
        return Gradients(outcome.objective, outcome.losses, outcome.errors, grads, outcome.outputs)

    def _run(self, mode: Mode, layers: Sequence[str], batch: Inputs) -> Any:
        key = (mode, _names(layers))
        with TRACING:
            if key not in self._steps:
                plan = self._plan_with_weights(*key)
                program = Program(plan, self._parameters, self._settings, policy_device(self._settings))
                function = program.gradients if mode is Mode.TRAIN else program.run
                self._steps[key] = program, traced(function, [program.signature, scalar("int64")], self._settings.eager)
        program, step = self._steps[key]
        with tf.device(device_of(self._settings)):
            return to_numpy(step(program.feed(batch), self._global_step))

    def _runtime(self, mode: Mode, layers: Sequence[str]) -> Runtime:
        plan = self._plan_with_weights(mode, _names(layers))
        return Runtime(plan, self._parameters, self._settings, self._global_step)

    def _plan_with_weights(self, mode: Mode, layers: tuple[str, ...] = ()) -> Plan:
        """The plan for a mode, after creating those of its variables that do not exist yet."""
        plan = self._network.plan(mode, layers)
        self._create_variables(plan)
        return plan

    def _create_variables(self, plan: Plan) -> None:
        if not plan.params.keys() - self._parameters.variables.keys():
            return
        params = plan.params
        if self._given is not None:
            # TensorFlow copies a value twice on its way into a variable, so the largest go first, while memory is free.
            params = dict(sorted(params.items(), key=lambda item: -item[1].size))
        with tf.device(device_of(self._settings)):
            self._parameters.ensure(params, self._stage.trained_weights(plan, self._given, self._origin))


def _names(layers: Sequence[str]) -> tuple[str, ...]:
    return (layers,) if isinstance(layers, str) else tuple(layers)
