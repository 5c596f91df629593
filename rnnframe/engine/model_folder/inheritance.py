"""What a run inherits from its pretrained model, beside the weights: settings, vocabularies and features."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping

from rnnframe.datasets import Dataset, Vocabulary
from rnnframe.datasets.text.language_model import LmText
from rnnframe.engine.config.extern_data import declared_vocabulary, inputs_of
from rnnframe.engine.config.new_labels import with_new_labels
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.config.training_defaults import training_defaults
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import UserError
from rnnframe.search.options import SearchOptions


def with_defaults_of(model: ModelDescription, settings: Settings) -> Settings:
    """The model's network and settings, where the run has none of its own. A search writes plain text."""
    own = {name: value for name, value in settings.given.items() if value is not None}
    network = {} if settings.get_network else {"network": model.network}
    search = SearchOptions(model.settings.get("search_options")).changed(settings.search_options or {})
    defaults = {"search_merge_subwords": True, **training_defaults(settings), **model.settings, **network}
    return Settings({**defaults, **own, "search_options": search.given})


def inherited(model: ModelDescription, settings: Settings) -> ModelDescription:
    """The pretrained model as datasets adopt it. A vocabulary in `extern_data` replaces its own."""
    declared = {key: x for key in settings.extern_data or {} if (x := declared_vocabulary(settings, key)) is not None}
    # A dataset that builds its own vocabulary must not find the model's under the same file name.
    files = {
        name: x for name, x in model.dataset_files.items() if name.split(".")[0] not in (*model.vocabularies, "shared")
    }
    model = dataclasses.replace(model, dataset_files=files)
    return for_training(relabelled(model, declared), settings)


def for_training(model: ModelDescription, settings: Settings) -> ModelDescription:
    """The model with the run's new labels, and with vocabularies that write targets as its search will."""
    vocabularies = with_new_labels(model.vocabularies, settings)
    return relabelled(model, {key: each.under(settings.search_options or {}) for key, each in vocabularies.items()})


def under_dataset(model: ModelDescription, dataset: Dataset | None) -> ModelDescription:
    """The model with the keys, the labels and the features that the dataset has otherwise."""
    if dataset is None:
        return model
    known = model.vocabularies
    own = {key: x for key, x in dataset.vocabularies.items() if key not in known or x.labels != known[key].labels}
    model = relabelled(model, own)
    encoder = model.input_encoder
    with contextlib.suppress(UserError):  # A dataset of arrays has no encoder.
        encoder = encoder and dataset.input_encoder()
    further = {key: entry for key, entry in inputs_of(dataset).items() if key not in model.extern_data}
    return dataclasses.replace(model, extern_data={**model.extern_data, **further}, input_encoder=encoder)


def relabelled(model: ModelDescription, vocabularies: Mapping[str, Vocabulary]) -> ModelDescription:
    """The vocabularies, the inputs' sizes and the processing of text change. The network and the weights do not."""
    changed = {key: each for key, each in vocabularies.items() if each is not model.vocabularies.get(key)}
    sizes, encoder = {key: len(each) for key, each in changed.items()}, model.input_encoder
    if isinstance(encoder, LmText) and "data" in changed:
        encoder, sizes["delayed"] = LmText(encoder.saved() | {"vocabulary": changed["data"]}), sizes["data"]
    extern_data = {key: {**x, "dim": sizes[key]} if key in sizes else x for key, x in model.extern_data.items()}
    return dataclasses.replace(
        model, vocabularies={**model.vocabularies, **changed}, extern_data=extern_data, input_encoder=encoder
    )
