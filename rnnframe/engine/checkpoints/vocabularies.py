"""Finds the vocabularies that a checkpoint or a model folder was trained with."""

from __future__ import annotations

import json
from pathlib import Path

from rnnframe.datasets.io.files import opened
from rnnframe.datasets.vocabularies.building import VocabularyRecipe
from rnnframe.engine.checkpoints.files import LABELS_SUFFIX, LABELS_VERSION, files_of, model_of, prefix_of
from rnnframe.engine.checkpoints.labels import Labelling, Labels
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.engine.model_folder.reading import read_preprocessing
from rnnframe.errors import DataError

VOCABULARY_SUFFIX = r"\.(words|characters|subwords)\.(?:json|model)"


def stored_labelling(path: str) -> Labelling:
    """A checkpoint's own record. Without one, it has the vocabularies that were built for its model, if any."""
    if is_model_folder(path):
        return Labelling({key: tuple(each.labels) for key, each in read_preprocessing(path).vocabularies.items()})
    if (record := Path(prefix_of(path) + LABELS_SUFFIX)).exists():
        return _read_record(record)
    labels: dict[str, Labels] = {}
    for name, match in files_of(model_of(path), r"\.([^.]+)" + VOCABULARY_SUFFIX):
        with opened(name) as file:
            vocabulary = VocabularyRecipe({"units": match[2]}).vocabulary(file.read(), name)
        labels[match[1]] = tuple(vocabulary.labels)
    return Labelling(labels)


def _read_record(path: Path) -> Labelling:
    try:
        with opened(path) as file:
            stored = json.load(file)
        if stored["version"] <= LABELS_VERSION:
            return Labelling.from_json(stored)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is damaged. Delete it to use the checkpoint's rows as they are") from error
    raise DataError(f"{path} was written by a newer rnnframe")
