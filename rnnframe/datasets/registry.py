"""The registry of dataset classes, and opening a dataset from its description in a config."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.io.files import is_named_like_text
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.errors import ConfigError
from rnnframe.options import Registry

_DUMP_IT = 'dump it to HDF where it does run, then pass ++train \'{"class": "HDFDataset", "files": ["train.hdf"]}\''
_UNSUPPORTED = {
    "ExternSprintDataset": "it needs the RASR toolkit",
    "SprintCacheDataset": "it reads the RASR toolkit's caches",
    "NltkTimitDataset": "it downloads its corpus",
    "TimitDataset": "it is tied to one corpus",
    "Enwik8Corpus": "it downloads its corpus",
    "TaskNumberBaseConvertDataset": "this toy task is not built in",
    "TaskXmlModelingDataset": "this toy task is not built in",
    "CombinedDataset": "mixing datasets is not built in",
    "ConcatSeqsDataset": "joining sequences is not built in",
}
DATASETS: Registry[type[Dataset]] = Registry(
    "dataset class", refused={name: f"{reason}; {_DUMP_IT}" for name, reason in _UNSUPPORTED.items()}
)

DatasetClass = TypeVar("DatasetClass", bound=type[Dataset])


def register_dataset(dataset_class: DatasetClass) -> DatasetClass:
    """Class decorator: let configs name the class, as in `{"class": "MyDataset"}`."""
    DATASETS.add(dataset_class.__name__, dataset_class)
    return dataset_class


def open_dataset(spec: Any, name: str | None = None, model_files: ModelFiles | None = None) -> Dataset:
    """Open what a config gives as `train`, `dev` and the like; `name` is what messages call it.

    That is a dict with a `class` and its options, the names of HDF files (a list, or joined by commas), a `Dataset`,
    or a function that returns one of these. The datasets of one model share their `model_files`.
    """
    found = _resolve(spec, name)
    return found if isinstance(found, Dataset) else found[0](found[1], model_files)


def describe_dataset(spec: Any, name: str | None = None, model_files: ModelFiles | None = None) -> Dataset:
    """Like `open_dataset`, but only for `templates`, `vocabularies` and `encode_inputs`: the corpus may be missing."""
    found = _resolve(spec, name)
    return found if isinstance(found, Dataset) else found[0].without_corpus(found[1], model_files)


def model_files_for(train: Any, stored_with: str | None = None) -> ModelFiles:
    """The vocabularies that are stored with a trained model, or else those that the dataset `train` builds."""
    return ModelFiles(stored_with, None if train is None else functools.partial(describe_dataset, train, "train"))


def _resolve(spec: Any, name: str | None) -> Dataset | tuple[type[Dataset], dict[str, Any]]:
    if isinstance(spec, Dataset):
        return spec
    if callable(spec):
        return _resolve(spec(), name)
    if isinstance(spec, str | os.PathLike):
        if is_named_like_text(file := os.fspath(spec)):
            table = f'{{"class": "TextPairsDataset", "file": "{file}"}}'
            raise ConfigError(
                f"{name or 'a dataset'} names a text file, but only HDF files may be given by name alone. "
                f"For text, write {table} with the options that the training set has"
            )
        spec = file.split(",")
    if isinstance(spec, list | tuple):
        spec = {"class": "HDFDataset", "files": spec}
    if not isinstance(spec, Mapping) or "class" not in spec:
        raise ConfigError(f"{name or 'a dataset'} must be a dict with a 'class', or the name of an HDF file")
    options = {"name": name, **spec}
    chosen = options.pop("class")
    return chosen if isinstance(chosen, type) and issubclass(chosen, Dataset) else DATASETS[chosen], options
