"""`Model`: a network with its weights, for use from Python."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.compat import load_config
from rnnframe.engine.checkpoints import GLOBAL_STEP, Weights, read_checkpoint
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.functions import scalar, to_numpy, traced
from rnnframe.engine.inputs import declared_inputs
from rnnframe.engine.settings import Settings
from rnnframe.engine.weights import chosen_checkpoint, preloaded, selected
from rnnframe.network import Mode, Network, Parameters, Plan, Program, Result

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


class Model:
    """A net dict with its weights. Without `params` they are drawn as training would draw them.

    model = Model(network, {"data": {"dim": 40}}, behavior_version=12)
    model.forward({"data": (values, lengths)})["output"].values
    """

    def __init__(
        self,
        network: Mapping[str, Any],
        extern_data: Mapping[str, Any],
        params: Mapping[str, np.ndarray] | None = None,
        **settings: Any,
    ) -> None:
        chosen = Settings({**settings, "extern_data": extern_data})
        self._start(Network(network, declared_inputs(chosen) or {}, chosen), chosen, params, "'params'")

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], epoch: int | str | None = None, **overrides: Any) -> Model:
        """A config's network with the checkpoint of `epoch`: by default the one that its search would use."""
        config = load_config(path, overrides if epoch is None else {**overrides, "load_epoch": epoch})
        with config.blamed():
            experiment = Experiment(config)
            checkpoint, trained = chosen_checkpoint(experiment.settings)
            stage = experiment.final_stage() if trained is None else experiment.stage(trained)
        model = cls.__new__(cls)
        stored = read_checkpoint(checkpoint) if checkpoint else {}
        model._start(stage.network, stage.settings, stored, checkpoint or "'preload_from_files'")
        model._experiment = experiment
        return model

    def _start(self, network: Network, settings: Settings, given: Mapping[str, Any] | None, origin: str) -> None:
        self._network, self._settings, self._origin = network, settings, origin
        self._given = None if given is None else {name: np.asarray(value) for name, value in given.items()}
        self._global_step = int((self._given or {}).pop(GLOBAL_STEP, 0))
        self._parameters = Parameters(settings.random_seed)
        self._steps: dict[tuple[Mode, tuple[str, ...]], Callable[[Inputs], Any]] = {}
        self._experiment: Experiment | None = None

    @property
    def params(self) -> Weights:
        """A copy of the weights, by checkpoint name."""
        if self._given is None:
            self._create_parameters(self._network.plan(Mode.TRAIN))
        return {name: value.copy() for name, value in (self._given or {}).items()} | self._parameters.numpy()

    def forward(self, batch: Inputs, layers: Sequence[str] = ("output",)) -> dict[str, Result]:
        """The outputs of `layers`, with the train flag off and no search."""
        return self._step(Mode.FORWARD, layers)(batch).outputs

    def search(self, batch: Inputs, layers: Sequence[str] = ("output",)) -> dict[str, Result]:
        """The outputs of `layers` under beam search."""
        return self._step(Mode.SEARCH, layers)(batch).outputs

    def gradients(self, batch: Inputs, layers: Sequence[str] = ()) -> Gradients:
        """Losses and gradients with the train flag on. Running statistics move; no other weight does."""
        outcome, grads = self._step(Mode.TRAIN, layers)(batch)
        self._parameters.assign(outcome.updates)
        return Gradients(outcome.objective, outcome.losses, outcome.errors, grads, outcome.outputs)

    def _step(self, mode: Mode, layers: Sequence[str]) -> Callable[[Inputs], Any]:
        key = (mode, (layers,) if isinstance(layers, str) else tuple(layers))
        if key not in self._steps:
            program = self._program(self._network.plan(*key))
            function = program.gradients if mode is Mode.TRAIN else program.run
            run = traced(function, [program.signature, scalar("int64")], self._settings.eager)
            self._steps[key] = lambda batch: to_numpy(run(program.feed(batch), self._global_step))
        return self._steps[key]

    def _program(self, plan: Plan) -> Program:
        self._create_parameters(plan)
        return Program(plan, self._parameters, self._settings)

    def _create_parameters(self, plan: Plan) -> None:
        new = {name: param for name, param in plan.params.items() if name not in self._parameters.variables}
        values: Weights = {}
        if new and self._given is not None:
            values = {n: v for n, v in preloaded(self._settings, plan.params, training=False).items() if n in new}
            values |= selected(self._given, {n: param for n, param in new.items() if n not in values}, self._origin)
        self._parameters.ensure(new)
        self._parameters.assign(values)
