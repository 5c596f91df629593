"""Reads HDF datasets, in RETURNN's old and simple layouts."""

from __future__ import annotations

import bisect
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.io.columns import Column
from rnnframe.datasets.io.files import Files, paths_of
from rnnframe.datasets.io.hdf_arrays import HDFArray, OpenFiles, check_links, reading
from rnnframe.datasets.io.ragged import Padded, by_part, merged
from rnnframe.datasets.registry import register_dataset
from rnnframe.datasets.templates import array_template, describe
from rnnframe.datasets.vocabularies.vocabulary import CharacterTargets, Vocabulary
from rnnframe.errors import DataError
from rnnframe.limits import MAX_SEQUENCE_LENGTH
from rnnframe.options import option
from rnnframe.tensor import Data

DENSE_TAGS = 16
"""If at least one tag in this many is wanted, reading their whole range is faster than reading each by index."""

log = logging.getLogger(__name__)


class HDFFile:
    """One file. Only its lengths are held in memory."""

    def __init__(self, path: Path, open_files: OpenFiles) -> None:
        self.path, self._open_files = path, open_files
        self.templates: dict[str, Data] = {}
        self.columns: dict[str, Column] = {}
        with reading(path):
            file = open_files.of(path).hdf
            check_links(file, path)
            self._read_layout(file)

    def _read_layout(self, file: Any) -> None:
        if "seqLengths" not in file:
            raise DataError(f"{self.path} is no dataset: it has no 'seqLengths'")
        lengths = file["seqLengths"][...]
        lengths = lengths[:, None] if lengths.ndim == 1 else lengths
        self.size = len(lengths)
        self._has_tags = "seqTags" in file
        if self._has_tags and len(file["seqTags"]) != self.size:
            raise DataError(f"{self.path} has {len(file['seqTags'])} tags for {self.size} sequences")
        targets = sorted(file.get("targets/data", ()))
        first_target = 1 if "inputs" in file or lengths.shape[1] > len(targets) else 0
        if lengths.ndim != 2 or lengths.shape[1] < first_target + len(targets):
            raise DataError(f"{self.path}: 'seqLengths' needs a column for the inputs and for each of {targets}")
        if "inputs" in file and (len(file["inputs"]) or not targets):
            self._add("data", "inputs", lengths[:, 0], file.attrs.get("inputPattSize"))
        sizes = file["targets/size"].attrs if "targets/size" in file else {}
        for column, key in enumerate(targets, first_target):
            size = sizes.get(key, file.attrs.get("numLabels") if key == "classes" else None)
            self._add(key, f"targets/data/{key}", lengths[:, column], size)

    def _add(self, key: str, name: str, lengths: np.ndarray, size: Any) -> None:
        stored = self._open_files.of(self.path).hdf[name]
        if stored.dtype.kind not in "biuf" or not stored.shape:
            return  # Data that is not numeric, such as raw text, cannot be a network's input.
        if lengths.min(initial=0) < 0 or lengths.max(initial=0) > MAX_SEQUENCE_LENGTH:
            raise DataError(f"{self.path}: the lengths of {key!r} must be from 0 to {MAX_SEQUENCE_LENGTH:,}")
        if (total := lengths.sum(dtype=np.int64)) > len(stored):
            raise DataError(f"{self.path}: 'seqLengths' gives {key!r} {total} frames, but it has {len(stored)}")
        if total < len(stored):
            log.warning("%s: 'seqLengths' covers only %d of the %d frames of %r", self.path, total, len(stored), key)
        classes = int(np.ravel(size)[0]) if size is not None and stored.ndim == 1 else 0
        self.templates[key] = array_template(key, (None, *stored.shape[1:]), stored.dtype, max(classes, 0) or None)
        self.columns[key] = Column(HDFArray(self._open_files, self.path, name), lengths)

    def tags(self, positions: np.ndarray) -> list[str] | None:
        if not self._has_tags:
            return None
        distinct, number = np.unique(positions, return_inverse=True)
        first, span = distinct[0], distinct[-1] + 1 - distinct[0]
        with reading(self.path):
            tags = self._open_files.of(self.path).array("seqTags")
            dense = span <= DENSE_TAGS * len(distinct)
            stored = tags[first : first + span][distinct - first] if dense else tags[distinct]
        return [_text(tag) for tag in stored[number].tolist()]

    def labels(self, key: str) -> list[str]:
        """The names of a key's classes, if the file has them all."""
        template = self.templates[key]
        names = ["inputLabels" if key == "data" else f"targets/labels/{key}"]
        if key == ("classes" if "classes" in self.templates else "data"):
            names.append("labels")
        with reading(self.path):
            file = self._open_files.of(self.path).hdf
            for name in names:
                if template.sparse and name in file and len(file[name]) == template.dim:
                    return [_text(label) for label in file[name][...].tolist()]
        return []


