"""Matrices as int8 with a float32 scale for each output, and their entries in a model folder's weights file."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.engine.model_folder.description import LazyWeights
from rnnframe.errors import DataError, some

log = logging.getLogger(__name__)

WEIGHT_FORMATS = ("float32", "int8")
INTEGERS, SCALES = "#int8/", "#scales/"
"""What goes before a matrix's name in its two entries. No parameter's name can begin like this."""
MIN_SIZE, MIN_INPUTS = 4096, 8
"""A smaller matrix, or one with fewer weights for each scale, would save too little."""
_LARGEST = np.float32(127)


def packed(weights: Mapping[str, np.ndarray], output_axes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """The file's entries, with the large ones among the matrices `output_axes` as int8."""
    entries, not_finite = dict(weights), []
    for name in sorted(output_axes.keys() & entries.keys()):
        matrix, inputs_axis = entries[name], 1 - output_axes[name]
        if matrix.size < MIN_SIZE or matrix.shape[inputs_axis] < MIN_INPUTS:
            continue
        scales = np.abs(matrix).max(inputs_axis, keepdims=True) / _LARGEST
        if not _can_scale(scales):
            not_finite.append(name)
            continue
        steps = np.rint(matrix / np.where(scales > 0, scales, np.float32(1)))
        # A subnormal scale is so coarse that a quotient can exceed 127.
        entries[INTEGERS + name] = steps.clip(-_LARGEST, _LARGEST).astype(np.int8)
        entries[SCALES + name] = scales
        del entries[name]
    if not_finite:
        log.warning("stored as float32, since int8 cannot hold infinite or NaN values: %s", some(not_finite))
    return entries


def unpacked(entries: Mapping[str, np.ndarray], file: Any) -> LazyWeights:
    """The weights that the entries of an open safetensors file stand for. All scales are checked at once."""
    names = {name.removeprefix(start) for name in entries for start in (INTEGERS, SCALES) if name.startswith(start)}
    scales = {name: _checked_scales(name, entries, file) for name in sorted(names)}

    def read(name: str) -> np.ndarray:
        return entries[INTEGERS + name] * scales[name] if name in scales else entries[name]

    return LazyWeights(sorted(names.union(x for x in entries if not x.startswith((INTEGERS, SCALES)))), read)


def _checked_scales(name: str, entries: Mapping[str, np.ndarray], file: Any) -> np.ndarray:
    def damaged(problem: str) -> DataError:
        return DataError(f"the int8 matrix {name!r:.200} is damaged: {problem}")

    if name in entries:
        raise damaged("it is stored twice")
    for start, dtype, what in ((INTEGERS, "I8", "values"), (SCALES, "F32", "scales")):
        if start + name not in entries:
            raise damaged(f"its {what} are missing")
        if (found := file.get_slice(start + name).get_dtype()) != dtype:
            raise damaged(f"expected {what} of the type {dtype}, found {found}")
    shape, scales = tuple(file.get_slice(INTEGERS + name).get_shape()), entries[SCALES + name]
    if len(shape) != 2 or scales.shape not in ((shape[0], 1), (1, shape[1])):
        raise damaged(f"expected a scale for each row or each column of {shape}, found {scales.shape}")
    if not _can_scale(scales):
        raise damaged("a scale is negative, too large or not a number")
    return scales


def _can_scale(scales: np.ndarray) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.all(np.isfinite(scales * _LARGEST) & (scales >= 0)))
