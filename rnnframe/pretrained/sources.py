"""Opens whatever `Model.load` and the setting `pretrained` take."""

from __future__ import annotations

import dataclasses
import os

from rnnframe.engine.checkpoints.files import checkpoint_files, existing_checkpoints
from rnnframe.engine.model_folder.code import Surroundings
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.model_folder.manifest import EXPORT_ADVICE, is_model_folder
from rnnframe.engine.model_folder.reading import read_folder
from rnnframe.errors import DataError
from rnnframe.pretrained.families import open_pretrained
from rnnframe.pretrained.repository import names_repository


def open_model(source: str, trust_code: bool = False, surroundings: Surroundings | None = None) -> ModelDescription:
    """A model folder, a Hugging Face folder, or a name on that hub."""
    path = os.path.expanduser(source)
    if not is_model_folder(path) and names_repository(path):
        try:
            model = open_pretrained(path).description()
        except DataError as error:
            # The hub is asked first, because a run may name its checkpoints after the model that it fine-tunes.
            if not os.path.lexists(path) and (existing_checkpoints(path) or checkpoint_files(path)):
                raise DataError(f"{source} names checkpoints, not a model folder. {EXPORT_ADVICE}") from error
            raise
    else:
        model = read_folder(path, trust_code, surroundings)
    return dataclasses.replace(model, source=source)
