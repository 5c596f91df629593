"""Writes a model folder, whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rnnframe.datasets.io.files import existing
from rnnframe.datasets.savable import SavedFile
from rnnframe.engine.model_folder.code import PYTHON, Surroundings, pickled
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.manifest import (
    CODE_FILE,
    DATASET_FILES,
    WEIGHTS_FILE,
    check_replaceable,
    write_manifest,
)
from rnnframe.engine.model_folder.trust import reasons_for_trust, with_paths
from rnnframe.engine.model_folder.values import ValueWriter
from rnnframe.errors import blame
from rnnframe.storage import PathLike, failed_write, replacing_folder


def write_folder(path: PathLike, model: ModelDescription, surroundings: Surroundings) -> list[str]:
    """Returns the reasons for which loading the folder needs trust."""
    path = Path(path).expanduser()
    check_replaceable(path)
    with replacing_folder(path) as folder:
        writer = ValueWriter(_Files(folder).store)
        values = {
            "network": (network := with_paths(model.network, "network")),
            "extern_data": model.extern_data,
            "settings": (settings := with_paths(model.settings, "settings")),
            "vocabularies": model.vocabularies,
            "input_encoder": model.input_encoder,
        }
        content = {name: writer.written(value, name) for name, value in values.items()}
        content |= {"global_step": model.global_step, "tensorflow_1": model.tensorflow_1}
        reasons = [f"{place!r} is {_what(value)}" for place, value in writer.code]
        reasons += [f"the {what} {name!r} is not built in" for what, name in model.classes]
        reasons += reasons_for_trust(network, settings)
        if reasons:
            content["needs_trust"] = reasons
            content |= {name: writer.written(getattr(model, name), name) for name in ("classes", "variables")}
        if writer.code:
            content["python"] = PYTHON
            (folder / CODE_FILE).write_bytes(pickled(writer.code, surroundings, writer.symbols))
        for name, data in model.dataset_files.items():
            (file := folder / (DATASET_FILES + name)).parent.mkdir(exist_ok=True)
            file.write_bytes(data)
        _write_weights(folder / WEIGHTS_FILE, model.weights, path)
        write_manifest(folder, content)
    return reasons


def _what(value: Any) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return "a function" if callable(value) else f"an object of the class {type(value).__name__}"


def _write_weights(file: Path, weights: Mapping[str, np.ndarray], target: Path) -> None:
    file.touch()
    mode = file.stat().st_mode
    try:
        safetensors.numpy.save_file({name: np.asarray(value, order="C") for name, value in weights.items()}, file)
    except safetensors.SafetensorError as error:
        raise failed_write(target, error) from error
    file.chmod(mode)  # The library makes a file that only its owner can read.


class _Files:
    """Puts the files that a model names into its folder, each once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[SavedFile | Path, str] = {}

    def store(self, given: SavedFile | os.PathLike[str], place: str) -> str:
        with blame(repr(place)):
            source = given if isinstance(given, SavedFile) else existing(given).absolute()
        if source not in self._names:
            self._names[source] = name = self._free_name(place, source.name)
            (target := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, SavedFile):
                target.write_bytes(source.content)
            elif source.is_dir():
                shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile)
            else:
                shutil.copyfile(source, target)
        return self._names[source]

    def _free_name(self, place: str, file_name: str) -> str:
        """A file keeps its name, whose suffix may tell its format, in a folder that is named after its option."""
        words = [re.sub(r"[^\w-]", "_", word) for word in place.split("/")]
        folder = words[1] if words[0] == "vocabularies" else words[-1]
        name, number = f"files/{folder}/{file_name}", 1
        while (self._folder / name).exists():
            number += 1
            name = f"files/{folder}-{number}/{file_name}"
        return name
