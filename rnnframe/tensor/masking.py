"""Keeping padding out of results.

Padding holds arbitrary but finite values: inputs are cleaned as they enter the network, and layers that could
turn a finite value into NaN clean their own. So a layer masks only where it mixes frames. Where a config itself
writes an extreme value there, the runner cleans it.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size, is_per_frame
from rnnframe.tensor.dim import Dim

LARGEST_MODERATE = 1e6


def along(data: Data, dim: Dim | None, vector: Tensor) -> Tensor:
    """A vector over `dim`, shaped to broadcast against `data`."""
    return tf.reshape(vector, [-1 if other == dim else 1 for other in data.dims])


def positions(data: Data, dim: Dim) -> Tensor:
    """0, 1, 2, ... over `dim`, shaped to broadcast against `data`."""
    return along(data, dim, tf.range(data.size(dim)))


def _lengths_along(data: Data, dim: Dim) -> Tensor:
    """The lengths of `dim`, shaped to broadcast against `data`."""
    lengths, batch, time = data.lengths[dim], data.batch_dim, data.time_dim
    if not is_per_frame(lengths):
        return along(data, batch, lengths)
    if batch is None or time in (None, dim):
        raise ConfigError(f"the axis {dim.name!r} has a length for each frame, so it must be reduced before time is")
    frames = data.with_dims((batch, time), placeholder=fit(lengths, 1, data.size(data.time)))
    frames = frames.transposed(sorted(frames.dims, key=data.axis))
    return tf.reshape(frames.placeholder, [frames.size(x) if x in frames.dims else 1 for x in data.dims])


def sequence_mask(data: Data, dims: Iterable[Dim] | None = None) -> Tensor | None:
    """True in the valid frames along `dims`, shaped to broadcast against `data`. None if nothing is padded."""
    padded = [dim for dim in (data.dims if dims is None else dims) if dim in data.lengths and data.batch_dim]
    masks = [positions(data, dim) < _lengths_along(data, dim) for dim in padded]
    return functools.reduce(tf.logical_and, masks) if masks else None


def span_mask(data: Data, dim: Dim, start: Any = None, first: Any = None, size: Any = None) -> Tensor | None:
    """Like `sequence_mask`, and false before `start` and outside the window of `size` from `first`, where given."""
    place, valid = positions(data, dim), sequence_mask(data, [dim])
    masks = [] if valid is None else [valid]
    masks += [] if start is None else [place >= start]
    masks += [] if first is None else [place >= first, place < first + size]
    return functools.reduce(tf.logical_and, masks) if masks else None


def masked(data: Data, fill: Any = 0, dims: Iterable[Dim] | None = None) -> Data:
    """`data` with `fill` in its padding.

    It uses `tf.where` and not a product, so a NaN in the padding reaches neither the result nor the gradient.
    """
    mask = sequence_mask(data, dims)
    if mask is None:
        return data
    return data.replace(placeholder=where_else(mask, data.placeholder, fill))


def where_else(mask: Tensor, tensor: Tensor, fill: Any) -> Tensor:
    """`tensor` where `mask` holds, and elsewhere `fill` in the tensor's dtype."""
    return tf.where(mask, tensor, "" if tensor.dtype == tf.string else tf.cast(fill, tensor.dtype))


def count_valid(data: Data, dims: Iterable[Dim]) -> Tensor:
    """How many valid entries a reduction over `dims` meets, shaped to broadcast against `data`."""
    dims = tuple(dims)
    count = tf.ones([1] * len(data.dims), tf.int32)
    for dim in dims:
        if dim in data.lengths and data.batch_dim:
            count *= _lengths_along(data, dim)
        elif not dim.is_batch:
            count *= data.size(dim)
    if data.batch_dim in dims:
        count *= along(data, data.batch_dim, tf.ones([data.size(data.batch_dim)], tf.int32))
        count = tf.reduce_sum(count, data.batch_dim_axis, keepdims=True)
    return count


def masked_softmax(energy: Tensor, mask: Tensor | None, log_space: bool = False) -> Tensor:
    """Softmax over the last axis where `mask` holds. A row with nothing valid gives zeros, not NaN."""
    if mask is None:
        return tf.nn.log_softmax(energy) if log_space else tf.nn.softmax(energy)
    energy = tf.where(mask, energy, tf.cast(lowest(energy.dtype), energy.dtype))
    if log_space:
        return tf.nn.log_softmax(energy)
    return tf.nn.softmax(energy) * tf.cast(mask, energy.dtype)


def lowest(dtype: Any) -> float:
    """A very low value for masking before a maximum or a softmax. Sums of a few of them are still finite."""
    return max(float(dtype.min) / 4, -1e30) if dtype.is_floating else dtype.min


def is_extreme(value: object) -> bool:
    """Whether an option is, or holds, a number that is infinite, NaN or so large that a few products overflow."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(is_extreme, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, numbers.Real) and not abs(float(value)) <= LARGEST_MODERATE


def fit(tensor: Tensor, axis: int, size: Tensor) -> Tensor:
    """`tensor` cut, or padded with zeros, to `size` along `axis`."""
    present = axis_size(tensor, axis)
    if isinstance(size, int) and isinstance(present, int) and size == present:
        return tensor
    rank = len(tensor.shape)
    padded = tf.pad(tensor, [[0, tf.maximum(size - present, 0) if index == axis else 0] for index in range(rank)])
    result = padded[(slice(None),) * axis + (slice(size),)]
    known = tensor.shape.as_list()
    result.set_shape([*known[:axis], size if isinstance(size, int) else None, *known[axis + 1 :]])
    return result
