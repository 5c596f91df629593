"""A plain LSTM over whole sequences as one operation, with one more for its gradient."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.kernels.loop_buffers import padded_rows
from rnnframe.kernels.matrix import Matrix
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import Data, axis_size, take
from rnnframe.tensor.packed_sequences import PackedSequences


def fused_lstm(
    frames: PackedSequences, source: Data, c: Tensor, h: Tensor, projection: Matrix, recurrence: Matrix
) -> tuple[Tensor, Tensor]:
    """c and h in all frames, from the first ones. The gates of the matrices are input, candidate, forget, output.

    The kernel takes padded sequences. In either direction the padding comes last, so it changes nothing.
    """
    width = recurrence.shape[0]
    inputs, weights, bias = _inputs(source, projection)
    # A GPU cannot launch the kernel for an empty batch, which a replica may get.
    steps, batch = tf.size(frames.counts), tf.maximum(axis_size(frames.lengths, 0), 1)
    place = frames.step * batch + frames.index
    grid = tf.reshape(tf.math.unsorted_segment_sum(inputs, place, steps * batch), [steps, batch, weights.shape[0]])
    weights = _forget_gate_second(tf.concat([weights, _by_input(recurrence)], 0))
    first = padded_rows(c, batch), padded_rows(h, batch)
    kernel = custom_gradient(lambda *tensors: _block_lstm(tf.size(frames.counts, tf.int64), *tensors))
    states = kernel(grid, *first, weights, _forget_gate_second(bias))
    c, h = (take(tf.reshape(x, [-1, width]), place) for x in states)
    return c, h


def _block_lstm(
    steps: Tensor, x: Tensor, c: Tensor, h: Tensor, weights: Tensor, bias: Tensor
) -> tuple[list[Tensor], Callable]:
    """The gradient that TensorFlow registers for `BlockLSTMV2` is wrong: it is that of another order of the gates."""
    no_peepholes = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros([weights.shape[1] // 4]))
    given = {"seq_len_max": steps, "x": x, "cs_prev": c, "h_prev": h, "w": weights, "b": bias, **no_peepholes}
    result = tf.raw_ops.BlockLSTMV2(**given)

    def backward(of_c: Tensor, of_h: Tensor) -> list[Tensor]:
        of = tf.raw_ops.BlockLSTMGradV2(**given, **result._asdict(), cs_grad=of_c, h_grad=of_h, use_peephole=False)
        return [of.x_grad, of.cs_prev_grad, of.h_prev_grad, of.w_grad, of.b_grad]

    return [result.cs, result.h], backward


def _inputs(source: Data, projection: Matrix) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel multiplies each frame itself. Labels, and features wider than the gates, are projected before it."""
    features, gates = projection.shape
    if source.sparse or features > gates or projection.bias is None:
        return projection.apply(source), tf.eye(gates), tf.zeros([gates])
    return tf.cast(source.placeholder, tf.float32), _by_input(projection), projection.bias


def _by_input(matrix: Matrix) -> Tensor:
    return tf.transpose(matrix.weights) if matrix.transposed else matrix.weights


def _forget_gate_second(gates: Tensor) -> Tensor:
    i, j, f, o = tf.split(gates, 4, -1)
    return tf.concat([i, f, j, o], -1)
