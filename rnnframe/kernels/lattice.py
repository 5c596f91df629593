"""Sums over all alignments of labels to frames, in plain TensorFlow: they run on any device and under XLA."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import sizes

IMPOSSIBLE = -1e30
"""A log-probability of zero that stays finite in sums."""


def log_of(allowed: Tensor) -> Tensor:
    return tf.where(allowed, 0.0, IMPOSSIBLE)


def log_sum(scores: Tensor) -> Tensor:
    """Log-sum-exp over the first axis, for finite scores."""
    peak = tf.reduce_max(scores, 0)
    return peak + tf.math.log(tf.reduce_sum(tf.exp(scores - peak), 0))


def origins(states: Tensor, moves: int) -> Tensor:
    """For moves of 0, 1, ... places, where each state is entered from. As int64, it stays on a GPU during a loop."""
    return tf.cast(tf.maximum(tf.range(states) - tf.range(moves)[:, None], 0), tf.int64)


def walk(
    step: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    state: Tensor,
    inputs: Tensor,
    record: Tensor,
    differentiable: bool = False,
) -> Tensor:
    """Stack what `step(state, input) -> (state, record)` records, which is shaped like `record`.

    For XLA, a `differentiable` loop needs a bound and a gather. On a GPU both cost copies in each step.
    """
    count = sizes(inputs)[0]
    bound = count if differentiable else None

    def body(index: Tensor, state: Tensor, records: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        after, found = step(state, tf.gather(inputs, index) if differentiable else inputs[index])
        after.set_shape(state.shape)
        return index + 1, after, records.write(index, found)

    records = tf.TensorArray(record.dtype, count, element_shape=record.shape)
    records = tf.while_loop(lambda index, *_: index < count, body, (0, state, records), maximum_iterations=bound)[2]
    return tf.reshape(records.stack(), [count, *sizes(record)])


class CtcLattice:
    """The states blank, label 1, blank, label 2, ..., blank. Tensors are [frames, states, batch].

    A sequence spends its padding in its last blank at no cost, so all sequences end in the same frame.
    """

    def __init__(self, labels: Tensor, label_counts: Tensor, frame_counts: Tensor, repeats: bool = True) -> None:
        """Without `repeats` a label lasts one frame, and so needs no blank before an equal one."""
        size = sizes(labels)[1]
        self.states = tf.range(2 * size + 1)
        self.is_label = self.states % 2 == 1
        self.column = tf.where(self.is_label, self.states // 2, size)
        """Each state's place among the labels, followed by the blank."""
        self.frame_counts = frame_counts
        self.at_start = log_of(tf.equal(self.states[:, None], tf.zeros_like(label_counts)))
        self.at_end = log_of(tf.equal(self.states[:, None], 2 * label_counts))
        self.origins = origins(2 * size + 1, 3)
        own = tf.gather(tf.pad(tf.transpose(labels), [[0, 1], [0, 0]]), self.column)
        differs = tf.not_equal(own, tf.gather(own, self.origins[2])) | (not repeats)
        self.skips = differs & (self.is_label & (self.states > 1))[:, None]
        self.stays = ~self.is_label | repeats

    def moves(self, skips: Tensor) -> Tensor:
        """The cost of entering each state from itself, from the one before, and from two before."""
        steady = [tf.broadcast_to(allowed[:, None], sizes(skips)) for allowed in (self.stays, self.states > 0)]
        return log_of(tf.stack([*steady, skips]))

    def is_frame(self, size: Tensor) -> Tensor:
        return tf.range(size)[:, None, None] < self.frame_counts

    def emissions(self, log_probs: Tensor) -> Tensor:
        """Each state's log-probability in each frame. `log_probs` is [batch, frames, the labels and the blank]."""
        by_state = tf.gather(tf.transpose(log_probs, [1, 2, 0]), self.column, axis=1)
        return tf.where(self.is_frame(sizes(log_probs)[1]), tf.maximum(by_state, IMPOSSIBLE), self.at_end)

    def log_likelihood(self, log_probs: Tensor) -> Tensor:
        """Each sequence's log-likelihood. Where the labels do not fit, it is about `IMPOSSIBLE` and has no gradient."""

        @custom_gradient
        def summed(log_probs: Tensor) -> tuple[Tensor, Callable]:
            through = self._paths_through(self.emissions(log_probs))
            total = log_sum(through[0])

            def backward(gradient: Tensor) -> Tensor:
                shares = tf.nn.softmax(tf.transpose(through, [2, 0, 1]))
                counted = tf.transpose(self.is_frame(sizes(through)[0]) & (total > IMPOSSIBLE / 2), [2, 0, 1])
                shares = tf.concat([shares[..., 1::2], tf.reduce_sum(shares[..., ::2], -1, True)], -1)
                return shares * tf.where(counted, gradient[:, None, None], 0.0)

            return total, backward

        return summed(log_probs)

    def _paths_through(self, emissions: Tensor) -> Tensor:
        """The log-probability of all paths through each state. One loop runs the forward and the backward pass."""
        backward_skips = tf.reverse(tf.pad(self.skips, [[0, 2], [0, 0]])[2:], [0])
        moves = self.moves(tf.concat([self.skips, backward_skips], 1))
        first = tf.concat([self.at_start, tf.reverse(self.at_end, [0])], 1)

        def step(scores: Tensor, emission: Tensor) -> tuple[Tensor, Tensor]:
            entered = log_sum(tf.gather(scores, self.origins) + moves)
            return entered + emission, entered

        entered = walk(step, first, tf.concat([emissions, tf.reverse(emissions, [0, 1])], 2), first)
        before, after = tf.split(entered, 2, 2)
        return before + emissions + tf.reverse(after, [0, 1])

    def best_path(self, log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's `column` on the best path as [batch, frames], and that path's log-probability."""
        # One more frame of padding brings every path to the last blank.
        emissions, moves = self.emissions(tf.pad(log_probs, [[0, 0], [0, 1], [0, 0]])), self.moves(self.skips)

        def forward(scores: Tensor, emission: Tensor) -> tuple[Tensor, Tensor]:
            entering = tf.gather(scores, self.origins) + moves
            return tf.reduce_max(entering, 0) + emission, entering

        def backward(state: Tensor, jumps: Tensor) -> tuple[Tensor, Tensor]:
            return tf.maximum(state - tf.gather(jumps, state, batch_dims=1), 0), state

        entering = walk(forward, self.at_start, emissions, moves, differentiable=True)
        jumps = tf.transpose(tf.argmax(entering, 1, tf.int32), [0, 2, 1])
        last = tf.argmax(self.at_end, 0, tf.int32)
        states = tf.reverse(walk(backward, last, tf.reverse(jumps, [0]), last)[1:], [0])
        return tf.gather(self.column, tf.transpose(states)), tf.reduce_max(entering[-1] + self.at_end, [0, 1])
