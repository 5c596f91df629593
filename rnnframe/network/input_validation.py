"""Checking a batch against a plan, on the host, where a message can name the sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.core.layer import Layer
from rnnframe.errors import DataError, blame
from rnnframe.lazy import tf
from rnnframe.network.plan import Plan
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.size import Size

Arrays = dict[str, tuple[Any, ...]]
"""For each data key its values, batch-major, and then the lengths along each dynamic dim."""

SMALLEST_BUCKET = 8
ROWS = "#rows"
"""The key of an array that tells the number of sequences, for a network that reads no data with a batch axis."""
FED = "#fed"
"""The key of a dict of arrays that take the place of those in `Plan.fed`."""
PADDED_COUNT = "#padded count"
"""The key of the number of sequences to which XLA's batch is padded. By default, or if it is 0, the next usual one."""


def bucket(size: int) -> int:
    """The next of 8, 12, 16, 24, 32, 48, ..., so that few shapes are compiled whatever the corpus."""
    power = max(SMALLEST_BUCKET, 1 << (size - 1).bit_length())
    return power * 3 // 4 if SMALLEST_BUCKET < size <= power * 3 // 4 else power


class InputValidator:
    """Turns batches into the arrays that `signature` describes. With `buckets`, it pads time to a few sizes."""

    def __init__(self, plan: Plan, buckets: bool) -> None:
        self.templates = {key: template.with_first() for key, template in plan.inputs.items()}
        self.counts_rows = not any(template.batch_dim for template in self.templates.values())
        self.buckets = buckets
        self.pairs = {pair: layer.path for layer in reversed(plan.running) for pair in layer.pairs}
        self.input_layers = plan.input_layers
        self.checking_layers = [layer for layer in plan.running if type(layer).misfit is not Layer.misfit]

    @property
    def signature(self) -> Arrays:
        lengths = tf.TensorSpec([None], tf.int32)
        return {
            key: (tf.TensorSpec(template.batch_shape, template.dtype), *(lengths for _ in template.dynamic_dims))
            for key, template in self.templates.items()
        } | ({ROWS: (lengths,)} if self.counts_rows else {})

    def __call__(
        self, batch: Mapping[str, Any], tags: Sequence[str] | None = None, frames: Mapping[str, int] | None = None
    ) -> Arrays:
        """`frames` are, by data key, sizes for its time axis that take the place of the usual buckets."""
        arrays, sizes = {}, {self.templates[key].dynamic_dims[0]: size for key, size in (frames or {}).items()}
        for key, template in self.templates.items():
            if key not in batch:
                raise DataError(f"the network reads the data key {key!r}, but the batch has only {sorted(batch)}")
            with blame(f"data key {key!r}"):
                arrays[key] = self._arrays(template, batch[key], tags, sizes)
        counts = {key: len(arrays[key][0]) for key, template in self.templates.items() if template.batch_dim}
        if len(set(counts.values())) > 1:
            raise DataError(f"expected the same number of sequences for each data key, found {counts}")
        self._check_lengths(arrays, tags)
        if self.counts_rows:
            unread = (_values_and_lengths(entry)[0] for key, entry in batch.items() if key not in arrays)
            arrays[ROWS] = (np.zeros(next((len(values) for values in unread if np.ndim(values)), 1), np.int32),)
        return arrays

    def _arrays(
        self, template: Data, entry: Any, tags: Sequence[str] | None, sizes: Mapping[Dim, int]
    ) -> tuple[np.ndarray, ...]:
        values, given = _values_and_lengths(entry)
        values = np.asarray(values)
        expected = template.batch_shape
        if values.ndim != len(expected) or any(x not in (None, y) for x, y in zip(expected, values.shape, strict=True)):
            raise DataError(f"expected the shape {template}, found {list(values.shape)}")
        if template.sparse and values.dtype.kind not in "iub":
            raise DataError(f"expected labels, which are integers, found {values.dtype}")
        if given is not None and np.shape(given)[:1] != values.shape[:1]:
            raise DataError(f"expected a length for each of the {len(values)} sequences, found {np.size(given)}")
        columns = [] if given is None else list(np.asarray(given, np.int32).reshape(len(values), -1).T)
        lengths = []
        for index, dim in enumerate(template.dynamic_dims):
            axis = template.axis(dim)
            size = values.shape[axis]
            lengths.append(columns[index] if index < len(columns) else np.full(len(values), size, np.int32))
            if (wrong := np.flatnonzero((lengths[-1] < 0) | (lengths[-1] > size))).size:
                name, length = _sequence(wrong[0], tags), lengths[-1][wrong[0]]
                raise DataError(f"{name} has the length {length}, but the values hold {size} frames")
            longest = max(int(lengths[-1].max(initial=0)), 1)
            values = _resized(values, axis, max(sizes.get(dim, bucket(longest)), longest) if self.buckets else longest)
        if template.sparse and template.sparse_dim:
            _check_labels(values, lengths, template, tags)
        return (values if template.dtype == "string" else values.astype(template.dtype, copy=False), *lengths)

    def _check_lengths(self, arrays: Arrays, tags: Sequence[str] | None) -> None:
        known: dict[Any, tuple[str, np.ndarray]] = {}

        def compare(why: str, left: tuple[str, np.ndarray], right: tuple[str, np.ndarray]) -> None:
            if (wrong := np.flatnonzero(left[1] != right[1])).size:
                found = " and ".join(f"{lengths[wrong[0]]} in {name}" for name, lengths in (left, right))
                raise DataError(f"{why}, but {_sequence(wrong[0], tags)} has the lengths {found}")

        def evaluated(dim: Dim) -> tuple[str, np.ndarray] | None:
            if not isinstance(dim.size, Size) or not dim.size.symbols <= known.keys():
                return None
            origin = " and ".join(sorted(known[symbol][0] for symbol in dim.size.symbols))
            return f"{dim.size} of {origin}", np.maximum(dim.size.evaluate(lambda symbol: known[symbol][1]), 0)

        for key, template in self.templates.items():
            for dim, lengths in zip(template.dynamic_dims, arrays[key][1:], strict=True):
                assert isinstance(dim.size, Size)
                own = (repr(key), lengths)
                compare("two data keys share their time axis", known.setdefault(dim.size.base, own), own)
        for (dim, other), path in self.pairs.items():
            if (left := evaluated(dim)) and (right := evaluated(other)):
                compare(f"layer {path!r} pairs the frames of two inputs", left, right)
        for layer in self.checking_layers:
            dims = {dim: evaluated(dim) for other in layer.inputs for dim in other.output.dynamic_dims}
            values = {source: arrays[key][0] for key, source in self.input_layers.items()}
            if found := layer.misfit({dim: entry[1] for dim, entry in dims.items() if entry}, values):
                raise DataError(f"layer {layer.path!r}: {_sequence(found[0], tags)} {found[1]}")


def _values_and_lengths(entry: Any) -> Sequence[Any]:
    return entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, None)


def _resized(values: np.ndarray, axis: int, size: int) -> np.ndarray:
    if size <= values.shape[axis]:
        return values[(slice(None),) * axis + (slice(size),)]
    return np.pad(values, [(0, size - values.shape[axis] if index == axis else 0) for index in range(values.ndim)])


def _check_labels(values: np.ndarray, lengths: list[np.ndarray], template: Data, tags: Sequence[str] | None) -> None:
    outside = (values < 0) | (values >= template.width)
    for place in np.argwhere(outside) if outside.any() else ():
        if all(place[template.axis(dim)] < x[place[0]] for dim, x in zip(template.dynamic_dims, lengths, strict=True)):
            name, label = _sequence(place[0], tags), values[tuple(place)]
            raise DataError(f"{name} holds the label {label}, but there are only {template.width}, counted from 0")


def _sequence(row: int, tags: Sequence[str] | None) -> str:
    return f"sequence {row}" if tags is None else f"sequence {tags[row]!r}"
