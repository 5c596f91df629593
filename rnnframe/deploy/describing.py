"""From a config's model to a description that stands alone, and back."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import numbers
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.compat import Config
from rnnframe.compat.tensorflow_names import ForVersion1
from rnnframe.datasets import Vocabulary
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.guided_search import configured_options
from rnnframe.engine.decoding.other_models import OtherModel
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.model_folder.code import Surroundings
from rnnframe.engine.model_folder.description import MODEL_SETTINGS, ModelDescription
from rnnframe.engine.model_folder.int8_weights import WEIGHT_FORMATS, packed
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.engine.model_folder.writing import write_folder
from rnnframe.engine.stage import TrainingStage
from rnnframe.errors import ConfigError, DataError, unknown
from rnnframe.network.lora import merged
from rnnframe.network.matrix_params import output_axes
from rnnframe.registry import Classes, own_classes, visible_classes
from rnnframe.search.options import SearchOptions
from rnnframe.search.text_scorers import names_ngram_model
from rnnframe.storage import PathLike

_ONLY_FOR_PRETRAINING = ("#config", "#repetition", "#copy_param_mode")
_NAMING_A_CLASS = ("class", "unit", "loss", "loss_", "kind")


def surroundings_of(config: Config) -> Surroundings:
    return {"config": config, "dialect": config.dialect, "builtins": config.dialect.builtins}


def save_model(
    folder: PathLike,
    experiment: Experiment,
    stage: TrainingStage,
    weights: Mapping[str, np.ndarray],
    global_step: int,
    weight_format: str,
) -> list[str]:
    """Write a model folder. Returns the reasons for which loading it needs trust."""
    if not isinstance(weight_format, str) or weight_format not in WEIGHT_FORMATS:
        raise ConfigError(unknown("format for 'weights'", weight_format, WEIGHT_FORMATS))
    config = experiment.config
    assert isinstance(config, Config)
    with config.blamed(), tempfile.TemporaryDirectory() as scratch:
        model = described(experiment, stage, _as_stored(weights, stage, weight_format), global_step)
        options = dict(model.settings["search_options"])
        if "lm" in options and not names_ngram_model(options["lm"]):
            options["lm"] = _saved_guest(options["lm"], experiment, Path(scratch, "lm"), weight_format)
        if members := list(enumerate(options.get("ensemble", ()), 1)):
            options["ensemble"] = [
                _saved_guest(x, experiment, Path(scratch, f"member{n}"), weight_format) for n, x in members
            ]
        model = dataclasses.replace(model, settings={**model.settings, "search_options": options})
        return write_folder(folder, model, surroundings_of(config))


def _as_stored(weights: Mapping[str, np.ndarray], stage: TrainingStage, weight_format: str) -> Mapping[str, np.ndarray]:
    return packed(weights, output_axes(stage.plans())) if weight_format == "int8" else weights


def _saved_guest(source: Any, host: Experiment, folder: Path, weight_format: str) -> Path:
    """Write a model that a search option names as a model folder, which goes into the host's."""
    guest = OtherModel.open(source, host)
    weights = all_weights(guest.stage, guest.trained.stored(), guest.trained.origin)
    model = described(guest.experiment, guest.stage, _as_stored(weights, guest.stage, weight_format), 0)
    model = dataclasses.replace(model, settings={**model.settings, "search_options": {}})
    assert isinstance(guest.experiment.config, Config)
    for reason in write_folder(folder, model, surroundings_of(guest.experiment.config)):
        raise ConfigError(f"cannot save the search's {folder.name} with the model, as it needs code: {reason}")
    return folder


def experiment_of(model: ModelDescription, config: Config, settings: Mapping[str, Any]) -> Experiment:
    """Fill an empty config with a model. `settings` replace the model's, and may include search options."""
    options = {name: settings[name] for name in settings.keys() & SearchOptions.options().keys()}
    own = Settings({name: value for name, value in settings.items() if name not in options})
    search = SearchOptions(model.settings.get("search_options")).changed({**(own.search_options or {}), **options})
    given = {**model.settings, "network": model.network, "extern_data": model.extern_data, **own.given}
    given["search_options"] = search.given
    config.adopt_code(model)
    config.update(Settings(given).given)
    # The script may well save over the model folder that it has loaded, so checkpoints must not rely on one.
    return Experiment(config, known=model, base=None if is_model_folder(os.path.expanduser(model.source)) else model)


