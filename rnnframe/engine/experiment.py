"""A config as the engine sees it: its settings, its datasets and the network of each epoch. No TensorFlow is needed."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

import rnnframe.rec  # noqa: F401  (Importing it registers the loop layers.)
from rnnframe.datasets import Dataset, ModelFiles, Vocabulary, describe_dataset, model_files_for, open_dataset
from rnnframe.datasets.dataset import InputEncoder
from rnnframe.datasets.registry import is_named_by_path
from rnnframe.datasets.text.language_model import LmText
from rnnframe.engine.checkpoints.files import existing_checkpoints, files_of, model_of
from rnnframe.engine.checkpoints.training_state import state_path
from rnnframe.engine.checkpoints.vocabularies import VOCABULARY_SUFFIX
from rnnframe.engine.config.callbacks import call_back
from rnnframe.engine.config.extern_data import declared_inputs, declared_vocabulary, inputs_of
from rnnframe.engine.config.new_labels import resized_network, with_new_labels
from rnnframe.engine.config.pretrain import NetDict, Pretraining, copied
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.inheritance import for_training, inherited, under_dataset, with_defaults_of
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.engine.model_folder.reading import read_preprocessing
from rnnframe.engine.stage import TrainingStage, output_layers, same
from rnnframe.errors import ConfigError, UserError, unknown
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
DATASET_SETTINGS = ("train", "dev", "eval", "search_data", "forward_data")
STANDARD_INPUT = "-"
ABSENT = object()

log = logging.getLogger(__name__)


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


class Experiment:
    """Opens each dataset and builds each stage when it is first asked for."""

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
        self.config, self._known = config, known
        self.shadowed_settings = config.shadowed_settings()
        variables = {key: value for key, value in config.typed_dict.items() if key not in self.shadowed_settings}
        self.settings = settings or Settings.among(variables, config.overrides)
        given = self.settings.pretrained
        self.pretrained = None if given is None else config.pretrained_model(given)
        self.base = self.pretrained or base
        if self.pretrained:
            self.settings = with_defaults_of(self.pretrained, self.settings)
        elif self.settings.new_labels and not _has_labels(known, self.settings):
            raise ConfigError("'new_labels' extends a trained model, so give it with 'pretrained' or to `fit`")
        self._trains = self.settings.task in ("train", "initialize_model") if trains is None else trains
        self._replaced: dict[str, Any] = {}
        self._datasets: dict[str, tuple[Any, Dataset]] = {}
        self._described: dict[str, Dataset] = {}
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
        stage, mode = self.final_stage(), mode or self.mode
        return stage.network.plan(mode, output_layers(stage.settings, mode))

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
    def model_files(self) -> ModelFiles:
        """The vocabularies that are built from the training data.

        If a trained model is used, they are its stored ones.
        """
        train, stored = _at_epoch(self.settings.train, 1), self._trained_model
        files = model_files_for(train, None if stored else self._stored_with)
        if stored := for_training(stored, self.settings) if stored else self._inherited:
            encoder = stored.input_encoder or stored.vocabularies.get("data")
            files.adopt(stored.dataset_files, stored.vocabularies, encoder)
        return files

    @functools.cached_property
    def _stored_with(self) -> str | None:
        """The `model` setting of the trained model that the run uses or goes on from, or its model folder."""
        settings = self.settings
        model = settings.model
        own = model if model and (existing_checkpoints(model) or os.path.exists(state_path(model))) else None
        if self._trains:
            given = own or settings.load or settings.import_model_train_epoch1
        else:
            given = settings.load if settings.load and settings.load_epoch is None else own
        return given if given is None or given is own or is_model_folder(given) else model_of(given)

    @functools.cached_property
    def _inherited(self) -> ModelDescription | None:
        """What the datasets take from the pretrained model."""
        return self.pretrained and inherited(self.pretrained, self.settings)

    @functools.cached_property
    def _stored_model(self) -> ModelDescription | None:
        """The model that gives vocabularies and features. A pretrained one's yield to those of the datasets."""
        if self._trained_model or not self._inherited:
            return self._trained_model
        with contextlib.suppress(*(() if self._trains else (UserError,))):  # Other tasks may do without the corpus.
            return under_dataset(self._inherited, next(self._descriptions(), None))
        return self._inherited

    @functools.cached_property
    def _trained_model(self) -> ModelDescription | None:
        """The model that is known, or the model folder that the run uses."""
        settings, source = self.settings, self._stored_with
        if source and source == settings.model and not files_of(source, r"\..+" + VOCABULARY_SUFFIX):
            source = settings.load or settings.import_model_train_epoch1  # Training may have begun with its labels.
        return self._known or (read_preprocessing(source) if source and is_model_folder(source) else None)

    def dataset(self, name: str, spec: Any, epoch: int = 1) -> Dataset:
        """The dataset called `name`, opened anew only if its description has changed."""
        if _is_alias(name, spec):
            return self.dataset(spec, getattr(self.settings, spec), epoch)
        if spec is None:
            raise ConfigError(f"the task {self.settings.task!r} needs the dataset {name!r}, which is not set")
        spec = _at_epoch(spec, epoch)
        if name not in self._datasets or not same(self._datasets[name][0], spec):
            self._datasets[name] = (spec, open_dataset(spec, name, self._files_for(name, spec)))
            self._warn_of_other_ids(self._datasets[name][1])
        return self._datasets[name][1]

    def trains_on_first_dataset(self, stage: TrainingStage) -> bool:
        """Whether a stage's training set is described as the config describes that of epoch 1."""
        return same(_at_epoch(stage.settings.train, stage.epoch), _at_epoch(self.settings.train, 1))

    def _files_for(self, name: str, spec: Any) -> ModelFiles:
        """A corpus that is given by its path has no options, so it takes the model's features and vocabularies."""
        if name == "train" or not is_named_by_path(spec):
            return self.model_files
        found = {key: self.vocabulary(key) for key in ("data", "classes")}
        return self.model_files.knowing({key: x for key, x in found.items() if x is not None}, self.input_encoder())

    def _network_vocabulary(self, key: str) -> Vocabulary | None:
        """The vocabulary whose ids the network is given: the declared one, the training set's, or another."""
        if (declared := declared_vocabulary(self.settings, key)) is not None:
            return declared
        if key == "delayed" and isinstance(text := self.input_encoder(), LmText):
            return text.vocabulary
        if "train" in self._datasets:
            return self._datasets["train"][1].vocabularies.get(key)
        with contextlib.suppress(UserError):
            for dataset in self._descriptions():
                if key in dataset.vocabularies:
                    return dataset.vocabularies[key]
        return self._stored_model.vocabularies.get(key) if self._stored_model else None

    def _warn_of_other_ids(self, dataset: Dataset) -> None:
        """Compare a dataset's vocabularies with those of the first dataset that was opened."""
        first = next(iter(self._described.values()), next(iter(self._datasets.values()))[1])
        for key in sorted(dataset.vocabularies.keys() & first.vocabularies.keys()):
            own, wanted = dataset.vocabularies[key].ids, first.vocabularies[key].ids
            if moved := next((label for label in own if wanted.get(label, own[label]) != own[label]), None):
                message = (
                    "%s has another vocabulary for %r than %s: %r has the id %d and not %d, so its results are wrong"
                )
                log.warning(message, dataset, key, first, moved, own[moved], wanted[moved])

    def vocabulary(self, key: str, dataset: Dataset | None = None) -> Vocabulary | None:
        """The vocabulary of a data key: the dataset's own, the one in `extern_data`, or another dataset's."""
        if dataset is not None and key in dataset.vocabularies:
            return dataset.vocabularies[key]
        if (declared := declared_vocabulary(self.settings, key)) is not None:
            return declared
        if self._stored_model and key in self._stored_model.vocabularies:
            return self._stored_model.vocabularies[key]
        with contextlib.suppress(UserError):
            return next((each.vocabularies[key] for each in self._descriptions() if key in each.vocabularies), None)
        return None

    def encoder(self) -> Callable[[Any], np.ndarray]:
        """What turns a string, or the name of an audio file, into the key `data`."""
        if (encoder := self._encoder_without_datasets()) is not None:
            return encoder.encode_input
        for dataset in self._descriptions():
            return dataset.encode_input
        raise ConfigError("plain input needs a dataset with a vocabulary or features, or a 'vocab' in 'extern_data'")

    def input_encoder(self) -> InputEncoder | None:
        """The vocabulary or the features behind `encoder`, if the model takes plain input."""
        if (encoder := self._encoder_without_datasets()) is not None:
            return encoder
        with contextlib.suppress(UserError):
            return next((dataset.input_encoder() for dataset in self._descriptions()), None)
        return None

    def _encoder_without_datasets(self) -> InputEncoder | None:
        stored = self._stored_model
        found = [declared_vocabulary(self.settings, "data")]
        candidates = [*found, stored.input_encoder, stored.vocabularies.get("data")] if stored else found
        return next((each for each in candidates if each is not None), None)

    def inputs(self, settings: Settings) -> dict[str, Any]:
        """What each data key holds, in the form of `extern_data`."""
        declared = declared_inputs(settings)
        if self.pretrained and self._stored_model:
            return {**self.pretrained.extern_data, **self._stored_model.extern_data, **(declared or {})}
        if declared is not None:
            return declared
        for dataset in self._descriptions():
            return inputs_of(dataset)
        if settings.extern_data is not None:  # An empty `extern_data` declares a network without inputs.
            return {}
        raise ConfigError("the config needs 'extern_data', or a dataset to take it from")

    def _descriptions(self) -> Iterator[Dataset]:
        """The config's datasets, opened without their corpora.

        Unless the run trains, a dataset that fails to open is skipped, and its error is raised only if all of them
        fail.
        """
        problems = []
        specs = self.settings.values(DATASET_SETTINGS)
        if self.settings.test_sets:
            specs["search_data"] = next(iter(self.settings.test_sets.values()))
        for name, spec in specs.items():
            if spec is None or same(spec, STANDARD_INPUT) or _is_alias(name, spec):
                continue
            if name != "train" and is_named_by_path(spec):
                continue
            try:
                if name not in self._described:
                    self._described[name] = describe_dataset(_at_epoch(spec, 1), name, self.model_files)
            except UserError as error:
                if self._trains:
                    raise
                problems.append(error)
            else:
                yield self._described[name]
        if problems and not self._described:
            raise problems[0]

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


def _is_alias(name: str, spec: Any) -> bool:
    return isinstance(spec, str) and spec in ("train", "dev", "eval") and spec != name


def _at_epoch(spec: Any, epoch: int) -> Any:
    return copied({"spec": spec}, epoch)["spec"]
