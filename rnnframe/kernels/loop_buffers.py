"""How values enter and leave a `tf.while_loop` over `PackedSequences`.

`ArraySource` and `ArraySink` use a `tf.TensorArray`, and serve XLA, eager runs and the plain loop.
TensorFlow's gradient of reading such an array builds a list of all steps in every step, so its time is quadratic in
the length. The other buffers do the same job with constant work per step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import axis_size, sizes
from rnnframe.tensor.packed_sequences import PackedSequences

Shape = Sequence[int | None]


class LoopBuffer:
    """`variable` is a loop variable. The loop assigns it at the start of its body, and again when it has ended."""

    variable: Any = ()
    has_gradient = True


class ArraySource(LoopBuffer):
    def __init__(self, frames: PackedSequences, tensor: Tensor) -> None:
        self.array = frames.split(tensor)

    def read(self, index: Tensor) -> Tensor:
        return self.array.read(index)


class ArraySink(LoopBuffer):
    def __init__(self, frames: PackedSequences, dtype: Any, shape: Shape) -> None:
        self.frames = frames
        self.variable = frames.empty(dtype, shape)

    def write(self, index: Tensor, tensor: Tensor) -> None:
        self.variable = self.variable.write(index, tensor)

    def joined(self) -> Tensor:
        return self.frames.join(self.variable)


class StackBuffer(LoopBuffer):
    """Each step's rows, pushed in order."""

    def __init__(self, dtype: Any, shape: Shape) -> None:
        self.dtype, self.shape = tf.as_dtype(dtype), shape
        self.has_gradient = self.dtype.is_floating or self.dtype.is_complex
        self.variable = tf.raw_ops.EmptyTensorList(
            element_shape=_row_shape(shape), max_num_elements=-1, element_dtype=dtype
        )

    def write(self, index: Tensor, tensor: Tensor) -> None:
        self.variable = tf.raw_ops.TensorListPushBack(input_handle=self.variable, tensor=tensor)

    def read(self, index: Tensor) -> Tensor:
        """One step's rows. They can be read only after the loop, and they pass no gradient."""
        shape = _row_shape(self.shape)
        return tf.raw_ops.TensorListGetItem(
            input_handle=self.variable, index=index, element_shape=shape, element_dtype=self.dtype
        )

    def joined(self) -> Tensor:
        return _concatenated(self.variable, self.dtype, self.shape)


class SavedActivation(StackBuffer):
    """Floats that each step saves for a written-out gradient.

    They are stored as integers of the same bits. TensorFlow gives every float buffer of a loop a gradient, and the
    backward loop would spend time filling that with zeros.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(tf.int32, shape)

    def write(self, index: Tensor, tensor: Tensor) -> None:
        super().write(index, tf.bitcast(tf.stop_gradient(tensor), tf.int32))

    def joined(self) -> Tensor:
        return tf.bitcast(super().joined(), tf.float32)


class GradientHook(LoopBuffer):
    """Collects the gradient of one tensor in each step of the backward loop.

    After that loop, `backward` gets this gradient for all frames at once, and gives the gradients of `watched`.
    The forward loop carries an empty list, the token. TensorFlow carries the token's gradient through the backward
    loop, and each step stores its rows in that.
    """

    def __init__(
        self, frames: PackedSequences, shape: Shape, watched: Sequence[Tensor], backward: Callable[[Tensor], Any]
    ) -> None:
        dtype = watched[0].dtype

        @custom_gradient
        def token(*_: Tensor) -> tuple[Tensor, Callable]:
            steps = tf.size(frames.counts)
            empty = tf.raw_ops.TensorListReserve(
                element_shape=_row_shape(shape), num_elements=steps, element_dtype=dtype
            )
            return empty, lambda gradients: backward(_concatenated(gradients, dtype, shape))

        self.variable = token(*watched)

    def through(self, index: Tensor, tensor: Tensor) -> Tensor:
        """`tensor` unchanged. Its gradient is collected as that of step `index`."""

        def backward(of_token: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
            gradient = tf.convert_to_tensor(gradient)
            return tf.raw_ops.TensorListSetItem(input_handle=of_token, index=index, item=gradient), gradient

        self.variable, tensor = custom_gradient(lambda *both: (both, backward))(self.variable, tensor)
        return tensor


class SlicedSource(LoopBuffer):
    """Each step reads a view of the frames, so nothing is copied."""

    def __init__(self, frames: PackedSequences, tensor: Tensor) -> None:
        self.frames, self.tensor = frames, tensor
        self.hook = (
            GradientHook(frames, tensor.shape[1:], [tensor], lambda gradient: gradient)
            if tensor.dtype.is_floating
            else None
        )

    def read(self, index: Tensor) -> Tensor:
        rows = self.frames.of_step(tf.stop_gradient(self.tensor), index)
        return self.hook.through(index, rows) if self.hook else rows


def first_rows(tensor: Tensor, count: Tensor) -> Tensor:
    """`tensor[:count]`, with a gradient that is several times faster than the slice's own."""
    if not tensor.dtype.is_floating:
        return tensor[:count]

    @custom_gradient
    def cut(rows: Tensor) -> tuple[Tensor, Callable]:
        total = axis_size(rows, 0)
        return rows[:count], lambda gradient: padded_rows(tf.convert_to_tensor(gradient), total)

    return cut(tensor)


def padded_rows(tensor: Tensor, total: Tensor) -> Tensor:
    """`tensor` followed by rows of zeros."""
    count, *rest = sizes(tensor)
    return tf.concat([tensor, tf.fill([total - count, *rest], tf.zeros([], tensor.dtype))], 0)


def _row_shape(shape: Shape) -> Tensor:
    return tf.constant([-1, *(-1 if size is None else size for size in shape)])


def _concatenated(steps: Tensor, dtype: Any, shape: Shape) -> Tensor:
    no_sizes = tf.zeros([0], tf.int64)
    joined = tf.raw_ops.TensorListConcatV2(
        input_handle=steps, element_shape=_row_shape(shape), leading_dims=no_sizes, element_dtype=dtype
    ).tensor
    joined.set_shape([None, *shape])
    return joined
