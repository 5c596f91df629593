"""The part of `Model` that trains it, with the engine's own trainer."""

from __future__ import annotations

import copy
import dataclasses
import signal
from collections.abc import Mapping
from typing import Any

from rnnframe.compat import Config
from rnnframe.deploy.describing import all_weights, preprocessing_of
from rnnframe.deploy.runtime import device_of
from rnnframe.engine.checkpoints.training_state import Progress
from rnnframe.engine.checkpoints.weights import preloads
from rnnframe.engine.config.new_labels import resized_network
from rnnframe.engine.config.settings import DATASET_SETTINGS, CheckpointSettings, ModelSettings, Settings
from rnnframe.engine.config.training_defaults import OPTIMIZER_SETTINGS, training_defaults
from rnnframe.engine.devices.strategy import Cluster
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.logging import logging_to
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.inheritance import for_training
from rnnframe.engine.stage import TrainingStage
from rnnframe.engine.training.learning_rate import fixed_rates
from rnnframe.engine.training.resuming import Start
from rnnframe.engine.training.trainer import Trainer, opened_trainer
from rnnframe.errors import ConfigError, DataError
from rnnframe.lazy import tf
from rnnframe.model.running import RunnableModel
from rnnframe.model.training_data import Recipes, TrainingData
from rnnframe.network import Mode, Network, Plan
from rnnframe.network.entries import names_in
from rnnframe.network.lora import merged
from rnnframe.search.options import SearchOptions
from rnnframe.storage.guard import guarded

_FOR_ONE_CALL = {*DATASET_SETTINGS, "eval_datasets", "load", "import_model_train_epoch1", "start_epoch"}
_FIXED = {"task", "network", "get_network", "extern_data", "num_inputs", "num_outputs", "sparse_input", "pretrained"}


