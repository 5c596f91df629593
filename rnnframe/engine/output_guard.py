"""Tells `storage.guard` of the files that a config names, before a task or a tool has opened or written any of them."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rnnframe.engine.checkpoints.files import CHECKPOINT_SUFFIX, checkpoint_files, existing_checkpoints, files_of
from rnnframe.engine.checkpoints.frozen import FROZEN_NAME
from rnnframe.engine.checkpoints.history import history_path, read_history
from rnnframe.engine.checkpoints.vocabularies import VOCABULARY_SUFFIX
from rnnframe.engine.config.settings import DATASET_SETTINGS, Settings
from rnnframe.engine.experiment import Experiment
from rnnframe.errors import ConfigError, DataError
from rnnframe.storage import check_writable
from rnnframe.storage.guard import (
    HISTORY,
    INPUT,
    MODEL,
    OutputConflict,
    allow_rewriting,
    claim_output,
    note_input,
    reading_as,
)

_OF_TRAINING = r"state(\.previous)?|lock"
_MODEL_SUFFIX = (
    rf"\.({_OF_TRAINING}|(.*\.)?sample_rate|.*{VOCABULARY_SUFFIX}"
    rf"|(pretrain\.)?(\d{{3,}}|average|{FROZEN_NAME}){CHECKPOINT_SUFFIX})"
)


def protect_inputs(experiment: Experiment) -> None:
    """Protect the config's corpora and models, whether or not this command comes to open them."""
    settings = experiment.settings
    note_input(experiment.config.path, "is the config")
    for name in _names_in([settings.values(DATASET_SETTINGS), settings.eval_datasets, settings.extern_data]):
        for path in {name, *name.split(","), *(glob.glob(name) if len(name) < 4096 and "\0" not in name else ())}:
            note_input(os.path.expanduser(path), "a dataset reads")
    preloaded = [entry.get("filename") for entry in (settings.preload_from_files or {}).values()]
    for name in _names_in([settings.load, settings.import_model_train_epoch1, preloaded]):
        for path in checkpoint_files(name):
            note_input(path, INPUT)
    for path, _ in files_of(settings.model, _MODEL_SUFFIX) if settings.model else ():
        note_input(path, MODEL)
    if history := history_path(settings):
        note_input(history, HISTORY)


def check_outputs(experiment: Experiment, *names: str) -> None:
    """Check the output files of these settings before any work: each must be writable, and must not be an input."""
    for name, path in experiment.settings.values(names).items():
        if path:
            check_output(experiment.settings, repr(name), path)


def new_output_file(experiment: Experiment, kind: str, may_replace: bool = False, cure: str = "") -> str:
    """The setting `output_file`, which the task needs, and which must not exist yet."""
    path = experiment.settings.output_file
    if not path:
        raise ConfigError(f"the task {experiment.settings.task!r} needs 'output_file', the {kind} file to write")
    check_outputs(experiment, "output_file")
    if os.path.exists(path) and not may_replace:
        raise ConfigError(f"{path} exists already{cure}")
    return path


def check_output(settings: Settings, what: str, path: str) -> None:
    check_writable(path)
    claim_beside_model(settings, what, path)


def claim_beside_model(settings: Settings, what: str, path: str) -> None:
    """Claim an output, which must also keep clear of the files that training the model will write."""
    _refuse_name_of_model(settings, what, path)
    if (history := history_path(settings)) and os.path.realpath(history) == os.path.realpath(path):
        raise OutputConflict(what, path, HISTORY)
    claim_output(path, what)


def check_training_outputs(settings: Settings) -> None:
    """Claim the model's files and the learning-rate file, which training both reads and writes."""
    allow_rewriting(MODEL)
    for path, _ in files_of(settings.model, rf"\.({_OF_TRAINING})") if settings.model else ():
        with reading_as(MODEL):  # A config may read its own training state.
            claim_output(path, "a file of 'model'", MODEL, is_own=zipfile.is_zipfile(path))
    if not (history := history_path(settings)):
        return
    what, has_records = "'learning_rate_file'", False
    check_writable(history)
    _refuse_name_of_model(settings, what, history)
    with contextlib.suppress(DataError):
        has_records = bool(read_history(history))  # A config may read its own scores.
    claim_output(history, what, HISTORY, is_own=has_records)
    if settings.learning_rate_file and not has_records and _holds_something_else(history):
        raise OutputConflict(what, history, "holds something other than learning rates")


def claim_checkpoints(settings: Settings, first_epoch: int) -> None:
    """Refuse now if training would come to replace a checkpoint that it reads."""
    for epoch, prefix in existing_checkpoints(settings.model).items():
        for path in checkpoint_files(prefix) if first_epoch <= epoch <= settings.num_epochs else ():
            claim_output(path, f"the checkpoint of epoch {epoch}", MODEL)


def _holds_something_else(path: str) -> bool:
    """Whether a file is not even the beginning of a learning-rate file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with reading_as(HISTORY), open(path, "rb") as file:
        start = file.read(4096)
    return b"EpochData" not in start and not re.fullmatch(rb"[\s\0]*(\{[\s\d:]*[A-Za-z]*\}?\s*)?", start)


def _refuse_name_of_model(settings: Settings, what: str, path: str) -> None:
    """Refuse a name that a file of the model has, or will have once it is written."""
    if settings.model:
        folder, name = os.path.split(settings.model)
        real = Path(path).resolve()
        if real.parent == Path(folder).resolve() and re.fullmatch(re.escape(name) + _MODEL_SUFFIX, real.name):
            raise OutputConflict(what, path, MODEL)


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping):
        # These options hold words that a file might happen to be called.
        yield from _names_in([part for key, part in value.items() if key not in ("name", "labels", "seq_ordering")])
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _names_in(part)
