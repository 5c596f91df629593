"""A dataset that is already in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.registry import DATASETS, register_dataset
from rnnframe.datasets.templates import array_template
from rnnframe.datasets.vocabularies.files import MOST_UNUSED_IDS
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.errors import ConfigError, DataError, unknown, warn_of_no_effect
from rnnframe.options import option


@register_dataset
class ArrayDataset(Dataset):
    """Arrays or nested lists. Integers along one axis are labels, and a bare number has no time axis."""

    data: Any = option(help="A list with a dict of arrays for each sequence, or a dict with a list for each key.")
    seq_tags: list[str] | None = option(None, "The names of the sequences.")
    labels: Mapping[str, list[str] | int] = option({}, "By key, the names of its classes or their number.")
    output_dim: Mapping[str, tuple[int, int]] | None = option(None, "By key, `(size, rank)`; rank 1 means labels.")

    def open(self) -> None:
        self._columns = self._as_columns()
        counts = {key: len(column) for key, column in self._columns.items()}
        if self.seq_tags is not None:
            counts["seq_tags"] = len(self.seq_tags)
        if len(set(counts.values())) > 1:
            raise DataError(f"{self}: the keys differ in their number of sequences: {counts}")
        warn_of_no_effect(
            (self.output_dim or {}).keys() - self._columns.keys(), f"in 'output_dim': {self} lacks that key"
        )
        for key in self.labels.keys() - self._columns.keys():
            raise ConfigError(f"{self}: labels: {unknown('data key', key, self._columns)}")
        for key, column in self._columns.items():
            if column:
                self._describe_key(key, column)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        return {key: column[index] for key, column in self._columns.items()}

    def tag(self, index: int) -> str:
        return self.seq_tags[index] if self.seq_tags else super().tag(index)

    def _as_columns(self) -> dict[str, list[np.ndarray]]:
        try:
            columns = self.data
            if not isinstance(columns, Mapping):
                columns = {key: [each[key] for each in self.data] for key in (self.data[0] if self.data else ())}
            return {key: [np.asarray(value) for value in column] for key, column in columns.items()}
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise DataError(f"{self}: 'data' needs an array for each key of each sequence ({error})") from None

    def _describe_key(self, key: str, column: list[np.ndarray]) -> None:
        filled = [array for array in column if array.size] or column
        dtype = np.result_type(*{array.dtype for array in filled})
        if dtype.kind not in "biuf":
            raise DataError(f"{self}: {key!r} must hold numbers, not {dtype.name}")
        dtype = np.dtype({"float64": "float32", "int64": "int32"}.get(dtype.name, dtype.name))
        size, rank = (self.output_dim or {}).get(key, (None, None))
        labels = self.labels.get(key, size if rank == 1 else None)
        if isinstance(labels, list):
            self.vocabularies[key] = Vocabulary.of_names(labels)
        classes = len(labels) if isinstance(labels, list) else labels
        if classes is None and dtype.kind in "iu" and filled[0].ndim <= 1:
            classes = max(int(array.max(initial=0)) for array in filled) + 1
            if classes > sum(array.size for array in filled) + MOST_UNUSED_IDS:
                raise DataError(
                    f"{self}: {key!r} has the label {classes - 1:,}, far beyond the size of the data. If there are "
                    "so many classes, give their number under 'labels'"
                )
        shape = (None, *filled[0].shape[1:]) if filled[0].ndim else ()
        self.templates[key] = array_template(key, shape, dtype, classes)


DATASETS.add("StaticDataset", ArrayDataset)
