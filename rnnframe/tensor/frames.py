"""All steps of all sequences as one batch, and the loop that walks through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import fit
from rnnframe.tensor.rows import GridRows, Rows, flatten, map_rows, shape_invariants, take, unflatten

StepFunction = Callable[[Tensor, Rows, list[Data], list[Data], list[Data]], tuple[list[Data], list[Data]]]
"""(step index, the step's rows, state, inputs, shared values) -> (next state, outputs)"""


class Frames(GridRows):
    """The frames of a batch, step by step: first every sequence's step 0, then step 1, and so on.

    Sequences are sorted longest first and padding is left out, so each step's rows are the first rows of the step
    before, and no work is spent on finished sequences. With `fixed_shapes`, which XLA needs, padding stays in.
    """

    def __init__(self, sequences: Rows, lengths: Tensor, size: Tensor, fixed_shapes: bool, reverse: bool = False):
        self.sequences = sequences
        self.lengths = lengths
        self.size = size
        self.fixed_shapes = fixed_shapes
        batch = axis_size(lengths, 0)
        if fixed_shapes:
            self.order = tf.range(batch)
            self.counts = tf.fill([size], batch)
            self.step, sequence = tf.range(size * batch) // batch, tf.range(size * batch) % batch
        else:
            self.order = tf.argsort(lengths, direction="DESCENDING", stable=True)
            steps = tf.maximum(tf.reduce_max(lengths), 1)
            valid = tf.range(steps)[:, None] < tf.gather(lengths, self.order)
            self.counts = tf.reduce_sum(tf.cast(valid, tf.int32), 1)
            self.step, slot = tf.unstack(tf.cast(tf.where(valid), tf.int32), 2, axis=1)
            sequence = tf.gather(self.order, slot)
        super().__init__(axis_size(sequence, 0), sequences, sequence)
        remaining = tf.gather(lengths, sequence) - 1 - self.step
        self.valid = remaining >= 0
        time = remaining if reverse else self.step
        if fixed_shapes:  # padding repeats a real frame, so that no layer meets values that it cannot take
            time = tf.maximum(tf.minimum(time, self.step + remaining), 0)
        self._flat_index = sequence * size + time

    def from_grid(self, tensor: Tensor) -> Tensor:
        """[batch, time, ...] -> [frames, ...]"""
        batch, _, *rest = sizes(tensor)
        return take(tf.reshape(tensor, [batch * self.size, *rest]), self._flat_index)

    def to_grid(self, tensor: Tensor) -> Tensor:
        """[frames, ...] -> [batch, time, ...], with zeros as padding"""
        batch, rest = axis_size(self.lengths, 0), sizes(tensor)[1:]
        place = tf.where(self.valid, self._flat_index, -1) if self.fixed_shapes else self._flat_index
        numbers = tf.cast(tensor, tf.int32) if tensor.dtype == tf.bool else tensor
        grid = tf.math.unsorted_segment_sum(numbers, place, batch * self.size)
        return tf.cast(tf.reshape(grid, [batch, self.size, *rest]), tensor.dtype)

    def pack(self, data: Data, time: Dim, refit: bool = False) -> Data:
        """The frames of `data` along `time`. `refit` is for data that may be padded to another size."""
        data = data.with_first(time)
        tensor = self.from_grid(fit(data.placeholder, 1, self.size) if refit else data.placeholder)
        rest = data.without(time)
        lengths = {dim: tf.gather(value, self.index) for dim, value in rest.lengths.items()}
        return rest.replace(placeholder=tensor, lengths=lengths, rows=self)

    def unpack(self, data: Data, time: Dim) -> Data:
        """Sequences again, with `time` after the batch."""
        batch = axis_size(self.lengths, 0)
        longest = {dim: tf.math.unsorted_segment_max(value, self.index, batch) for dim, value in data.lengths.items()}
        return data.replace(
            dims=(data.dims[0], time, *data.dims[1:]),
            time_dim=time,
            placeholder=self.to_grid(data.placeholder),
            lengths={time: self.lengths, **{dim: tf.maximum(value, 0) for dim, value in longest.items()}},
            rows=self.sequences,
        )

    def previous(self, tensor: Tensor, initial: Tensor) -> Tensor:
        """For each frame the one before it, or its sequence's `initial` entry."""
        earlier = tf.range(self.count) - tf.gather(self.counts, tf.maximum(self.step - 1, 0))
        return self._pick(tensor, initial, self.step > 0, earlier, self.index)

    def last(self, tensor: Tensor, initial: Tensor) -> Tensor:
        """Each sequence's last frame, or its `initial` entry if it has none."""
        slot = tf.math.invert_permutation(self.order)
        row = tf.gather(tf.cumsum(self.counts, exclusive=True), tf.maximum(self.lengths - 1, 0)) + slot
        return self._pick(tensor, initial, self.lengths > 0, row, tf.range(axis_size(self.lengths, 0)))

    @staticmethod
    def _pick(tensor: Tensor, initial: Tensor, exists: Tensor, row: Tensor, sequence: Tensor) -> Tensor:
        return take(tf.concat([initial, tensor], 0), tf.where(exists, row + axis_size(initial, 0), sequence))

    def split(self, tensor: Tensor) -> Tensor:
        """A `tf.TensorArray` with each step's rows."""
        if self.fixed_shapes:
            steps = tf.reshape(tensor, [self.size, axis_size(self.lengths, 0), *sizes(tensor)[1:]])
            return tf.TensorArray(tensor.dtype, self.size, element_shape=steps.shape[1:]).unstack(steps)
        return self.empty(tensor.dtype, tensor.shape[1:]).split(tensor, self.counts)

    def empty(self, dtype: Tensor, shape: Sequence[int | None]) -> Tensor:
        """A `tf.TensorArray` to be filled with each step's rows."""
        if self.fixed_shapes:
            return tf.TensorArray(dtype, self.size, element_shape=[self.lengths.shape[0], *shape])
        return tf.TensorArray(dtype, tf.size(self.counts), element_shape=[None, *shape], infer_shape=False)

    def join(self, array: Tensor) -> Tensor:
        """The inverse of `split`."""
        if not self.fixed_shapes:
            return array.concat()
        steps = array.stack()
        return tf.reshape(steps, [self.count, *sizes(steps)[2:]])

    def scan(
        self,
        step: StepFunction,
        state: Sequence[Data],
        inputs: Sequence[Data],
        shared: Sequence[Data],
        outputs: Sequence[Data],
    ) -> list[Data]:
        """Run `step` under `tf.while_loop`. `inputs` and the results are frames; `outputs` are their templates."""
        state, shared = self._sorted(state), self._sorted(shared)
        sources = tf.nest.map_structure(self.split, flatten(inputs))
        like = [data.with_first().replace(lengths=dict.fromkeys(data.dynamic_dims)) for data in outputs]
        sinks = [
            [self.empty(data.dtype, data.shape), *(self.empty(tf.int32, []) for _ in data.lengths)] for data in like
        ]

        def body(index: Tensor, carried: list, sinks: list) -> tuple[Tensor, list, list]:
            count = axis_size(self.lengths, 0) if self.fixed_shapes else self.counts[index]
            rows = Rows(count, self.sequences, self.order[:count])
            current = unflatten(inputs, tf.nest.map_structure(lambda array: array.read(index), sources), rows)
            before = self._running(unflatten(state, carried, rows), rows)
            after, results = step(index, rows, before, current, self._running(shared, rows))
            written = [[data.placeholder, *map(data.lengths_of, data.dynamic_dims)] for data in results]
            sinks = tf.nest.map_structure(lambda array, tensor: array.write(index, tensor), sinks, written)
            return index + 1, keep_shapes(carried, flatten(after)) if self.fixed_shapes else flatten(after), sinks

        invariants = (tf.TensorShape([]), shape_invariants(state), tf.nest.map_structure(lambda _: None, sinks))
        steps = tf.reduce_max(self.lengths) if self.fixed_shapes else tf.size(self.counts)
        *_, sinks = tf.while_loop(
            lambda index, *_: index < steps,
            body,
            (tf.constant(0), flatten(state), sinks),
            shape_invariants=None if self.fixed_shapes else invariants,
            maximum_iterations=self.size if self.fixed_shapes else None,
        )
        return unflatten(like, tf.nest.map_structure(self.join, sinks), self)

    def _sorted(self, values: Sequence[Data]) -> list[Data]:
        if self.fixed_shapes:
            return list(values)
        return [map_rows(data, lambda tensor: take(tensor, self.order), None) for data in values]

    def _running(self, values: Sequence[Data], rows: Rows) -> list[Data]:
        """The entries of the sequences that have not ended."""
        return [map_rows(data, lambda x: x if self.fixed_shapes else x[: rows.count], rows) for data in values]


def keep_shapes(before: list, after: list) -> list:
    """Tell tracing that loop variables have kept their shapes."""
    for old, new in zip(tf.nest.flatten(before), tf.nest.flatten(after), strict=True):
        new.set_shape(old.shape)
    return after
