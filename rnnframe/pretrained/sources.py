"""Opens whatever `Model.load` and the setting `pretrained` take."""

from __future__ import annotations

import dataclasses
import os

from rnnframe.engine.model_folder.code import Surroundings
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.engine.model_folder.reading import read_folder
from rnnframe.pretrained.families import open_pretrained
from rnnframe.pretrained.repository import names_repository


def open_model(source: str, trust_code: bool = False, surroundings: Surroundings | None = None) -> ModelDescription:
    """A model folder, a Hugging Face folder, or a name on that hub."""
    path = os.path.expanduser(source)
    if not is_model_folder(path) and names_repository(path):
        model = open_pretrained(path).description()
    else:
        model = read_folder(path, trust_code, surroundings)
    return dataclasses.replace(model, source=source)