def _text(stored: Any) -> str:
    return stored.decode("utf-8", "replace").partition("\0")[0] if isinstance(stored, bytes) else str(stored)


@register_dataset
class HDFDataset(Dataset):
    """Sequences in HDF files, which are read as needed."""

    files: Files = option(help="The files, which hold the same data keys.")

    def open(self) -> None:
        open_files = OpenFiles()
        self._files: list[HDFFile] = []
        paths = paths_of(self.files)
        for path in paths:
            if (file := HDFFile(path, open_files)).size:
                self._add(file)
        if paths and not self._files:
            raise DataError(f"{file.path} has no sequences")
        self._starts = [0, *itertools.accumulate(file.size for file in self._files)]

    def _add(self, file: HDFFile) -> None:
        self._files.append(file)
        first, labels = self._files[0], {key: names for key in file.templates if (names := file.labels(key))}
        if file is first:
            self.templates = file.templates
            self.vocabularies = {key: _vocabulary(key, names) for key, names in labels.items()}
        if _contents(file) != _contents(first):
            raise DataError(f"{file.path} holds {_contents(file)}, but {first.path} holds {_contents(first)}")
        for key in labels.keys() & self.vocabularies.keys():
            if labels[key] != (known := self.vocabularies[key].labels):
                if set(labels[key]) == set(known):
                    raise DataError(f"{file.path} has the labels of {key!r} in another order than {first.path}")
                log.warning("%s names the labels of %r otherwise than %s, whose names hold", file.path, key, first.path)

    def __len__(self) -> int:
        return self._starts[-1]

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        file, position = self._find(index)
        return {key: column[position] for key, column in file.columns.items()}

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        parts: dict[str, list[Any]] = {key: [] for key in keys}
        for number, rows, positions in by_part(self._starts, indices):
            for key in keys:
                parts[key].append((rows, self._files[number].columns[key].read(positions)))
        return {key: each[0][1] if len(each) == 1 else merged(each) for key, each in parts.items()}

    def lengths(self, key: str) -> np.ndarray:
        parts = [file.columns[key].lengths for file in self._files]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def tag(self, index: int) -> str:
        return self.tags_of(np.array([index]))[0]

    def tags_of(self, indices: np.ndarray) -> list[str]:
        tags = np.empty(len(indices), object)
        for number, rows, positions in by_part(self._starts, indices):
            tags[rows] = self._files[number].tags(positions) or list(map(super().tag, indices[rows].tolist()))
        return tags.tolist()

    def place(self, index: int) -> str:
        return f"{self._find(index)[0].path}, sequence {self.tag(index)!r}"

    def __str__(self) -> str:
        files = getattr(self, "_files", None)
        return f"{super().__str__()} ({files[0].path})" if files else super().__str__()

    def _find(self, index: int) -> tuple[HDFFile, int]:
        number = bisect.bisect(self._starts, index) - 1
        return self._files[number], index - self._starts[number]


def _vocabulary(key: str, names: Sequence[str]) -> Vocabulary:
    """Labels of one character each are written without spaces, as in RETURNN.

    Plain input keeps the spaces between its labels, unless the space is a label itself.
    """
    are_characters = all(len(name) == 1 for name in names) and (key != "data" or " " in names)
    return (CharacterTargets if are_characters else Vocabulary).of_names(names)


def _contents(file: HDFFile) -> str:
    return ", ".join(
        f"{key!r} ({describe(template)}{f' in {template.dim} classes' if template.sparse else ''})"
        for key, template in file.templates.items()
    )
