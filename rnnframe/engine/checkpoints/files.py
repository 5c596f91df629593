"""An epoch's weights, as a name-based TensorFlow checkpoint that RETURNN reads and writes too."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.engine.checkpoints.labels import Labelling
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.engine.model_folder.reading import read_weights
from rnnframe.errors import DataError, unknown
from rnnframe.lazy import tf
from rnnframe.storage import failed_write, publish, scratch_beside
from rnnframe.storage.guard import MODEL, check_write, note_input, reading_as

Weights = dict[str, np.ndarray]
GLOBAL_STEP = "global_step"
DATA_SUFFIX, INDEX_SUFFIX = ".data-00000-of-00001", ".index"
META_SUFFIX = ".meta"
"""RETURNN loads a checkpoint only if this file exists, and does not read it."""
LABELS_SUFFIX, LABELS_VERSION = ".labels.json", 1
ABANDONED_SUFFIX = ".abandoned"
CHECKPOINT_SUFFIX = r"\.(index|meta|data-\d+-of-\d+|labels\.json|abandoned)"


def checkpoint_path(model: str, epoch: int) -> str:
    return f"{model}.{epoch:03d}"


def existing_checkpoints(model: str | None) -> dict[int, str]:
    """The checkpoints of a model by epoch, in order. RETURNN marks those of pretraining in their name."""
    if model is None:
        return {}
    found = files_of(model, r"(?:\.pretrain)?\.(\d{3,})\.index")
    return {int(match[1]): path.removesuffix(INDEX_SUFFIX) for path, match in sorted(found, key=lambda f: int(f[1][1]))}


def files_of(model: str, suffix_pattern: str) -> list[tuple[str, re.Match[str]]]:
    """The paths that are `model` followed by a suffix of this pattern, with its match."""
    folder, name = os.path.split(model)
    names = sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else []
    matches = (re.fullmatch(re.escape(name) + suffix_pattern, each) for each in names)
    return [(os.path.join(folder, match[0]), match) for match in matches if match]


def prefix_of(path: str) -> str:
    """A checkpoint's path without the suffix of any of its files, such as `.index`."""
    return re.sub(CHECKPOINT_SUFFIX + "$", "", path)


def checkpoint_files(path: str) -> list[str]:
    """The files of a checkpoint that exist."""
    return [name for name, _ in files_of(prefix_of(path), CHECKPOINT_SUFFIX)]


def behind_links(path: str) -> str:
    """The checkpoint that a checkpoint's files link to, which has the epoch in its name and its labels beside it."""
    prefix, index = prefix_of(path), prefix_of(path) + INDEX_SUFFIX
    if not os.path.islink(index):
        return prefix
    target = prefix_of(os.path.realpath(index))
    return target if os.path.realpath(prefix + DATA_SUFFIX) == target + DATA_SUFFIX else prefix


def model_of(path: str) -> str:
    """The setting `model` that a checkpoint was written with."""
    return re.sub(r"(\.pretrain)?\.(\d{3,}|average)$", "", behind_links(path))


def epoch_of(path: str) -> int | None:
    match = re.search(r"\.(\d{3,})$", behind_links(path)) or re.search(r"\.(\d{3,})$", prefix_of(path))
    return int(match[1]) if match and not is_model_folder(path) else None


def existing_checkpoint(path: str) -> str:
    """The path prefix of a checkpoint, or the path of a model folder. It is an error if there is neither."""
    if is_model_folder(path):
        return path
    prefix = prefix_of(path)
    if not os.path.isfile(prefix + INDEX_SUFFIX):
        folder = Path(prefix) if os.path.isdir(prefix) else Path(prefix).parent
        siblings = [str(each).removesuffix(INDEX_SUFFIX) for each in folder.glob(f"*{INDEX_SUFFIX}")]
        raise DataError(unknown("checkpoint", prefix, siblings))
    return prefix


def read_checkpoint(path: str) -> Weights:
    """All that a checkpoint holds, or the weights of a model folder, `global_step` included."""
    if is_model_folder(path):
        weights, global_step = read_weights(path)
        return {**weights, GLOBAL_STEP: np.array(global_step, np.int64)}
    prefix = existing_checkpoint(path)
    for name in checkpoint_files(prefix):
        note_input(name)
    try:
        reader = tf.train.load_checkpoint(prefix)
        return {name: np.asarray(reader.get_tensor(name)) for name in sorted(reader.get_variable_to_shape_map())}
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        raise DataError(f"the checkpoint {prefix} is damaged or cut short") from error


def is_sound(path: str, weights: Mapping[str, Any] | None = None) -> bool:
    """Whether a checkpoint can be read to its end, and holds `weights` if they are given."""
    try:
        with reading_as(MODEL):
            stored = read_checkpoint(path)
    except DataError:
        return False
    return all(np.array_equal(stored.get(name, ()), value, equal_nan=True) for name, value in (weights or {}).items())


def write_checkpoint(
    prefix: str, weights: Mapping[str, Any], global_step: int, labelling: Labelling | None = None
) -> None:
    """Write a checkpoint. Its index file is published last, so any checkpoint that can be found is complete."""
    tensors = {**weights, GLOBAL_STEP: np.int64(global_step)}
    for name in checkpoint_files(prefix):
        check_write(name)
    try:
        with contextlib.ExitStack() as stack, tf.device("CPU"):
            (folder := scratch_beside(Path(prefix))).mkdir()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            scratch, values = str(folder / "weights"), [tf.convert_to_tensor(value) for value in tensors.values()]
            tf.raw_ops.SaveV2(
                prefix=scratch, tensor_names=list(tensors), shape_and_slices=[""] * len(tensors), tensors=values
            )
            Path(scratch + META_SUFFIX).touch()
            suffixes = [DATA_SUFFIX, META_SUFFIX]
            if labelling and labelling.labels:
                record = {"version": LABELS_VERSION, **labelling.as_json()}
                Path(scratch + LABELS_SUFFIX).write_bytes(json.dumps(record).encode())
                suffixes.append(LABELS_SUFFIX)
            remove_checkpoint(prefix)
            for suffix in (*suffixes, INDEX_SUFFIX):
                publish(Path(scratch + suffix), Path(prefix + suffix))
    except OSError as error:
        raise failed_write(prefix, error) from error
    except tf.errors.OpError as error:
        raise failed_write(prefix, error.message.rpartition("; ")[2].partition(" [Op")[0]) from error


def remove_checkpoint(prefix: str) -> None:
    Path(prefix + INDEX_SUFFIX).unlink(missing_ok=True)
    for path in checkpoint_files(prefix):
        os.unlink(path)
