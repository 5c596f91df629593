"""The values of a net dict as JSON and back. What JSON lacks becomes an object with one key that starts with `$`."""

from __future__ import annotations

import base64
import dataclasses
import math
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.savable import SAVABLE_CLASSES, Savable, SavedFile
from rnnframe.errors import DataError
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, INNER_BATCH, Dim
from rnnframe.tensor.formula import Formula
from rnnframe.tensor.marked_dims import ImplicitDynSizeDim, ImplicitSparseDim, OptionalDim
from rnnframe.tensor.size import Compound, Size, Symbol

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Dim, Size, Compound, Formula, ImplicitDynSizeDim, ImplicitSparseDim, OptionalDim)
}
_DATA_FIELDS = ("name", "dims", "dtype", "time_dim", "feature_dim", "sparse", "sparse_dim", "available_for_inference")
_NUMERIC_KINDS = "biufc"


class Symbols:
    """Numbers the unknown sizes, so that dims which were one are one again after loading."""

    def __init__(self) -> None:
        built_in = [next(iter(dim.size.symbols)) for dim in (BATCH, INNER_BATCH) if isinstance(dim.size, Size)]
        self._by_number = dict(enumerate(built_in))
        self._numbers = {symbol: number for number, symbol in self._by_number.items()}

    def key_of(self, symbol: Symbol) -> list[Any]:
        return [self._numbers.setdefault(symbol, len(self._numbers)), symbol.name]

    def symbol_of(self, number: int, name: str) -> Symbol:
        return self._by_number.setdefault(number, Symbol(name))


class ValueWriter:
    """`store` puts a file into the folder and gives its name there. What is code is set aside in `code`."""

    def __init__(self, store: Callable[[Any, str], str]) -> None:
        self._store = store
        self.symbols = Symbols()
        self.code: list[tuple[str, Any]] = []
        """Each function or other object, after its place in the model."""

    def written(self, value: Any, place: str) -> Any:
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value, place)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$float": str(value)}
        if isinstance(value, Mapping):
            return self._dict(value, place)
        if isinstance(value, list):
            return [self.written(item, place) for item in value]
        tag, content = self._tagged(value, place)
        return {f"${tag}": content}

    def _tagged(self, value: Any, place: str) -> tuple[str, Any]:
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return tag, self.written(list(value) if kind is tuple else sorted(value, key=repr), place)
        if isinstance(value, range):
            return "range", [value.start, value.stop, value.step]
        if isinstance(value, complex):
            return "complex", self.written([value.real, value.imag], place)
        if isinstance(value, bytes):
            return "bytes", base64.b64encode(value).decode()
        if dtype := _dtype_name(value):
            return "dtype", dtype
        if isinstance(value, Symbol):
            return "Symbol", self.symbols.key_of(value)
        if type(value) in _RECORDS.values():
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return type(value).__name__, self.written(fields, place)
        if isinstance(value, Data):
            return "Data", self.written({name: getattr(value, name) for name in _DATA_FIELDS}, place)
        if isinstance(value, SavedFile | os.PathLike):
            return "file", self._store(value, place)
        if isinstance(value, Savable) and SAVABLE_CLASSES.get(type(value).__name__) is type(value):
            return "object", {"class": type(value).__name__, "options": self.written(value.saved(), place)}
        if isinstance(value, Savable):
            return "own_object", [self.written(type(value), place), self.written(value.saved(), place)]
        self.code.append((place, value))
        return "code", len(self.code) - 1

    def _dict(self, value: Mapping[Any, Any], place: str) -> Any:
        items = {key: self.written(item, f"{place}/{key}") for key, item in value.items()}
        if all(isinstance(key, str) and not key.startswith("$") for key in items):
            return items
        return {"$dict": [[self.written(key, place), item] for key, item in items.items()]}

    def _array(self, value: np.ndarray | np.generic, place: str) -> Any:
        if value.dtype.kind not in _NUMERIC_KINDS:
            return self.written(value.tolist(), place)
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        values = self.written(value.ravel().tolist(), place)
        return {"$array": {"dtype": value.dtype.name, "shape": shape, "values": values}}


def _dtype_name(value: Any) -> str | None:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    tensorflow = sys.modules.get("tensorflow")
    return value.name if tensorflow and isinstance(value, tensorflow.DType) else None


class ValueReader:
    """The inverse of `ValueWriter`. `path_of` finds a file of the folder, and `code_of` gives code by its number."""

    def __init__(self, symbols: Symbols, path_of: Callable[[str], Path], code_of: Callable[[int], Any]) -> None:
        self._readers: dict[str, Callable[[Any], Any]] = {
            **_COLLECTIONS,
            **{tag: lambda fields, kind=kind: kind(**fields) for tag, kind in _RECORDS.items()},
            "float": float,
            "dict": dict,
            "range": lambda bounds: range(*bounds),
            "complex": lambda parts: complex(*parts),
            "bytes": base64.b64decode,
            "dtype": str,
            "array": lambda fields: _array(**fields),
            "Symbol": lambda key: symbols.symbol_of(*key),
            "Data": lambda fields: Data.of([]).replace(**{name: fields[name] for name in _DATA_FIELDS}),
            "file": path_of,
            "object": lambda fields: _savable_class(fields["class"]).restored(fields["options"]),
            "own_object": lambda parts: _own_object(*parts),
            "code": code_of,
        }

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.read(item) for item in value]
        if not isinstance(value, dict):
            return value
        items = {key: self.read(item) for key, item in value.items()}
        if not any(key.startswith("$") for key in items):
            return items
        ((tag, content),) = items.items()
        return self._readers[tag[1:]](content)


def _array(dtype: str, shape: list[int] | None, values: list[Any]) -> Any:
    if np.dtype(dtype).kind not in _NUMERIC_KINDS:
        raise ValueError(f"an array cannot be of {dtype}")
    array = np.array(values, dtype)
    return array[0] if shape is None else array.reshape(shape)


def _savable_class(name: str) -> type[Savable]:
    if name not in SAVABLE_CLASSES:
        raise DataError(f"it needs the class {name!r:.80}, which a newer rnnframe may have")
    return SAVABLE_CLASSES[name]


def _own_object(kind: type[Savable], options: Mapping[str, Any]) -> Savable:
    return kind.restored(options)
