"""Writes HDF datasets."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import numpy as np

from rnnframe.datasets.ragged import Padded
from rnnframe.tensor import Data


class HDFWriter:
    """Streams sequences into an HDF dataset, which appears under its name only when the `with` block ends well.

    with HDFWriter("out.hdf", {"data": template}) as writer:
        writer.add_batch({"data": (values, lengths)}, tags)

    The key `data` becomes the file's inputs and the others its targets. Of a template only `sparse` and `dim` count;
    shapes and dtypes come from the values. `labels` gives the names of a key's classes.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        templates: Mapping[str, Data],
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        raise NotImplementedError

    def add_batch(self, inputs: Mapping[str, Padded], tags: Sequence[str]) -> None:
        """Append batch-major, padded values. A value without a time axis is stored as one frame."""

    def add(self, sequence: Mapping[str, np.ndarray], tag: str) -> None:
        """Append one sequence, time first."""

    def __enter__(self) -> HDFWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        pass
