"""The mean of several checkpoints."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rnnframe.engine.checkpoints.files import (
    GLOBAL_STEP,
    Weights,
    existing_checkpoints,
    files_of,
    model_of,
    prefix_of,
    write_checkpoint,
)
from rnnframe.engine.checkpoints.frozen import read_merged
from rnnframe.engine.checkpoints.labels import Labelling, RowMatcher
from rnnframe.engine.checkpoints.vocabularies import VOCABULARY_SUFFIX, stored_labelling
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import DataError
from rnnframe.storage import write_whole
from rnnframe.storage.guard import guarded


@guarded()
def average_checkpoints(paths: Sequence[str], output: str) -> None:
    """Write the mean as a checkpoint. Under a new name, it gets copies of what the model built from its corpus."""
    (means, labelling), source, target = mean_of_checkpoints(paths), model_of(paths[-1]), model_of(output)
    write_checkpoint(prefix_of(output), means, int(means.pop(GLOBAL_STEP, 0)), labelling)
    for path, match in files_of(source, rf"(\.[^\d.][^.]*)*?({VOCABULARY_SUFFIX}|\.sample_rate)"):
        copy = target + match[0].removeprefix(os.path.basename(source))
        if not os.path.exists(copy) or not (existing_checkpoints(target) or os.path.samefile(path, copy)):
            write_whole(copy, Path(path).read_bytes())


def mean_of_checkpoints(paths: Sequence[str], base: ModelDescription | None = None) -> tuple[Weights, Labelling]:
    """The mean of checkpoints of one network. The order of the labels, and what is not a float, are the last one's.

    LoRA's adapters are merged first. `base` is the pretrained model that they were trained on.
    """
    labellings = [stored_labelling(path) for path in paths]
    if len(paths) == 1:
        return read_merged(paths[0], base), labellings[0]
    common = max(reversed(labellings), key=lambda each: (bool(each.axes), bool(each.labels)))
    totals: Weights = {}
    for number, (path, labelling) in enumerate(zip(paths, labellings, strict=True)):
        for key in sorted(labelling.labels.keys() & common.labels.keys()):
            own, wanted = labelling.labels[key], common.labels[key]
            if own != wanted and (common.axes is None or sorted(own) != sorted(wanted)):
                raise DataError(f"{path} has another vocabulary for {key!r} than the checkpoints it is averaged with")
        weights = RowMatcher(labelling, common, path).all(read_merged(path, base))
        if number and (odd := _first_difference(totals, weights)):
            raise DataError(f"{paths[0]} and {path} are of different networks: they differ in {odd!r}")
        for name, value in weights.items():
            totals[name] = totals.get(name, 0) + value.astype(np.float64) if value.dtype.kind == "f" else value
    means = {
        name: (totals[name] / len(paths)).astype(value.dtype) if value.dtype.kind == "f" else value
        for name, value in weights.items()
    }
    return means, common


def _first_difference(first: Weights, second: Weights) -> str | None:
    names: Iterable[str] = sorted(first.keys() | second.keys())
    return next((n for n in names if n not in first or n not in second or first[n].shape != second[n].shape), None)
