"""Sequences of unequal length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

Padded = tuple[np.ndarray, np.ndarray | None]
"""Batch-major values padded with zeros, and their int32 lengths; None without a time axis."""


def pad(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    shape = np.max([array.shape for array in arrays], axis=0)
    values = np.zeros((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
    for row, array in zip(values, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return values, np.array([len(array) for array in arrays], np.int32)
