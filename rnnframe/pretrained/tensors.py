"""`Tensors`: the weights of a published model, by their published names."""

from __future__ import annotations

from typing import Any

import ml_dtypes  # noqa: F401  (Importing it lets NumPy hold bfloat16.)
import numpy as np
import safetensors

from rnnframe.errors import DataError
from rnnframe.pretrained.repository import Repository

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json")
FLOAT_TYPES = ("F64", "F32", "F16", "BF16")


class Tensors:
    """Reads one tensor at a time, as float32. `prefix` is dropped from names, as not all files have it."""

    def __init__(self, repository: Repository, prefix: str) -> None:
        self._places: dict[str, tuple[Any, str]] = {}
        for name in _shards(repository):
            try:
                file = safetensors.safe_open(repository.file(name), "numpy", backend="pread")
            except (safetensors.SafetensorError, OSError) as error:
                raise DataError(f"{name!r} is damaged or incomplete: {error}") from error
            self._places |= {key.removeprefix(prefix): (file, key) for key in file.keys()}  # noqa: SIM118
        self.names = self._places.keys()

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self._places:
            raise DataError(f"its weights lack {name!r}")
        file, key = self._places[name]
        if (kind := file.get_slice(key).get_dtype()) not in FLOAT_TYPES:
            raise DataError(f"its weight {name!r} has the type {kind}, and quantised weights are not implemented")
        return tuple(file.get_slice(key).get_shape())

    def __getitem__(self, name: str) -> np.ndarray:
        file, key = self._places[name]
        try:
            return file.get_tensor(key).astype(np.float32, copy=False)
        except safetensors.SafetensorError as error:
            raise DataError(f"cannot read the weight {name!r}: {error}") from error

    def first_of(self, *names: str) -> str:
        """Files keep a shared matrix under any one of its names."""
        return next((name for name in names if name in self.names), names[0])

    def are_equal(self, name: str, other: str) -> bool:
        return self.shape(name) == self.shape(other) and (name == other or np.array_equal(self[name], self[other]))


def _shards(repository: Repository) -> list[str]:
    if repository.find(SINGLE):
        return [SINGLE]
    if isinstance(places := repository.json(INDEX).get("weight_map"), dict):
        return sorted(set(map(str, places.values())))
    if pickled := next(filter(repository.lists, PICKLED), None):
        raise DataError(f"its weights are only in {pickled!r}, and loading a pickle could run code. Use safetensors")
    raise repository.lacks(f"{SINGLE!r} and no {INDEX!r}")
