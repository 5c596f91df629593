"""A config as the engine sees it: its settings, its datasets and the network of each epoch. No TensorFlow is needed."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from rnnframe.datasets import Dataset, open_dataset
from rnnframe.engine.inputs import declared_inputs, inputs_of
from rnnframe.engine.pretrain import NetDict, Pretraining, copied
from rnnframe.engine.settings import CopyMode, Settings
from rnnframe.errors import ConfigError, unknown
from rnnframe.network import Mode, Network, Plan
from rnnframe.options import Configurable

importlib.import_module("rnnframe.rec")  # registers the loop layers

MODES = {"train": Mode.TRAIN, "eval": Mode.EVAL, "forward": Mode.FORWARD, "search": Mode.SEARCH, "check": Mode.TRAIN}
STANDARD_INPUT = "-"
ABSENT = object()


class ConfigVariables(Protocol):
    """What the engine needs of a config that has run."""

    overrides: dict[str, Any]

    @property
    def typed_dict(self) -> dict[str, Any]: ...


@dataclasses.dataclass(frozen=True)
class Stage:
    """One epoch's network, with the settings that its `#config` entry has changed."""

    epoch: int
    net_dict: NetDict
    settings: Settings
    network: Network
    in_pretraining: bool
    copy_mode: CopyMode

    @property
    def changes(self) -> Mapping[str, Any]:
        return self.net_dict.get("#config") or {}

    def datasets_to_score(self) -> dict[str, Any]:
        specs = {"dev": self.settings.dev, "eval": self.settings.eval, **(self.settings.eval_datasets or {})}
        return {name: spec for name, spec in specs.items() if spec is not None}

    def differs_only_in(self, other: Stage, *groups: type[Configurable]) -> bool:
        """Whether both stages have the same layers, and change no variables but the settings of `groups`."""
        exempt = {name for group in groups for name in group.spellings()}

        def essence(stage: Stage) -> list[NetDict]:
            layers = {name: layer for name, layer in stage.net_dict.items() if not name.startswith("#")}
            return [layers, {key: value for key, value in stage.changes.items() if key not in exempt}]

        return same(essence(self), essence(other))


class Experiment:
    def __init__(self, config: ConfigVariables) -> None:
        self.config = config
        self.settings = Settings.among(config.typed_dict, config.overrides)
        self._replaced: dict[str, Any] = {}
        self._datasets: dict[str, tuple[Any, Dataset]] = {}
        self._stage: Stage | None = None

    @property
    def mode(self) -> Mode:
        """A task that only RETURNN has is planned as training."""
        if self.settings.task not in (*MODES, "hyper_param_tuning"):
            raise ConfigError(unknown("task", self.settings.task, MODES))
        return MODES.get(self.settings.task, Mode.TRAIN)

    def final_stage(self) -> Stage:
        return self.stage(max(self.settings.num_epochs, len(self._pretraining_epochs) + 1))

    def final_plan(self) -> Plan:
        """The plan of the final network for the config's task."""
        stage = self.final_stage()
        return stage.network.plan(self.mode, output_layers(stage.settings, self.mode))

    def stage(self, epoch: int) -> Stage:
        """The stage of an epoch. The config's variables take the values of its `#config` until the next call."""
        if self._stage and self._stage.epoch == epoch:
            return self._stage
        self._change_variables({})
        net_dict = copied(self._net_dict(epoch), epoch)
        changes = net_dict.get("#config") or {}
        self._change_variables(changes)
        settings = self.settings.changed(changes)
        network = Network(net_dict, self.inputs(settings), settings, self.config)
        mode = net_dict.get("#copy_param_mode") or Pretraining.of(settings).copy_param_mode
        copy_mode = Pretraining({"copy_param_mode": mode}).copy_param_mode
        self._stage = Stage(epoch, net_dict, settings, network, epoch <= len(self._pretraining_epochs), copy_mode)
        return self._stage

    def inputs(self, settings: Settings) -> dict[str, Any]:
        declared = declared_inputs(settings)
        if declared is not None:
            return declared
        for name, spec in self.dataset_specs(settings).items():
            return inputs_of(self.dataset(name, spec))
        raise ConfigError("the config needs 'extern_data', or a dataset to take it from")

    def dataset_specs(self, settings: Settings) -> dict[str, Any]:
        """Every dataset that the config names. Those that surely have targets come first, the cheaper one leading."""
        specs = settings.values(("dev", "train", "eval", "search_data", "forward_data"))
        return {name: spec for name, spec in specs.items() if spec is not None and not same(spec, STANDARD_INPUT)}

    def dataset(self, name: str, spec: Any) -> Dataset:
        """The dataset called `name`, opened anew only if its description has changed."""
        if isinstance(spec, str) and spec in ("train", "dev", "eval") and spec != name:
            return self.dataset(spec, getattr(self.settings, spec))
        if spec is None:
            raise ConfigError(f"the task {self.settings.task!r} needs the dataset {name!r}, which is not set")
        if name not in self._datasets or not same(self._datasets[name][0], spec):
            self._datasets[name] = (spec, open_dataset(spec, name))
        return self._datasets[name][1]

    @functools.cached_property
    def _pretraining_epochs(self) -> list[NetDict]:
        if not self.settings.pretrain or self.settings.network is None:
            return []
        return Pretraining.of(self.settings).epochs(self.settings.network)

    def _net_dict(self, epoch: int) -> Mapping[str, Any]:
        if self.settings.get_network:
            for earlier in range(max(epoch, 1), 0, -1):  # None keeps the network of the epoch before
                if net_dict := self.settings.get_network(epoch=earlier):
                    return Settings.options()["network"].checked(net_dict, "the result of 'get_network' for")
            raise ConfigError("'get_network' returned no network for epoch 1")
        if self.settings.network is None:
            raise ConfigError("the config defines neither 'network' nor 'get_network'")
        if epoch <= len(self._pretraining_epochs):
            return self._pretraining_epochs[max(epoch, 1) - 1] if self._pretraining_epochs else self.settings.network
        return self.settings.network

    def _change_variables(self, changes: Mapping[str, Any]) -> None:
        variables = self.config.typed_dict
        for key, value in self._replaced.items():
            if value is ABSENT:
                variables.pop(key, None)
            else:
                variables.update({key: value})
        self._replaced = {key: variables.get(key, ABSENT) for key in changes}
        variables.update(changes)


def output_layers(settings: Settings, mode: Mode) -> tuple[str, ...]:
    """The layers whose outputs a task writes."""
    if mode is Mode.SEARCH:
        layers = settings.search_output_layer
        return (layers,) if isinstance(layers, str) else tuple(layers)
    return (settings.forward_output_layer,) if mode is Mode.FORWARD else ()


def same(first: Any, second: Any) -> bool:
    """Equality of config values, which may hold arrays."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return first is second or (first == second) is True
