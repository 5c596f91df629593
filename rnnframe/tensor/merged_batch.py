"""A batch into which other axes were merged, and the way back."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.reshaping import merged, product, reshaped
from rnnframe.tensor.rows import Rows


class MergedRows(Rows):
    """One row for each position that the rows of `whole` have along `dims`, padding included."""

    def __init__(self, whole: Data, parent: Rows, dims: Sequence[Dim]) -> None:
        self.extents = [whole.size(dim) for dim in dims]
        self.lengths = {dim: whole.lengths[dim] for dim in dims if dim in whole.lengths}
        place = next(axis for axis, dim in enumerate(dims) if dim.is_batch)
        count = product(self.extents)
        super().__init__(count, parent, tf.range(count) // product(self.extents[place + 1 :]) % self.extents[place])


def merged_batch_dim(dims: Sequence[Dim], origin: str) -> Dim:
    """The batch dim that holds `dims`, one of which is a batch."""
    return Dim("batch", product([dim.size for dim in dims]), origin, tuple(dims))


def merged_parts(data: Data) -> tuple[Dim, ...]:
    """The dims that were merged into the batch of `data`, if any."""
    origin = data.batch_dim and data.batch_dim.origin
    return origin if isinstance(origin, tuple) else ()


def into_batch(data: Data, batch: Dim, rows: Rows) -> Data:
    """`data`, whose rows are `rows`, with the parts of `batch` merged."""
    parts: tuple[Dim, ...] = batch.origin  # type: ignore[assignment]
    finer = MergedRows(data, rows, parts)
    result = merged(data, parts, batch).with_first()
    return result.replace(lengths={d: tf.gather(value, finer.index) for d, value in result.lengths.items()}, rows=finer)


def out_of_batch(data: Data, parts: Sequence[Dim], rows: Rows) -> Data:
    """The inverse of `into_batch`."""
    if not isinstance(rows, MergedRows) or rows.parent is None:
        raise ConfigError(f"expected a batch into which other axes were merged, found {data}")
    longest = {d: tf.math.unsorted_segment_max(x, rows.index, rows.parent.count) for d, x in data.lengths.items()}
    return data.with_dims(
        (*parts, *data.dims[1:]),
        placeholder=reshaped(data.placeholder, 0, 1, rows.extents),
        lengths={**rows.lengths, **{dim: tf.maximum(value, 0) for dim, value in longest.items()}},
        rows=rows.parent,
    ).with_first()
