"""The registry of dataset classes, and opening a dataset from its description in a config."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.io.files import existing, is_named_like_text, path_of
from rnnframe.datasets.io.json_lines import first_keys
from rnnframe.datasets.io.kinds import is_hdf, is_plain_text
from rnnframe.datasets.model_files import ModelFiles, Texts
from rnnframe.errors import ConfigError, DataError
from rnnframe.options import Configurable, option
from rnnframe.registry import Registry

_DUMP_IT = 'dump it to HDF where it does run, then pass ++train \'{"class": "HDFDataset", "files": ["train.hdf"]}\''
_UNSUPPORTED = {
    "ExternSprintDataset": "it needs the RASR toolkit",
    "SprintCacheDataset": "it reads the RASR toolkit's caches",
    "NltkTimitDataset": "it downloads its corpus",
    "TimitDataset": "it is tied to one corpus",
    "Enwik8Corpus": "it downloads its corpus",
    "TaskNumberBaseConvertDataset": "this toy task is not built in",
    "TaskXmlModelingDataset": "this toy task is not built in",
    "ConcatSeqsDataset": "joining sequences is not built in",
}
DATASETS: Registry[type[Dataset]] = Registry(
    "dataset class", refused={name: f"{reason}; {_DUMP_IT}" for name, reason in _UNSUPPORTED.items()}
)

DatasetClass = TypeVar("DatasetClass", bound=type[Dataset])
Description = tuple[type[Dataset], dict[str, Any]]


class MultiProcess(Configurable):
    """The options of RETURNN's `MultiProcDataset`."""

    option_noun = "option of MultiProcDataset"
    ignored_options = dict.fromkeys(("name", "num_workers", "buffer_size", "sharding_method"), "no process is started")

    dataset: Any = option(help="The dataset whose sequences it gives.")


def check_classes(spec: Any) -> None:
    """Refuse a dataset, or a part of one, whose class cannot be used. Nothing is opened."""
    if isinstance(spec, Mapping) and isinstance(name := spec.get("class"), str):
        if name != "MultiProcDataset":
            DATASETS[name]
        parts = spec.get("datasets") or [spec.get("dataset")]
        for part in parts.values() if isinstance(parts, Mapping) else parts if isinstance(parts, list | tuple) else ():
            check_classes(part)


def register_dataset(dataset_class: DatasetClass) -> DatasetClass:
    """Class decorator: let configs name the class, as in `{"class": "MyDataset"}`."""
    DATASETS.add(dataset_class.__name__, dataset_class)
    return dataset_class


def open_dataset(spec: Any, name: str | None = None, model_files: ModelFiles | None = None) -> Dataset:
    """Open what a config gives as `train`, `dev` and the like; `name` is what messages call it.

    That is a dict with a `class` and its options, a `Dataset`, a path, or a function that returns one of these. A
    path names an HDF file, a Kaldi data directory, a NeMo manifest or a Lhotse cut set; several of one kind may be
    listed, or joined by commas. The datasets of one model share their `model_files`.
    """
    found = _resolve(spec, name, model_files)
    return found if isinstance(found, Dataset) else found[0](found[1], model_files)


def describe_dataset(spec: Any, name: str | None = None, model_files: ModelFiles | None = None) -> Dataset:
    """Like `open_dataset`, but only for `templates`, `vocabularies` and `encode_inputs`: the corpus may be missing."""
    found = _resolve(spec, name, model_files)
    return found if isinstance(found, Dataset) else found[0].without_corpus(found[1], model_files)


def vocabulary_texts_of(spec: Any, name: str, model_files: ModelFiles) -> Mapping[str, Texts]:
    """A dataset's `vocabulary_texts`. One that is open already has its vocabularies, and so adds no texts."""
    found = _resolve(spec, name, model_files)
    if isinstance(found, Dataset) or found[0].vocabulary_texts is Dataset.vocabulary_texts:
        return {}
    return found[0].unopened(found[1], model_files).vocabulary_texts()


def model_files_for(train: Any, stored_with: str | None = None) -> ModelFiles:
    """The vocabularies that are stored with a trained model, or else those that the dataset `train` builds."""
    return ModelFiles(stored_with, None if train is None else functools.partial(describe_dataset, train, "train"))


def is_named_by_path(spec: Any) -> bool:
    """Whether a dataset is given as the names of files other than HDF, or is a mix of only such."""
    if isinstance(spec, Mapping) and isinstance(parts := spec.get("datasets"), Mapping | list) and parts:
        return all(map(is_named_by_path, parts.values() if isinstance(parts, Mapping) else parts))
    return bool(paths := _paths(spec)) and not is_hdf(paths[0])


def _resolve(spec: Any, name: str | None, model_files: ModelFiles | None) -> Dataset | Description:
    if isinstance(spec, Dataset):
        return spec
    if callable(spec):
        return _resolve(spec(), name, model_files)
    if paths := _paths(spec):
        spec = _described(paths, name or "a dataset", model_files or ModelFiles())
    elif isinstance(spec, list | tuple):
        spec = {"class": "HDFDataset", "files": spec}
    if not isinstance(spec, Mapping) or "class" not in spec:
        raise ConfigError(f"{name or 'a dataset'} must be a dict with a 'class', or the name of a corpus")
    if spec["class"] == "MultiProcDataset":  # Threads read ahead in any case, so it is its inner dataset.
        return _resolve(MultiProcess({key: x for key, x in spec.items() if key != "class"}).dataset, name, model_files)
    options = {"name": name, **spec}
    chosen = options.pop("class")
    return chosen if isinstance(chosen, type) and issubclass(chosen, Dataset) else DATASETS[chosen], options


def _paths(spec: Any) -> list[Path]:
    if isinstance(spec, str | os.PathLike):
        spec = [spec] if os.path.exists(path_of(spec)) else os.fspath(spec).split(",")
    is_names = isinstance(spec, list | tuple) and all(isinstance(each, str | os.PathLike) for each in spec)
    return list(map(path_of, spec)) if is_names else []


def _described(paths: list[Path], name: str, model_files: ModelFiles) -> dict[str, Any]:
    """The dict for files that are given by name alone. What no class recognises is taken for HDF."""
    first = paths[0]
    if not is_hdf(first):
        for dataset_class in DATASETS.entries.values():
            if (options := dataset_class.options_for(paths, model_files)) is not None:
                return {"class": dataset_class, **options}
        if first_keys(first) or first.name.endswith((".json", ".jsonl", ".jsonl.gz")):
            raise DataError(
                f"{existing(first)} is neither a NeMo manifest nor a Lhotse cut set: its first line must be a JSON "
                "object with 'audio_filepath' or 'supervisions'"
            )
        if is_named_like_text(first.name) or is_plain_text(first):
            if model_files.known_encoder is not None:
                existing(first)
            raise ConfigError(
                f"{name} names a text file, which may be given by name alone only where the model already has its "
                f'vocabularies. Write {{"class": "TextPairsDataset", "file": "{first}"}} with the options that it needs'
            )
    return {"class": "HDFDataset", "files": list(map(str, paths))}
