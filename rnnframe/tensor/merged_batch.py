"""Merging other axes into the batch axis, and splitting them off again."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import masked, sequence_mask
from rnnframe.tensor.reshaping import merged, product, reshaped
from rnnframe.tensor.rows import Hypotheses, Rows, take


class MergedRows(Rows):
    """One row for each combination of positions along `dims` in `whole`. One of `dims` is the batch.

    Padding gets no row, so that it cannot reach a loss. With a dynamic dim, XLA therefore cannot compile this.
    """

    def __init__(self, whole: Data, parent: Rows, dims: Sequence[Dim]) -> None:
        self.dims = tuple(dims)
        self.extents = [whole.size(dim) for dim in dims]
        self.lengths = {dim: whole.lengths[dim] for dim in dims if dim in whole.lengths}
        self.source = whole
        """The value from before the merge, for its sizes and lengths."""
        mask = sequence_mask(whole.replace(dims=tuple(dims), placeholder=tf.zeros(self.extents, tf.bool)))
        self.kept: Tensor = None
        """The flat indices of the positions that are not padding, or None if nothing is padded."""
        if mask is not None:
            self.kept = tf.cast(tf.where(tf.reshape(tf.broadcast_to(mask, self.extents), [-1]))[:, 0], tf.int32)
        position = tf.range(product(self.extents)) if mask is None else self.kept
        batch = next(axis for axis, dim in enumerate(dims) if dim.is_batch)
        index = position // product(self.extents[batch + 1 :]) % self.extents[batch]
        super().__init__(axis_size(position, 0), parent, index)

    def equals(self, other: Rows) -> bool:
        return isinstance(other, MergedRows) and self.dims == other.dims and self.parent is other.parent


def merged_batch_dim(dims: Sequence[Dim], origin: str) -> Dim:
    """The batch dim that holds `dims`, one of which is a batch."""
    return Dim("batch", product([dim.size for dim in dims]), origin, tuple(dims))


def merged_parts(dim: Dim | None) -> tuple[Dim, ...]:
    """The dims that were merged into this batch dim, if any."""
    return dim.origin if dim and isinstance(dim.origin, tuple) else ()


def into_batch(data: Data, batch: Dim, rows: Rows) -> Data:
    """Merge the axes that `batch` consists of into the batch axis of `data`, whose current rows are `rows`."""
    finer = MergedRows(data, rows, merged_parts(batch))
    result = merged(data, merged_parts(batch), batch).with_first()
    return result.replace(
        placeholder=result.placeholder if finer.kept is None else take(result.placeholder, finer.kept),
        lengths={dim: tf.gather(value, finer.index) for dim, value in result.lengths.items()},
        rows=finer,
    )


def out_of_batch(data: Data, parts: Sequence[Dim], rows: Rows) -> Data:
    """The inverse of `into_batch`, with zeros as padding. It also takes a beam out of the batch."""
    if isinstance(rows, Hypotheses):
        lengths = {dim: tf.reduce_max(rows.to_grid(value), 1) for dim, value in data.lengths.items()}
        tensor = rows.to_grid(masked(data).placeholder)
        return data.with_dims((*parts, *data.dims[1:]), placeholder=tensor, lengths=lengths, rows=rows.sequences)
    if not isinstance(rows, MergedRows) or rows.parent is None:
        raise ConfigError(f"expected a batch into which other axes were merged, found {data}")
    tensor = data.placeholder
    if rows.kept is not None:
        numbers = tf.cast(tensor, tf.int32) if tensor.dtype == tf.bool else tensor
        tensor = tf.cast(tf.math.unsorted_segment_sum(numbers, rows.kept, product(rows.extents)), tensor.dtype)
    longest = {d: tf.math.unsorted_segment_max(x, rows.index, rows.parent.count) for d, x in data.lengths.items()}
    return data.with_dims(
        (*parts, *data.dims[1:]),
        placeholder=reshaped(tensor, 0, 1, rows.extents),
        lengths={**rows.lengths, **{dim: tf.maximum(value, 0) for dim, value in longest.items()}},
        rows=rows.parent,
    ).with_first()
