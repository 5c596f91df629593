"""Merging neighbouring dims into one and splitting it again, so that padding always stays at the end."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import reindexed, spliced
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.size import ceil_div


def product(factors: Sequence[Any]) -> Any:
    """The product of integers, `Size`s or tensors."""
    return functools.reduce(operator.mul, factors) if factors else 1


def reshaped(tensor: Tensor, axis: int, count: int, new: Sequence[Tensor]) -> Tensor:
    """`tensor` with the sizes `new` in the place of `count` axes from `axis` on."""
    shape = sizes(tensor)
    return tf.reshape(tensor, [*shape[:axis], *new, *shape[axis + count :]])


def merged(data: Data, dims: Sequence[Dim], into: Dim) -> Data:
    """Merge `dims` into the dim `into`, which takes the place of the first. The last of `dims` varies fastest."""
    order = spliced([dim for dim in data.dims if dim not in dims[1:]], dims[0], dims)
    data = data.transposed(order)
    extents = [data.size(dim) for dim in dims]
    tensor = reshaped(data.placeholder, data.axis(dims[0]), len(dims), [product(extents)])
    result = data.with_dims(spliced(data.without(*dims[1:]).dims, dims[0], [into]), placeholder=tensor)
    result = result.replace(lengths={dim: value for dim, value in result.lengths.items() if dim not in dims})
    if into.is_batch or not any(dim in data.lengths for dim in dims):
        return result
    lengths = [data.lengths_of(dim) for dim in dims]

    def origin(position: Tensor, _: Tensor) -> Tensor:
        return _renumbered(position, [length[:, None] for length in lengths], extents)

    if any(dim in data.lengths for dim in dims[1:]):
        result = result.replace(placeholder=reindexed(result, into, product(extents), origin))
    return result.replace(lengths={**result.lengths, into: product(lengths)})


def split(data: Data, dim: Dim, into: Sequence[Dim], fill: Any = 0) -> Data:
    """Split `dim` into the dims `into`, of which one may be dynamic.

    A sequence whose length does not divide evenly is padded with `fill`.
    """
    fixed = math.prod(part.dimension for part in into if part.dimension is not None)
    varying = next((part for part in into if not part.is_static), None)
    extents = [ceil_div(data.size(dim), fixed) if part == varying else part.size for part in into]
    lengths = {other: value for other, value in data.lengths.items() if other != dim}
    if varying is not None and dim in data.lengths:
        lengths[varying] = ceil_div(data.lengths[dim], fixed)

    def origin(position: Tensor, length: Tensor) -> Tensor:
        return _renumbered(position, extents, [ceil_div(length, fixed) if p == varying else p.size for p in into])

    if fixed == (1 if varying else dim.size):
        tensor = data.placeholder
    elif varying == into[0] and fill == 0:
        tensor = fit(masked(data, dims=[dim]).placeholder, data.axis(dim), product(extents))
    else:
        tensor = reindexed(data, dim, product(extents), origin, fill)
    tensor = reshaped(tensor, data.axis(dim), 1, extents)
    return data.with_dims(spliced(data.dims, dim, into), placeholder=tensor, lengths=lengths)


def unmerged(data: Data, dim: Dim, extents: Sequence[Tensor], lengths: Sequence[Tensor]) -> Tensor:
    """The inverse of `merged`, for axes whose padded sizes and lengths are known."""

    def origin(position: Tensor, _: Tensor) -> Tensor:
        return _renumbered(position, extents, [tf.reshape(length, [-1, 1]) for length in lengths])

    return reshaped(reindexed(data, dim, product(extents), origin), data.axis(dim), 1, extents)


def _renumbered(position: Tensor, shape: Sequence[Tensor], other_shape: Sequence[Tensor]) -> Tensor:
    """The flat position in `other_shape` of the entry that has this flat position in `shape`."""
    result, stride = 0, 1
    for size, other_size in zip(reversed(shape), reversed(other_shape), strict=True):
        size = tf.maximum(size, 1)
        result, stride, position = result + position % size * stride, stride * other_size, position // size
    return result
