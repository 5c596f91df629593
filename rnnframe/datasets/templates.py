"""The `Data` templates with which a dataset describes its data keys."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rnnframe.tensor import Data


def has_time(template: Data) -> bool:
    return len(template.shape) > 0 and template.shape[0] is None


def fits(shape: Sequence[int | None], expected: Sequence[int | None]) -> bool:
    """Whether two shapes agree. None stands for any size."""
    return len(shape) == len(expected) and all(None in pair or pair[0] == pair[1] for pair in zip(shape, expected))  # noqa: B905


def label_template(key: str, classes: int | None) -> Data:
    return Data(name=key, shape=(None,), dtype="int32", sparse=True, dim=classes)


def feature_template(key: str, size: int) -> Data:
    return Data(name=key, shape=(None, size), dtype="float32", sparse=False, dim=size)


def array_template(key: str, shape: Sequence[int | None], dtype: np.dtype, classes: int | None = None) -> Data:
    """The template of an array. Integers count as labels if `classes` is given or they have only a time axis."""
    sparse = dtype.kind in "iu" and (classes is not None or all(size is None for size in shape))
    dim = {"dim": classes} if sparse else {}
    return Data(name=key, shape=tuple(shape), dtype=dtype.name, sparse=sparse, **dim)


def renamed_template(key: str, template: Data) -> Data:
    """The template that a data key of a part has in the whole, under the name `key`."""
    return array_template(key, template.shape, np.dtype(template.dtype), template.dim if template.sparse else None)


def empty_batch(template: Data, rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and lengths of sequences without frames. Without a time axis, the values are zeros."""
    values = np.zeros((rows, *(size or 0 for size in template.shape)), template.dtype)
    return values, np.zeros(rows, np.int32) if has_time(template) else None


def describe(template: Data) -> str:
    shape = ", ".join("time" if size is None else str(size) for size in template.shape)
    return f"{'labels' if template.sparse else 'features'} of shape [{shape}]"
