"""A plain LSTM over whole sequences, with its backward loop written out.

Each step of that loop is one fused operation and one product. A GPU takes `fused_lstm` instead.
"""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.kernels.loop_buffers import StackBuffer, padded_rows
from rnnframe.kernels.matrix import Matrix
from rnnframe.kernels.policy import DevicePolicy
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.packed_sequences import PackedSequences

_SAVED = ("c_before", "i", "j", "f", "o", "c")
"""The activations that are saved for the backward loop. That loop computes h again, which saves memory."""


def lstm_sequence(frames: PackedSequences, projected: Tensor, c: Tensor, h: Tensor, matrix: Matrix) -> Tensor:
    """The output in all frames. `c` and `h` are the first state, and the gates are input, candidate, forget, output."""
    width, policy = matrix.shape[0], matrix.policy

    @custom_gradient
    def run(projected: Tensor, c: Tensor, h: Tensor, weights: Tensor) -> tuple[Tensor, Callable]:
        factor = tf.cast(weights, matrix.factor.dtype)
        stacks = {name: StackBuffer(tf.float32, [width]) for name in (*_SAVED, "h")}
        first = [tf.gather(tf.stop_gradient(x), frames.order) for x in (c, h)]
        _forward(frames, tf.stop_gradient(projected), first, tf.stop_gradient(factor), stacks, policy)

        def backward(of_outputs: Tensor) -> list[Tensor]:
            outputs, of_gates, *of_first = _backward(frames, tf.convert_to_tensor(of_outputs), factor, stacks, policy)
            inputs = frames.previous(outputs, h)
            of_weights = policy.product(inputs, tf.cast(of_gates, factor.dtype), transpose_a=True)
            unsorted = tf.math.invert_permutation(frames.order)
            return [of_gates, *(tf.gather(padded_rows(x, tf.size(unsorted)), unsorted) for x in of_first), of_weights]

        return stacks["h"].joined(), backward

    return run(projected, c, h, matrix.weights)


def _forward(
    frames: PackedSequences,
    projected: Tensor,
    first: list[Tensor],
    weights: Tensor,
    stacks: dict[str, StackBuffer],
    policy: DevicePolicy,
) -> None:
    def step(index: Tensor, c_before: Tensor, h_before: Tensor, lists: list[Tensor]) -> tuple:
        count = frames.counts[index]
        c_before, h_before = c_before[:count], h_before[:count]
        i, j, f, o = tf.split(policy.product(h_before, weights) + frames.of_step(projected, index), 4, 1)
        i, j, f, o = tf.sigmoid(i), tf.tanh(j), tf.sigmoid(f), tf.sigmoid(o)
        c = f * c_before + i * j
        h = o * tf.tanh(c)
        kept = (c_before, i, j, f, o, c, h)
        return (
            index + 1,
            c,
            h,
            [tf.raw_ops.TensorListPushBack(input_handle=x, tensor=y) for x, y in zip(lists, kept, strict=True)],
        )

    rows, scalar = tf.TensorShape([None, weights.shape[0]]), tf.TensorShape([])
    *_, lists = tf.while_loop(
        lambda index, *_: index < tf.size(frames.counts),
        step,
        (tf.constant(0), *first, [stack.variable for stack in stacks.values()]),
        (scalar, rows, rows, [scalar] * len(stacks)),
    )
    for stack, variable in zip(stacks.values(), lists, strict=True):
        stack.variable = variable


def _backward(
    frames: PackedSequences, of_outputs: Tensor, weights: Tensor, stacks: dict[str, StackBuffer], policy: DevicePolicy
) -> list[Tensor]:
    """Gives h in all frames, the gates' gradient in all frames, and the gradients of the first c and the first h.

    The last two have rows only for the sequences that are not empty, longest first.
    """
    width, flipped = weights.shape[0], tf.transpose(weights)
    unused, unused_gates = tf.zeros([width]), tf.zeros([4 * width])
    unused_weights = tf.cast(weights, tf.float32)

    def step(index: Tensor, of_c: Tensor, of_h: Tensor, all_h: Tensor, of_all_gates: Tensor) -> tuple:
        count, kept = frames.counts[index], {name: stacks[name].read(index) for name in _SAVED}
        squashed = tf.tanh(kept["c"])
        h = kept["o"] * squashed
        # The operation reads only the shape of h_prev, so this step's h can stand in for it.
        of_c, of_gates, *_ = tf.raw_ops.LSTMBlockCellGrad(
            x=tf.zeros([count, 0]), cs_prev=kept["c_before"], h_prev=h,
            w=unused_weights, wci=unused, wcf=unused, wco=unused, b=unused_gates, use_peephole=False,
            i=kept["i"], cs=kept["c"], f=kept["f"], o=kept["o"], ci=kept["j"], co=squashed,
            cs_grad=padded_rows(of_c, count), h_grad=padded_rows(of_h, count) + frames.of_step(of_outputs, index),
        )  # fmt: skip
        of_h = policy.product(of_gates, flipped)
        return index - 1, of_c, of_h, all_h.write(index, h), of_all_gates.write(index, of_gates)

    rows, none = tf.TensorShape([None, width]), tf.zeros([0, width])
    _, of_c, of_h, h, of_gates = tf.while_loop(
        lambda index, *_: index >= 0,
        step,
        (
            tf.size(frames.counts) - 1,
            none,
            none,
            frames.empty(tf.float32, [width]),
            frames.empty(tf.float32, [4 * width]),
        ),
        (tf.TensorShape([]), rows, rows, tf.TensorShape(None), tf.TensorShape(None)),
    )
    return [frames.join(h), frames.join(of_gates), of_c, of_h]
