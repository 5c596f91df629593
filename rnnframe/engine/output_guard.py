"""Keeps a mistyped command from writing its result over the config, the corpus or the model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from rnnframe.engine.checkpoints.files import files_of
from rnnframe.engine.checkpoints.history import history_path
from rnnframe.engine.experiment import DATASET_SETTINGS, Experiment
from rnnframe.errors import ConfigError
from rnnframe.storage import check_writable

_MODEL_SUFFIX = r"\.(state(\.previous)?|.*\.(index|data-\d+-of-\d+)|.*\.(words|characters|subwords)\.(json|model))"


def check_outputs(experiment: Experiment, *names: str) -> None:
    """Check the output files of these settings before any work: each must be writable, and must not be an input."""
    for name, path in experiment.settings.values(names).items():
        if path:
            check_writable(path)
            refuse_replacing_input(experiment, repr(name), path)


def refuse_replacing_input(experiment: Experiment, what: str, path: str) -> None:
    if not os.path.isfile(path):
        return
    settings = experiment.settings
    model_files = [name for name, _ in files_of(settings.model, _MODEL_SUFFIX)] if settings.model else []
    inputs = {
        "is the config": experiment.config.path,
        "a dataset reads": [settings.values(DATASET_SETTINGS), settings.eval_datasets],
        "belongs to the model": [history_path(settings), model_files],
    }
    for role, given in inputs.items():
        if any(os.path.isfile(name) and os.path.samefile(name, path) for name in _names_in(given)):
            raise ConfigError(f"{what} is {path}, which {role}; choose another name for the output")


def _names_in(value: Any) -> Iterator[str | os.PathLike[str]]:
    if isinstance(value, str | os.PathLike):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _names_in(part)
