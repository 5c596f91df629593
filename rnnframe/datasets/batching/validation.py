"""Validates a dataset's values against the templates that the config declares."""

from __future__ import annotations

import numpy as np

from rnnframe.datasets.batching.source import BatchSource
from rnnframe.datasets.io.ragged import Padded
from rnnframe.datasets.templates import describe, fits, has_time
from rnnframe.errors import DataError
from rnnframe.tensor import Data


def check_template(dataset: BatchSource, key: str, declared: Data) -> None:
    """Refuse a wrong feature size before anything is read."""
    found = dataset.template(key)
    one_frame = has_time(found) and not has_time(declared) and fits(found.shape[1:], declared.shape)
    fractions = declared.sparse and np.dtype(found.dtype).kind == "f" and len(found.shape) > 1
    if fractions or not (one_frame or fits(found.shape, declared.shape)):
        raise DataError(f"{dataset}: {key!r} holds {describe(found)}, but the config declares {describe(declared)}")


def conform(dataset: BatchSource, indices: np.ndarray, key: str, padded: Padded, declared: Data) -> Padded:
    """Check a batch's values, and convert them to the declared shape and dtype."""
    values, lengths = padded
    if lengths is not None and not has_time(declared):
        frames = 1 if values.ndim > len(declared.shape) + 1 else declared.shape[0]
        if (wrong := lengths != frames).any():
            place = dataset.place(int(indices[wrong.argmax()]))
            raise DataError(f"{place}: {key!r} has {lengths[wrong.argmax()]} frames, but the config declares {frames}")
        values, lengths = values[:, 0] if values.ndim > len(declared.shape) + 1 else values, None
    if declared.sparse and values.size:
        _check_labels(dataset, indices, key, values, declared.dim)
    return values if declared.dtype == "string" else values.astype(declared.dtype, copy=False), lengths


def _check_labels(dataset: BatchSource, indices: np.ndarray, key: str, values: np.ndarray, classes: int | None) -> None:
    wrong = (values < 0) | (values >= classes) if classes else values < 0
    if values.dtype.kind == "f":
        wrong |= values != np.round(values)
    if wrong.any():
        position = tuple(np.argwhere(wrong)[0])
        allowed = f"0 to {classes - 1}" if classes else "0 and above"
        place = dataset.place(int(indices[position[0]]))
        raise DataError(f"{place}: {key!r} has the label {values[position]}, but its labels are {allowed}")
