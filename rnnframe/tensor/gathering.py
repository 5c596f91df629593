"""Gather and scatter along a dim, with different positions for each sequence."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import INNER_BATCH, Dim, distinct
from rnnframe.tensor.masking import along, fit, sequence_mask, where_else
from rnnframe.tensor.matching import match_dims, pairs_in
from rnnframe.tensor.rows import take


def spliced(dims: Sequence[Dim], old: Dim, new: Sequence[Dim]) -> tuple[Dim, ...]:
    """`dims`, with `old` replaced by all of `new`."""
    return tuple(result for dim in dims for result in (new if dim == old else [dim]))


def renamed(data: Data, renaming: Mapping[Dim, Dim], like: Data) -> Data:
    """`data` with its dims renamed. Along the new dims that `like` has too, it is padded to the size of `like`."""
    tensor = data.placeholder
    for old, new in pairs_in(dict(renaming)):
        if new in like.dims:
            tensor = fit(tensor, data.axis(old), like.size(new))
    lengths = {renaming.get(dim, dim): value for dim, value in data.lengths.items()}
    return data.with_replaced(renaming, placeholder=tensor, lengths=lengths)


class Lookup:
    """Matches the dims of an index tensor to those of `source`, which it indexes along `dim`.

    Dims that both have are treated as one axis; without `pair`, only the batch is. `own` lists the remaining dims of
    the index.
    """

    def __init__(self, source: Data, dim: Dim | None, index: Data, pair: bool = True) -> None:
        others = [other for other in source.dims if other != dim]
        self.renaming = match_dims(index, source, None, [other for other in others if pair or other.is_batch])
        self.pairs = pairs_in(self.renaming)
        unmatched = [other for other in index.dims if other not in self.renaming]
        self.own = distinct((*others, *unmatched))[len(others) :]
        self.renaming.update(zip(unmatched, self.own, strict=True))

    def __call__(self, source: Data, index: Data) -> Data:
        """`index`, with its matched dims renamed to those of `source`."""
        return renamed(index, self.renaming, source)


class Within(Lookup):
    """Matches the dims of a tensor to those of `whole`, to whose shape it must broadcast."""

    def __init__(self, whole: Data, part: Data, what: str, without: Dim | None = None) -> None:
        super().__init__(whole, without, part)
        if any(dim.size != 1 for dim in self.own):
            raise ConfigError(
                f"expected {what} with no other axes than those of {whole.without(without)}, found {part}"
            )

    def tensor(self, whole: Data, part: Data) -> Tensor:
        """The part's tensor, ready for an elementwise operation with that of `whole`."""
        part = self(whole, part)
        if self.own:
            part = part.without(*self.own, placeholder=tf.squeeze(part.placeholder, list(map(part.axis, self.own))))
        return aligned(part, whole.dims)


def gathered(source: Data, dim: Dim, index: Data, fill: Any = 0, clip: bool = False) -> Data:
    """The entries of `source` at `index` along `dim`. The dims that only `index` has take the place of `dim`.

    A position outside the sequence gives `fill`, or with `clip` the nearest entry.
    """
    shared = [d for d in source.dims if d != dim and (d in index.dims or d.is_batch)]
    own = [d for d in index.dims if d not in shared]
    table = source.transposed((*shared, dim, *(d for d in source.dims if d not in (*shared, dim))))
    rest = table.dims[len(shared) + 1 :]
    picks = index.replace(dims=(*shared, *own), placeholder=tf.cast(aligned(index, [*shared, *own]), tf.int32))
    length = along(picks, source.batch_dim, source.lengths[dim]) if dim in source.lengths else source.size(dim)
    inside = tf.maximum(tf.minimum(picks.placeholder, length - 1), 0)
    valid = inside < length if clip else tf.equal(inside, picks.placeholder) & (inside < length)

    size = at_least(table.size(dim), 1)  # `tf.gather` needs an entry to read even if the axis is empty.
    flat, count = _flat_index(picks.replace(placeholder=inside), size, {d: source.size(d) for d in shared})
    tensor = take(tf.reshape(fit(table.placeholder, len(shared), size), [count, *map(table.size, rest)]), flat)
    tensor = where_else(valid[(..., *[None] * len(rest))], tensor, fill)

    lengths = {**index.lengths, **{d: value for d, value in source.lengths.items() if d != dim}}
    result = source.with_dims((*shared, *own, *rest), placeholder=tensor, lengths=lengths)
    return result.transposed(sorted(spliced(source.dims, dim, own), key=lambda d: (not d.is_batch, d == INNER_BATCH)))


def scattered(source: Data, dim: Dim, index: Data, into: Dim, size: Tensor) -> Data:
    """The sums of the entries of `source` along `dim`, each put at its `index` along `into`, which has `size`.

    The source has all dims of the index. Padding, and positions that do not exist, are left out.
    """
    shared = [d for d in index.dims if d != dim]
    source = source.transposed((*index.dims, *(d for d in source.dims if d not in index.dims)))
    rest = source.dims[len(index.dims) :]
    position = tf.cast(index.placeholder, tf.int32)
    valid = (position >= 0) & (position < size)
    if (mask := sequence_mask(index, [dim])) is not None:
        valid &= mask
    flat, count = _flat_index(index.replace(placeholder=position), size, {d: index.size(d) for d in shared})
    sums = tf.math.unsorted_segment_sum(source.placeholder, tf.where(valid, flat, -1), count)
    tensor = tf.reshape(sums, [*map(index.size, shared), size, *map(source.size, rest)])
    lengths = {d: value for d, value in {**index.lengths, **source.lengths}.items() if d != dim}
    return source.with_dims((*shared, into, *rest), placeholder=tensor, lengths=lengths)


def _flat_index(index: Data, size: Tensor, outer: Mapping[Dim, Tensor]) -> tuple[Tensor, Tensor]:
    """The positions in a flattened table of the shape [outer..., size], and that table's size."""
    flat, stride = index.placeholder, size
    for dim, extent in reversed(list(outer.items())):
        flat, stride = flat + along(index, dim, tf.range(extent)) * stride, stride * extent
    return flat, stride


def reindexed(data: Data, dim: Dim, size: Tensor, origin: Callable[[Tensor, Tensor], Tensor], fill: Any = 0) -> Tensor:
    """The tensor with `size` entries along `dim`, each taken from `origin(position, length)` of its sequence.

    The two arguments broadcast to [batch, size]. An origin outside the sequence gives `fill`.
    """
    index = origin(tf.range(size)[None], data.lengths_of(dim)[:, None])
    dims, index = ([data.batch_dim, dim], index) if data.batch_dim else ([dim], index[0])
    return gathered(data, dim, Data.of(dims, "int32", placeholder=index), fill).placeholder


def reversed_along(data: Data, dim: Dim) -> Data:
    """Each sequence back to front, with its padding still at the end."""
    if dim not in data.lengths:
        return data.replace(placeholder=tf.reverse(data.placeholder, [data.axis(dim)]))
    return data.replace(placeholder=reindexed(data, dim, data.size(dim), lambda place, length: length - 1 - place))
