"""The datasets of a config, and the vocabularies and features that they share with a trained model."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rnnframe.datasets import Dataset, ModelFiles, Vocabulary, describe_dataset, model_files_for, open_dataset
from rnnframe.datasets.dataset import InputEncoder
from rnnframe.datasets.registry import is_named_by_path
from rnnframe.datasets.text.language_model import LmText
from rnnframe.engine.checkpoints.files import existing_checkpoints, files_of, model_of
from rnnframe.engine.checkpoints.training_state import state_path
from rnnframe.engine.checkpoints.vocabularies import VOCABULARY_SUFFIX
from rnnframe.engine.config.extern_data import declared_inputs, declared_vocabulary, inputs_of
from rnnframe.engine.config.pretrain import copied
from rnnframe.engine.config.settings import DATASET_SETTINGS, STANDARD_INPUT, Settings
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.inheritance import for_training, inherited, under_dataset
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.engine.model_folder.reading import read_preprocessing
from rnnframe.engine.stage import TrainingStage, same
from rnnframe.errors import ConfigError, UserError

log = logging.getLogger(__name__)


class ExperimentData:
    """The part of `Experiment` that opens each dataset when it is first asked for."""

    def __init__(
        self, settings: Settings, trains: bool, known: ModelDescription | None, pretrained: ModelDescription | None
    ) -> None:
        self.settings, self.pretrained, self._trains, self._known = settings, pretrained, trains, known
        self._datasets: dict[str, tuple[Any, Dataset]] = {}
        self._described: dict[str, Dataset] = {}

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

    def _encoder_without_datasets(self) -> InputEncoder | None:
        stored = self._stored_model
        found = [declared_vocabulary(self.settings, "data")]
        candidates = [*found, stored.input_encoder, stored.vocabularies.get("data")] if stored else found
        return next((each for each in candidates if each is not None), None)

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


def _is_alias(name: str, spec: Any) -> bool:
    return isinstance(spec, str) and spec in ("train", "dev", "eval") and spec != name


def _at_epoch(spec: Any, epoch: int) -> Any:
    return copied({"spec": spec}, epoch)["spec"]
