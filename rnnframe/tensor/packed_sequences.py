"""Packed sequences: the frames of all sequences as one batch, without padding."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.rows import GridRows, Rows, take


class PackedSequences(GridRows):
    """The frames of a batch, step by step: first every sequence's step 0, then step 1, and so on.

    Sequences are sorted longest first and padding is left out. So the sequences of each step are a prefix of those of
    the step before, and no work is spent on finished ones. With `fixed_shapes`, which XLA needs, the padding is kept.
    It then repeats a real frame, so that no layer meets values that it cannot take: the sequence's last, or for an
    empty sequence the longest one's.
    """

    def __init__(self, sequences: Rows, lengths: Tensor, size: Tensor, fixed_shapes: bool, reverse: bool = False):
        self.sequences = sequences
        self.lengths = lengths
        self.size = size
        self.fixed_shapes = fixed_shapes
        batch = axis_size(lengths, 0)
        if fixed_shapes:
            self.order = tf.where(lengths > 0, tf.range(batch), tf.argmax(lengths, output_type=tf.int32))
            self.counts = tf.fill([size], batch)
            self.step, slot = tf.range(size * batch) // batch, tf.range(size * batch) % batch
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
        self.copied_step = self.step
        """Like `step`, but for padding it is the step that the padding repeats."""
        if fixed_shapes:
            self.valid &= tf.equal(sequence, slot)
            self.copied_step, remaining = tf.maximum(self.step + tf.minimum(remaining, 0), 0), tf.maximum(remaining, 0)
        time = remaining if reverse else self.copied_step
        self._flat_index = sequence * size + time
        self.starts = tf.cumsum(self.counts, exclusive=True)
        """The first row of each step."""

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
        """The inverse of `pack`: padded sequences, with `time` after the batch."""
        batch = axis_size(self.lengths, 0)
        longest = {dim: tf.math.unsorted_segment_max(value, self.index, batch) for dim, value in data.lengths.items()}
        return data.replace(
            dims=(data.dims[0], time, *data.dims[1:]),
            time_dim=time,
            # Along its other dynamic axes, a step may be shorter than the longest step, so it is masked first.
            placeholder=self.to_grid(masked(data).placeholder),
            lengths={time: self.lengths, **{dim: tf.maximum(value, 0) for dim, value in longest.items()}},
            rows=self.sequences,
        )

    def previous(self, tensor: Tensor, initial: Tensor) -> Tensor:
        """For each frame the one before it, or its sequence's `initial` entry."""
        if self.fixed_shapes:
            earlier = (self.copied_step - 1) * axis_size(self.lengths, 0) + self.index
        else:
            earlier = tf.range(self.count) - tf.gather(self.counts, tf.maximum(self.step - 1, 0))
        return self._pick(tensor, initial, self.copied_step > 0, earlier, self.index)

    def last(self, tensor: Tensor, initial: Tensor) -> Tensor:
        """Each sequence's last frame, or its `initial` entry if it has none."""
        slot = self.order if self.fixed_shapes else tf.math.invert_permutation(self.order)
        row = tf.gather(self.starts, tf.maximum(self.lengths - 1, 0)) + slot
        return self._pick(tensor, initial, self.lengths > 0, row, tf.range(axis_size(self.lengths, 0)))

    @staticmethod
    def _pick(tensor: Tensor, initial: Tensor, exists: Tensor, row: Tensor, sequence: Tensor) -> Tensor:
        return take(tf.concat([initial, tensor], 0), tf.where(exists, row + axis_size(initial, 0), sequence))

    def of_step(self, tensor: Tensor, index: Tensor) -> Tensor:
        """One step's rows."""
        start = self.starts[index]
        return tensor[start : start + self.counts[index]]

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
        steps = fit(array.stack(), 0, self.size)  # In ONNX, the array holds only the steps that have run.
        return tf.reshape(steps, [self.count, *sizes(steps)[2:]])
