"""Picking entries along a dim, at other positions for each sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import along, fit, where_else
from rnnframe.tensor.rows import take


def gathered(source: Data, dim: Dim, index: Data, fill: Any = 0, clip: bool = False) -> Data:
    """The entries of `source` at `index` along `dim`. The dims that only `index` has take the place of `dim`.

    Other dims that both have are paired. A position outside the sequence gives `fill`, or with `clip` the nearest entry.
    """
    shared = [d for d in source.dims if d != dim and (d in index.dims or d.is_batch)]
    own = [d for d in index.dims if d not in shared]
    table = source.transposed((*shared, dim, *(d for d in source.dims if d not in (*shared, dim))))
    rest = table.dims[len(shared) + 1 :]
    picks = index.replace(dims=(*shared, *own), placeholder=tf.cast(aligned(index, [*shared, *own]), tf.int32))
    length = along(picks, source.batch_dim, source.lengths[dim]) if dim in source.lengths else source.size(dim)
    inside = tf.maximum(tf.minimum(picks.placeholder, length - 1), 0)

    size = table.size(dim)
    size = max(size, 1) if isinstance(size, int) else tf.maximum(size, 1)  # even an empty table must have an entry
    flat, stride = inside, size
    for other in reversed(shared):
        flat += along(picks, other, tf.range(source.size(other))) * stride
        stride *= source.size(other)
    tensor = fit(table.placeholder, len(shared), size)
    tensor = take(tf.reshape(tensor, [stride, *map(table.size, rest)]), flat)
    valid = inside < length if clip else (inside == picks.placeholder) & (inside < length)
    tensor = where_else(valid[(..., *[None] * len(rest))], tensor, fill)

    lengths = {**{d: value for d, value in source.lengths.items() if d != dim}, **index.lengths}
    result = source.with_dims((*shared, *own, *rest), placeholder=tensor, lengths=lengths)
    order = [new for old in source.dims for new in (own if old == dim else [old])]
    return result.transposed(sorted(order, key=lambda d: not d.is_batch))


def reindexed(data: Data, dim: Dim, size: Tensor, origin: Callable[[Tensor, Tensor], Tensor], fill: Any = 0) -> Tensor:
    """The tensor with `size` entries along `dim`, each taken from `origin(position, length)` of its sequence.

    The two arguments broadcast to [batch, size]. An origin outside the sequence gives `fill`.
    """
    position = tf.range(size)[None]
    if data.batch_dim is None:
        index = Data.of([dim], "int32", placeholder=origin(position, data.lengths_of(dim)[:, None])[0])
    else:
        index = Data.of([data.batch_dim, dim], "int32", placeholder=origin(position, data.lengths_of(dim)[:, None]))
    return gathered(data, dim, index, fill).placeholder


def reversed_along(data: Data, dim: Dim) -> Data:
    """Each sequence back to front, with its padding still at the end."""
    if dim not in data.lengths:
        return data.replace(placeholder=tf.reverse(data.placeholder, [data.axis(dim)]))
    return data.replace(placeholder=reindexed(data, dim, data.size(dim), lambda place, length: length - 1 - place))