class FittingModel(RunnableModel):
    """Each call of `fit` is a run of the trainer that starts from the state which the call before it left."""

    _recipes: Recipes = {}
    _is_from_config = False
    """Whether the settings are still those of a config file's own run."""
    _left: Start | None = None
    """Where the last call of `fit` ended."""
    _epochs_asked_for = 0

    def fit(self, train: Any, dev: Any = None, **settings: Any) -> dict[int, dict[str, float]]:
        """Train in this process, and return the scores of each epoch so far. Another call goes on.

        `train` and `dev` are datasets, their dicts or files, or lists of `(input, target)`. `settings` are a config's,
        and hold for later calls too. docs/models.md has the details.
        """
        config, before = self._experiment.config, self._training_settings()
        assert isinstance(config, Config)
        given = _with_defaults(_merged(before, settings))
        with guarded(), config.blamed(), logging_to(Settings(given)):
            experiment = self._experiment_for(given | self._continuing(given, before), train, dev)
            with opened_trainer(experiment, Cluster(), self._unsaved_start(experiment)) as trainer:
                try:
                    trainer.run()
                except SystemExit:
                    if trainer.stop.signal == signal.SIGINT:
                        raise KeyboardInterrupt from None
                    raise
                finally:
                    self._take_over(trainer, given["num_epochs"])
        return {epoch: record.scores for epoch, record in trainer.history.items() if record.scores}

    def _training_settings(self) -> dict[str, Any]:
        if self._is_from_config:
            return _apart_from_its_run(self._stage)
        given = _by_name(self._experiment.settings.given)
        if self._left is None:
            return {name: value for name, value in given.items() if name not in ("train", "dev")}
        return {name: value for name, value in given.items() if name not in _FOR_ONE_CALL} | {
            "num_epochs": self._epochs_asked_for
        }

    def _continuing(self, given: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that make a further call do what it asks for, although it does not begin at epoch 1."""
        if self._left is None:
            return {}
        settings, done = Settings(given), self._left.progress.last_trained_epoch
        changes: dict[str, Any] = {"num_epochs": settings.num_epochs + done * (settings.num_epochs <= done)}
        if given.get("learning_rate") != before.get("learning_rate"):
            changes["learning_rates"] = {done + 1: settings.learning_rate, **fixed_rates(settings)}
        return changes

    def _experiment_for(self, given: Mapping[str, Any], train: Any, dev: Any) -> Experiment:
        if train is None:
            raise DataError("`fit` needs training data, found None")
        settings = Settings(given)
        before = preprocessing_of(self._experiment, self._stage)
        model = for_training(before, settings)
        if settings.new_labels and settings.pretrained is None:  # Otherwise the experiment sees to the sizes.
            network = resized_network(settings.network, before.vocabularies, model.vocabularies, settings.target)
            settings = settings.changed({"network": network})
        data = TrainingData(model, self._recipes, settings.target, train, "delayed" in names_in(settings.network))
        datasets = {"train": data.train, "dev": data.spec(dev, "dev"), "eval": data.spec(settings.eval, "eval")}
        known = data.model
        is_known = known.vocabularies or known.dataset_files or known.input_encoder is not None
        settings = settings.changed({**datasets, "task": "train", "extern_data": self._extern_data_of(data)})
        experiment = Experiment(
            self._experiment.config, True, known if is_known else None, settings, self._experiment.base
        )
        _check_vocabularies(experiment, known)
        return experiment

    def _extern_data_of(self, data: TrainingData) -> Mapping[str, Any]:
        """A model that declares no inputs takes all of them from the dataset."""
        declares_inputs = self._network.extern_data or self._recipes
        return data.model.extern_data if declares_inputs else {}

    def _unsaved_start(self, experiment: Experiment) -> Start:
        if self._left:
            progress = dataclasses.replace(copy.deepcopy(self._left.progress), learning_rate=None)
            return dataclasses.replace(self._left, progress=progress, history=copy.deepcopy(self._left.history))
        if self._given is None:  # The trainer draws the same weights, also for the first stage of pretraining.
            return Start(Progress(), {})
        weights = all_weights(self._stage, self._given, self._origin, self._parameters.numpy())
        labelling = self._stage.labelling(self._network.plan(Mode.EVAL))
        return Start(Progress(), {}, weights, None, self._origin, labelling)

    def _take_over(self, trainer: Trainer, num_epochs: int) -> None:
        """Become the trained model. Plans and traces are dropped, since even the vocabularies may be new."""
        learner, given, origin = trainer.learner, self._given, self._origin
        optimizer = {name: variable.numpy() for name, variable in learner.optimizer_state.items()}
        progress = trainer.progress
        if progress.epoch > trainer.stage.epoch:  # The weights belong to the last epoch, whose network may differ.
            progress = dataclasses.replace(progress, epoch=trainer.stage.epoch, is_trained=True)
        weights, labelling = learner.parameters.numpy(), trainer.stage.labelling(learner.plan)
        left = Start(progress, trainer.history, weights, optimizer, "the last call of `fit`", labelling)
        vars(self).clear()
        self._start(trainer.experiment, trainer.stage, given, origin)
        self._left, self._epochs_asked_for, self._global_step = left, num_epochs, progress.global_step
        with learner.averaged():
            weights = merged(learner.parameters.numpy())
        with tf.device(device_of(self._settings)):
            self._parameters.ensure({name: learner.params[name] for name in weights}, weights)


class _AwaitingVocabularies(Network):
    """Stands in for a network whose sizes depend on vocabularies that are not built yet."""

    def __init__(self, network: Network, key: str) -> None:
        super().__init__(network.net_dict, network.extern_data, network.settings, network.config)
        self._key = key

    def plan(self, *_: Any, **__: Any) -> Plan:
        raise ConfigError(f"`fit` builds the vocabulary of {self._key!r}, so call that first")


def awaiting_vocabularies(stage: TrainingStage, recipes: Recipes) -> TrainingStage:
    if not recipes:
        return stage
    return dataclasses.replace(stage, network=_AwaitingVocabularies(stage.network, next(iter(recipes))))


def _by_name(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under their own names, so that one replaces another that was given by an alias."""
    spellings = Settings.spellings()
    return {spellings[key].name if key in spellings else key: value for key, value in given.items()}


def _merged(before: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    if fixed := _FIXED & changes.keys():
        raise ConfigError(f"`fit` trains this model's network, and takes no {min(fixed)!r}")
    replaced = OPTIMIZER_SETTINGS if "optimizer" in changes else set()
    given = _by_name(Settings(changes).given)
    if options := given.get("search_options"):
        given["search_options"] = SearchOptions(before.get("search_options")).changed(options).given
    return {name: value for name, value in before.items() if name not in replaced} | given


def _with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    settings = Settings(given)
    return given | training_defaults(settings) | {"num_epochs": settings.num_epochs}


def _apart_from_its_run(stage: TrainingStage) -> dict[str, Any]:
    """A config's settings for training its finished network further, without touching the files of its own run."""
    own_files = ("learning_rate_file", "log", "tf_log_dir")
    dropped = {*_FOR_ONE_CALL, *ModelSettings.options(), *CheckpointSettings.options(), *own_files}
    given = {name: value for name, value in _by_name(stage.settings.given).items() if name not in dropped}
    entries = stage.settings.preload_from_files or {}
    preloaded = {key: entries[key] for key, preload in preloads(stage.settings).items() if not preload.init_for_train}
    return given | {"network": stage.layers, "preload_from_files": preloaded}


def _check_vocabularies(experiment: Experiment, model: ModelDescription) -> None:
    """A dataset that was opened on its own has numbered its labels on its own."""
    expected = dict(model.vocabularies)
    for name, spec in experiment.settings.values(("train", "dev", "eval")).items():
        for key, vocabulary in experiment.dataset(name, spec).vocabularies.items() if spec is not None else ():
            if list(vocabulary.labels) != list(expected.setdefault(key, vocabulary).labels):
                raise DataError(
                    f"{name!r} has another vocabulary for {key!r} than the model. "
                    "Give `fit` the dataset's dict, without a vocabulary of its own"
                )
