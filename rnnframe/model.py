"""`Model`: a network with its weights, for use from Python."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.compat import Config, load_config
from rnnframe.deploy.decoder import Decoder
from rnnframe.deploy.runtime import Runtime
from rnnframe.deploy.stream import Stream
from rnnframe.engine.checkpoints import GLOBAL_STEP, Weights, read_checkpoint
from rnnframe.engine.experiment import Experiment, Stage, output_layers
from rnnframe.engine.feeding import MOST_INPUTS_AT_ONCE, Encoder, encoded
from rnnframe.engine.functions import scalar, to_numpy, traced
from rnnframe.engine.hypotheses import Transcriber
from rnnframe.engine.inference import Trained
from rnnframe.engine.settings import Settings
from rnnframe.engine.weights import completed, preloaded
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
        config = Config("<Model>", {})
        config.update(Settings({**settings, "network": network, "extern_data": extern_data}).given)
        experiment = Experiment(config)
        self._start(experiment, experiment.final_stage(), params, "'params'")

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], epoch: int | str | None = None, **overrides: Any) -> Model:
        """A config's network with the checkpoint of `epoch`: by default the one that its search would use."""
        config = load_config(path, overrides if epoch is None else {**overrides, "load_epoch": epoch})
        with config.blamed():
            experiment = Experiment(config, trains=False)
            trained = Trained(experiment)
        model = cls.__new__(cls)
        stored = read_checkpoint(trained.checkpoint) if trained.checkpoint else {}
        model._start(experiment, trained.stage, stored, trained.checkpoint or "'preload_from_files'")
        return model

    def _start(self, experiment: Experiment, stage: Stage, given: Mapping[str, Any] | None, origin: str) -> None:
        self._experiment, self._stage, self._origin = experiment, stage, origin
        self._network, self._settings = stage.network, stage.settings
        self._given = None if given is None else {name: np.array(value) for name, value in given.items()}
        self._global_step = int((self._given or {}).pop(GLOBAL_STEP, 0))
        self._parameters = Parameters(self._settings.random_seed)
        self._steps: dict[tuple[Mode, tuple[str, ...]], Callable[[Inputs], Any]] = {}
        self._transcribers: dict[str, Transcriber] = {}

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

    def decode(self, inputs: Any, layer: str | None = None) -> Any:
        """The best hypothesis, as plain text, for a string or an audio file. A list of them gives a list.

        Vocabularies and features are the config's. `layer` defaults to `search_output_layer`.
        """
        if isinstance(inputs, str | os.PathLike):
            return self.decode([inputs], layer)[0]
        layer = layer or output_layers(self._settings, Mode.SEARCH)[0]
        if layer not in self._transcribers:
            plan = self._network.plan(Mode.SEARCH, (layer,))
            self._transcribers[layer] = Transcriber(self._experiment, self._stage, plan, layer, None)
        transcriber, numbered, texts = self._transcribers[layer], enumerate(inputs), []
        while group := {f"input {n}": given for n, given in itertools.islice(numbered, MOST_INPUTS_AT_ONCE)}:
            result = self.search(encoded(self._encoder, group).inputs, (layer,))[layer]
            texts += [transcriber.plain(beam[0].labels) for beam in transcriber.beams(result)]
        return texts

    def decoder(self, layer: str | None = None) -> Decoder:
        """The searching loop that `layer` is or reads, for a search of your own. The default is `search_output_layer`."""
        return Decoder(self._runtime(Mode.SEARCH, layer or output_layers(self._settings, Mode.SEARCH)[:1]))

    def stream(self, layers: Sequence[str] = ("output",)) -> Stream:
        """`forward` for input that comes in pieces. A network that looks ahead is refused."""
        return Stream(self._runtime(Mode.FORWARD, layers))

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

    def _runtime(self, mode: Mode, layers: Sequence[str]) -> Runtime:
        plan = self._network.plan(mode, (layers,) if isinstance(layers, str) else layers)
        self._create_parameters(plan)
        return Runtime(plan, self._parameters, self._settings, self._global_step)

    def _program(self, plan: Plan) -> Program:
        self._create_parameters(plan)
        return Program(plan, self._parameters, self._settings)

    def _create_parameters(self, plan: Plan) -> None:
        if plan.params.keys() - self._parameters.variables.keys():
            first = preloaded(self._settings, plan.params, training=False)
            self._parameters.ensure(plan.params, completed(plan, first, self._given, self._origin))

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return self._experiment.encoder()
