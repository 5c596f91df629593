"""Under LoRA, a checkpoint or a training state holds only what trains, and a record of where the frozen weights are.

Those that equal a pretrained model's are read from it. The others are written once, as `<model>.frozen-<checksum>`.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rnnframe.engine.checkpoints.files import INDEX_SUFFIX, Weights, is_sound, read_checkpoint, write_checkpoint
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import DataError
from rnnframe.network.lora import merged

FROZEN_NAME = r"frozen-[0-9a-f]{8}"
RECORD, RECORD_VERSION = "#frozen", 1
"""The record is JSON, stored as bytes among the weights. No parameter's name can begin as this one does."""


class FrozenWeights:
    """Puts the weights `names` away, unless `base` has them."""

    def __init__(
        self, model: str, weights: Mapping[str, Any], names: Collection[str], base: ModelDescription | None
    ) -> None:
        entries, own = {}, {}
        for name in sorted(names):
            value = weights[name].numpy()
            in_base = _name_in(base.weights, name, value) if base and base.source else None
            entries[name] = {"pretrained": in_base, "checksum": _checksum(value)}
            if in_base is None:
                own[name] = weights[name]
        path = f"{model}.frozen-{zlib.crc32(json.dumps([[name, entries[name]] for name in own]).encode()):08x}"
        if own and not is_sound(path, own):
            write_checkpoint(path, own, 0)
        record = {"version": RECORD_VERSION, "source": base and base.source, "file": os.path.basename(path)}
        self._names = set(names)
        self._record = np.frombuffer(json.dumps(record | {"weights": entries}).encode(), np.uint8)

    def left_out_of(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in weights.items() if name not in self._names} | {RECORD: self._record}


def with_frozen_weights(stored: Weights, path: str, base: ModelDescription | None) -> Weights:
    """What was read from `path`, with the weights that it leaves out."""
    if RECORD not in stored:
        return stored
    weights = dict(stored)
    record = json.loads(weights.pop(RECORD).tobytes())
    if record["version"] > RECORD_VERSION:
        raise DataError(f"{path} was written by a newer rnnframe")
    file, beside = os.path.join(os.path.dirname(path), os.path.basename(record["file"])), {}
    problem = f"{path} holds only the weights that were trained"
    if any(entry["pretrained"] is None for entry in record["weights"].values()):
        if not os.path.exists(file + INDEX_SUFFIX):
            raise DataError(f"{problem}, and {file}, which has the others, is missing. Copy its files too")
        beside = read_checkpoint(file)
    for name, entry in record["weights"].items():
        if entry["pretrained"] is None:
            value, origin = beside.get(name), file
        elif base:
            value, origin = base.weights.get(entry["pretrained"]), base.name
        else:
            raise DataError(
                f"{problem}. Use it in a config with pretrained = {record['source']!r}, "
                "or export a model folder from that config"
            )
        if value is None or _checksum(value) != entry["checksum"]:
            source = f". It was trained from {record['source']}" if entry["pretrained"] else ""
            raise DataError(f"{problem}, and {origin} does not have the {name!r} that they belong to{source}")
        weights[name] = value
    return weights


def read_merged(path: str, base: ModelDescription | None = None) -> Weights:
    """A checkpoint as the weights of the plain network: with those that it leaves out, and without adapters."""
    return merged(with_frozen_weights(read_checkpoint(path), path, base))


def _name_in(published: Mapping[str, np.ndarray], name: str, value: np.ndarray) -> str | None:
    """The name of an equal weight. A pretrained model that is a subnetwork has it without the start of `name`."""
    parts = name.split("/")
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((x for x in endings if x in published and _checksum(published[x]) == _checksum(value)), None)


def _checksum(value: np.ndarray) -> str:
    return f"{'x'.join(map(str, value.shape))} {zlib.crc32(np.ascontiguousarray(value).data):08x}"
