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
from rnnframe.datasets import Vocabulary
from rnnframe.deploy.decoder import StepwiseDecoder
from rnnframe.deploy.runtime import Runtime, device_of
from rnnframe.deploy.stream import Stream
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights
from rnnframe.engine.checkpoints.weights import completed, preloaded
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.tracing import scalar, to_numpy, traced
from rnnframe.engine.experiment import Experiment, TrainingStage, output_layers
from rnnframe.engine.input_pipeline import MOST_INPUTS_AT_ONCE, Encoder, encoded
from rnnframe.engine.tasks.hypotheses import Transcriber
from rnnframe.engine.tasks.inference import TrainedNetwork
from rnnframe.errors import ConfigError, DataError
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
            trained = TrainedNetwork(experiment)
        model = cls.__new__(cls)
        model._start(experiment, trained.stage, trained.stored(), trained.origin)
        return model

    def _start(
        self, experiment: Experiment, stage: TrainingStage, given: Mapping[str, Any] | None, origin: str
    ) -> None:
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Otherwise TensorFlow takes all GPU memory.
        self._experiment, self._stage, self._origin = experiment, stage, origin
        self._network, self._settings = stage.network, stage.settings
        self._given = None if given is None else {name: np.array(value) for name, value in given.items()}
        self._global_step = int((self._given or {}).pop(GLOBAL_STEP, 0))
        self._parameters = Parameters(self._settings.random_seed)
        self._steps: dict[tuple[Mode, tuple[str, ...]], tuple[Program, Callable[..., Any]]] = {}
        self._transcribers: dict[str, Transcriber] = {}

    @property
    def params(self) -> Weights:
        """A copy of the weights, by checkpoint name."""
        if self._given is None:
            self._plan_with_weights(Mode.TRAIN)
        return {name: value.copy() for name, value in (self._given or {}).items()} | self._parameters.numpy()

    def forward(self, batch: Inputs, layers: Sequence[str] = ("output",)) -> dict[str, Result]:
        """The outputs of `layers`, with the train flag off and no search."""
        return self._run(Mode.FORWARD, layers, batch).outputs

    def search(self, batch: Inputs, layers: Sequence[str] = ("output",)) -> dict[str, Result]:
        """The outputs of `layers` under beam search."""
        return self._run(Mode.SEARCH, layers, batch).outputs

    def decode(self, inputs: Any, layer: str | None = None) -> Any:
        """The best hypothesis, as plain text, for a string, an audio file or samples. A list of them gives a list.

        Vocabularies and features are the config's. `layer` defaults to `search_output_layer`.
        """
        are_samples = isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind in "fi"
        if are_samples or isinstance(inputs, str | os.PathLike):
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

    def batch_of(self, inputs: Sequence[Any]) -> Inputs:
        """The batch that `decode` makes of a list of strings, audio files or arrays of samples."""
        if isinstance(inputs, str | os.PathLike) or not len(inputs):
            raise DataError(f"expected a list of one or more inputs, found {inputs!r}")
        return encoded(self._encoder, {f"input {n}": given for n, given in enumerate(inputs)}).inputs

    def vocabulary(self, key: str = "classes") -> Vocabulary:
        """What turns the labels of a data key into text, and back."""
        if (found := self._experiment.vocabulary(key)) is None:
            raise ConfigError(f"neither 'extern_data' nor a dataset that can be opened has a vocabulary for {key!r}")
        return found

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
        if key not in self._steps:
            program = Program(self._plan_with_weights(*key), self._parameters, self._settings)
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
        if plan.params.keys() - self._parameters.variables.keys():
            first = preloaded(self._settings, plan.params, training=False)
            with tf.device(device_of(self._settings)):
                self._parameters.ensure(plan.params, completed(plan, first, self._given, self._origin))
        return plan

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return self._experiment.encoder()


def _names(layers: Sequence[str]) -> tuple[str, ...]:
    return (layers,) if isinstance(layers, str) else tuple(layers)