def preprocessing_of(experiment: Experiment, stage: TrainingStage) -> ModelDescription:
    """A model's inputs, vocabularies and features, without its network and its weights."""
    extern_data = experiment.inputs(stage.settings)
    vocabularies = {key: found for key in extern_data if (found := experiment.vocabulary(key)) is not None}
    encoder = experiment.input_encoder()
    return ModelDescription(
        network={},
        extern_data=extern_data,
        weights={},
        vocabularies=vocabularies,
        input_encoder=None if isinstance(encoder, Vocabulary) and "data" in vocabularies else encoder,
        dataset_files=experiment.model_files.contents,
    )


def all_weights(
    stage: TrainingStage, stored: Mapping[str, np.ndarray] | None, origin: str, current: Weights | None = None
) -> Weights:
    """The weights of all modes: those of `current`, then those that preloading and `stored` give.

    If `stored` is None, the rest is drawn as training draws it. LoRA's adapters are merged.
    """
    found = dict(current or {})
    for number, plan in enumerate(stage.plans()):
        try:
            own = stage.trained_weights(plan, stored, origin)
            for name in plan.params.keys() - found.keys():
                param = plan.params[name]
                value = own[name] if name in own else param.initial_value(stage.settings.random_seed)
                found[name] = np.asarray(value, param.dtype)
        except DataError:
            if not number:  # A model that decodes may lack weights that only another mode reads, such as a loss's.
                raise
    stored = stored or {}
    return merged(found | {name: stored[name] for name in stored if name not in found and name != GLOBAL_STEP})


def described(
    experiment: Experiment, stage: TrainingStage, weights: Mapping[str, np.ndarray], global_step: int
) -> ModelDescription:
    config = experiment.config
    assert isinstance(config, Config)
    libraries = Config("", {}).dialect.names()
    variables = {name: value for name, value in config.typed_dict.items() if name not in libraries}
    layers = {name: entry for name, entry in stage.net_dict.items() if name not in _ONLY_FOR_PRETRAINING}
    network = _self_contained(layers, variables)
    settings = stage.settings.values(name for name in MODEL_SETTINGS if name in stage.settings.given_options)
    settings["search_options"] = configured_options(experiment, stage.settings).given
    return dataclasses.replace(
        preprocessing_of(experiment, stage),
        network=network,
        weights=weights,
        settings=settings,
        global_step=global_step,
        classes=_own_classes(network, config),
        variables={
            name: value
            for name, value in variables.items()
            if isinstance(value, str | numbers.Number) and name not in Settings.spellings()
        },
        tensorflow_1=isinstance(config.dialect.tf, ForVersion1),
    )


def _self_contained(value: Any, variables: Mapping[str, Any]) -> Any:
    """A net dict that names no checkpoint, and whose expressions carry the config's variables that they read."""
    if type(value) in (list, tuple):
        return type(value)(_self_contained(item, variables) for item in value)
    if not isinstance(value, Mapping):
        return value
    entry = {key: _self_contained(item, variables) for key, item in value.items() if key != "load_on_init"}
    if isinstance(expression := entry.get("eval"), str):
        with contextlib.suppress(SyntaxError):  # Only a layer that is never built can have such an error here.
            nodes = ast.walk(ast.parse(expression.strip(), mode="eval"))
            names = sorted({node.id for node in nodes if isinstance(node, ast.Name)} - {"source", "self"})
            if read := {name: variables[name] for name in names if name in variables}:
                entry["eval_locals"] = read | dict(entry.get("eval_locals") or {})
    return entry


def _own_classes(network: Mapping[str, Any], config: Config) -> Classes:
    names = set(_class_names(network))
    with own_classes(config.classes):
        named = {key: kind for key, kind in visible_classes().items() if key[1] in names}
    return {key: kind for key, kind in named.items() if key in config.classes or not _is_built_in(kind)}


def _is_built_in(kind: Any) -> bool:
    return kind.__module__.startswith("rnnframe.")


def _class_names(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (value[key].lower() for key in _NAMING_A_CLASS if isinstance(value.get(key), str))
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _class_names(item)
