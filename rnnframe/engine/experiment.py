"""A config as the engine sees it: its settings, its datasets and the network of each epoch. No TensorFlow is needed."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Protocol

import rnnframe.rec  # noqa: F401  (Importing it registers the loop layers.)
from rnnframe.engine.config.callbacks import call_back
from rnnframe.engine.config.new_labels import resized_network, with_new_labels
from rnnframe.engine.config.pretrain import NetDict, Pretraining, copied
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.experiment_data import ExperimentData
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.inheritance import with_defaults_of
from rnnframe.engine.stage import TrainingStage, same
from rnnframe.errors import ConfigError, unknown
from rnnframe.network import Mode, Network, Plan
from rnnframe.registry import Classes

MODES = {
    "train": Mode.TRAIN,
    "eval": Mode.EVAL,
    "forward": Mode.FORWARD,
    "search": Mode.SEARCH,
    "score": Mode.SEARCH,
    "check": Mode.TRAIN,
    "compute_priors": Mode.FORWARD,
    "initialize_model": Mode.TRAIN,
}
ABSENT = object()


class ConfigVariables(Protocol):
    """What the engine needs of a config that has run."""

    path: str
    overrides: dict[str, Any]
    classes: Classes

    @property
    def typed_dict(self) -> dict[str, Any]: ...

    def unused_variables(self) -> set[str]: ...

    def shadowed_settings(self) -> dict[str, str]: ...

    def pretrained_model(self, given: Any) -> ModelDescription: ...

    def of_other_model(self, source: Any) -> ConfigVariables: ...


class Experiment(ExperimentData):
    """Builds each stage when it is first asked for."""

    def __init__(
        self,
        config: ConfigVariables,
        trains: bool | None = None,
        known: ModelDescription | None = None,
        settings: Settings | None = None,
        base: ModelDescription | None = None,
    ) -> None:
        """Unless `trains` says otherwise, the config's task tells whether the run trains.

        `known` is a model that was not built from this config's datasets. Its vocabularies and features come first.
        `settings` replace the config's. `base` has the weights that LoRA's checkpoints need not repeat, and is by
        default the pretrained model.
        """
        self.config, self.shadowed_settings = config, config.shadowed_settings()
        variables = {key: value for key, value in config.typed_dict.items() if key not in self.shadowed_settings}
        settings = settings or Settings.among(variables, config.overrides)
        pretrained = None if settings.pretrained is None else config.pretrained_model(settings.pretrained)
        if pretrained:
            settings = with_defaults_of(pretrained, settings)
        elif settings.new_labels and not _has_labels(known, settings):
            raise ConfigError("'new_labels' extends a trained model, so give it with 'pretrained' or to `fit`")
        trains = settings.task in ("train", "initialize_model") if trains is None else trains
        super().__init__(settings, trains, known, pretrained)
        self.base = pretrained or base
        self._replaced: dict[str, Any] = {}
        self._stage: TrainingStage | None = None

    @property
    def mode(self) -> Mode:
        """The mode in which the task's network is planned. For a task that only RETURNN has, that is training."""
        if self.settings.task not in (*MODES, "hyper_param_tuning"):
            raise ConfigError(unknown("task", self.settings.task, MODES))
        return MODES.get(self.settings.task, Mode.TRAIN)

    def final_stage(self) -> TrainingStage:
        return self.stage(max(self.settings.num_epochs, len(self._pretraining_epochs) + 1))

    def final_plan(self, mode: Mode | None = None) -> Plan:
        """The plan of the final network, by default for the config's task."""
        return self.final_stage().plan(mode or self.mode)

    def stage(self, epoch: int) -> TrainingStage:
        """The stage of an epoch. The config's variables take the values of its `#config` until the next call."""
        if self._stage and self._stage.epoch == epoch:
            return self._stage
        self._change_variables({})
        net_dict = copied(self._net_dict(epoch), epoch)
        if self.pretrained and self._stored_model:
            before, after = self.pretrained.vocabularies, self._stored_model.vocabularies
            net_dict = resized_network(net_dict, before, after, self.settings.target)
        changes = net_dict.get("#config") or {}
        self._change_variables(changes)
        settings = self.settings.changed(changes)
        if self._stage and same(net_dict, self._stage.net_dict):
            network = self._stage.network  # Reusing the network keeps its cached plans.
        else:
            network = Network(net_dict, self.inputs(settings), settings, self.config)
        mode = net_dict.get("#copy_param_mode") or Pretraining.of(settings).copy_param_mode
        copy_mode = Pretraining({"copy_param_mode": mode}).copy_param_mode
        self._stage = TrainingStage(
            epoch,
            net_dict,
            settings,
            network,
            epoch <= len(self._pretraining_epochs),
            copy_mode,
            self._network_vocabulary,
        )
        return self._stage

    @property
    def pretraining_epochs(self) -> int:
        return len(self._pretraining_epochs)

    @functools.cached_property
    def _pretraining_epochs(self) -> list[NetDict]:
        if not self.settings.pretrain or self.settings.network is None:
            return []
        return Pretraining.of(self.settings).epochs(self.settings.network)

    def _net_dict(self, epoch: int) -> Mapping[str, Any]:
        if self.settings.get_network:
            for earlier in range(max(epoch, 1), 0, -1):  # None keeps the previous epoch's network.
                if net_dict := call_back("get_network", self.settings.get_network, epoch=earlier):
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


def _has_labels(model: ModelDescription | None, settings: Settings) -> bool:
    return model is not None and with_new_labels(model.vocabularies, settings) == model.vocabularies
