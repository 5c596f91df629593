"""What the entries of the batch axis stand for.

A layer always sees one batch axis. Its rows are sequences, or something finer: the hypotheses of a beam, or all steps
of a loop at once. Each finer row stores the index of the coarser row that it came from, so a value is brought to finer
rows by a gather. This both tiles an encoder's output over a beam and reorders a decoder's state after pruning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, Rows, sizes
from rnnframe.tensor.data import map_rows as map_rows
from rnnframe.tensor.data import take as take
from rnnframe.tensor.dim import BATCH, INNER_BATCH


class GridRows(Rows):
    """Rows that can be reshaped to [sequences, rows per sequence].

    A value that all rows of a sequence share, such as the encoder's output, can then be broadcast instead of tiled.
    """

    sequences: Rows

    def to_grid(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    def from_grid(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError

    def unfold(self, data: Data) -> Data:
        """Split the batch axis of `data` into the sequences and `INNER_BATCH`.

        The lengths are dropped: the layer takes them from its inputs that have one row per sequence.
        """
        dims = (data.dims[0], INNER_BATCH, *data.dims[1:])
        return data.replace(dims=dims, placeholder=self.to_grid(data.placeholder), lengths={}, rows=self.sequences)

    def fold(self, data: Data) -> Data:
        index = self.index_in(self.sequences) if data.lengths else None
        lengths = {dim: tf.gather(value, index) for dim, value in data.lengths.items()}
        dims = tuple(dim for dim in data.dims if dim != INNER_BATCH)
        return data.replace(dims=dims, placeholder=self.from_grid(data.placeholder), lengths=lengths, rows=self)


class BeamRows(GridRows):
    """Hypotheses in a beam of `width` places for each of `sequences`."""

    width: Tensor

    @property
    def places(self) -> Tensor:
        """Each row's place in its sequence's beam."""
        raise NotImplementedError


class Hypotheses(BeamRows):
    """All places of a beam, best first. Scores and flags have one entry per row."""

    scores: Tensor
    log_probs: Tensor
    finished: Tensor

    def __init__(self, sequences: Rows, width: int, parent: Rows | None = None, index: Tensor = None) -> None:
        count = sequences.count * width
        super().__init__(count, parent or sequences, tf.range(count) // width if index is None else index)
        self.sequences = sequences
        self.width = width

    @property
    def places(self) -> Tensor:
        return tf.range(self.count) % self.width

    def to_grid(self, tensor: Tensor) -> Tensor:
        return tf.reshape(tensor, [self.sequences.count, self.width, *sizes(tensor)[1:]])

    def from_grid(self, tensor: Tensor) -> Tensor:
        return tf.reshape(tensor, [self.count, *sizes(tensor)[2:]])

    def reordered(self, scores: Tensor) -> Hypotheses:
        """The same hypotheses with these scores, best first."""
        best, order = tf.math.top_k(self.to_grid(scores), self.width)
        index = self.from_grid(order + tf.range(self.sequences.count)[:, None] * self.width)
        rows = Hypotheses(self.sequences, self.width, self, index)
        rows.scores = self.from_grid(best)
        rows.log_probs, rows.finished = take(self.log_probs, index), take(self.finished, index)
        return rows


class UnfinishedHypotheses(BeamRows):
    """Only the places of a beam that have not `finished`. Each sequence must have one."""

    def __init__(self, sequences: Rows, width: Tensor, finished: Tensor) -> None:
        self._cells = tf.cast(tf.where(~finished)[:, 0], tf.int32)
        super().__init__(tf.size(self._cells), sequences, self._cells // width)
        self.sequences, self.width = sequences, width
        earlier = tf.reshape(tf.cumsum(tf.cast(~finished, tf.int32), exclusive=True), [-1, width])
        self.row_in_place = tf.reshape(tf.where(tf.reshape(finished, [-1, width]), earlier[:, :1], earlier), [-1])
        """For each place its row. One that has finished gets another row of its sequence."""

    @property
    def places(self) -> Tensor:
        return self._cells % self.width

    def to_grid(self, tensor: Tensor) -> Tensor:
        return tf.reshape(take(tensor, self.row_in_place), [self.sequences.count, self.width, *sizes(tensor)[1:]])

    def from_grid(self, tensor: Tensor) -> Tensor:
        return take(tf.reshape(tensor, [self.sequences.count * self.width, *sizes(tensor)[2:]]), self._cells)


def finest(candidates: Iterable[Rows | None], default: Rows) -> Rows:
    return max((rows for rows in candidates if rows), key=lambda rows: rows.depth, default=default)


def per_row(value: Data, rows: Rows) -> Data:
    """`value` with an entry for each row, even if it has no batch axis."""
    if value.batch_dim:
        return rows.lift(value)
    tensor = tf.broadcast_to(value.placeholder, [rows.count, *sizes(value.placeholder)])
    return value.replace(dims=(BATCH, *value.dims), placeholder=tensor, rows=rows)


def flatten(values: Sequence[Data]) -> list[list[Tensor]]:
    """The tensors of `values`, to carry through a `tf.while_loop`."""
    return [[data.placeholder, *(data.lengths[dim] for dim in data.dims if dim in data.lengths)] for data in values]


def unflatten(like: Sequence[Data], tensors: Sequence[Sequence[Tensor]], rows: Rows) -> list[Data]:
    """The inverse of `flatten`, for values shaped `like` those."""
    return [
        data.replace(
            placeholder=tensor,
            lengths=dict(zip((dim for dim in data.dims if dim in data.lengths), lengths, strict=True)),
            rows=rows if data.batch_dim else None,
        )
        for data, (tensor, *lengths) in zip(like, tensors, strict=True)
    ]


def shape_invariants(values: Sequence[Data]) -> list[list[Tensor]]:
    """The `tf.while_loop` shape invariants of `flatten(values)`, in which the number of rows may change."""
    return [[tf.TensorShape(data.batch_shape), *(tf.TensorShape([None]) for _ in data.lengths)] for data in values]


def with_all_lengths(data: Data) -> list[Tensor]:
    """A value's tensor, and its lengths along each dynamic dim, also one that has no padding."""
    return [data.placeholder, *map(data.lengths_of, data.dynamic_dims)]


def expecting_all_lengths(template: Data) -> Data:
    """The template to pass to `unflatten` for tensors that came from `with_all_lengths`."""
    return template.with_first().replace(lengths=dict.fromkeys(template.dynamic_dims))


def dtypes_and_shapes(like: Data) -> list[tuple[str, tuple[int | None, ...]]]:
    """The dtype and the shape without the batch axis of each tensor that `flatten` gives."""
    return [(like.dtype, like.shape), *(("int32", ()) for _ in like.lengths)]
