"""The sum over all alignments of a transducer, with its gradient written out."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.kernels.lattice import IMPOSSIBLE, log_of, log_sum, origins, walk
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import sizes
from rnnframe.tensor.rows import take


def log_likelihood(log_probs: Tensor, frame_counts: Tensor, label_counts: Tensor) -> Tensor:
    """Each sequence's log-likelihood. `log_probs` is [batch, frames, prefixes, 2], for the blank and the next label.

    Step n of the lattice holds the nodes with frame + prefix = n, which do not depend on each other. A sequence that
    has ended stays at its last prefix at no cost.
    """
    batch, frames, prefixes, _ = sizes(log_probs)
    prefix = tf.range(prefixes)[:, None]
    frame = tf.range(frames + prefixes - 1)[:, None, None] - prefix
    nodes = tf.reshape(tf.transpose(log_probs, [1, 2, 3, 0]), [frames * prefixes, 2, batch])
    skewed = take(nodes, tf.clip_by_value(frame * prefixes + prefix, 0, frames * prefixes - 1)[..., 0])
    blanks, labels = tf.unstack(tf.maximum(skewed, IMPOSSIBLE), 2, 2)
    at_start, at_end = (log_of(tf.equal(prefix, place)) for place in (tf.zeros_like(label_counts), label_counts))
    is_frame = (frame >= 0) & (frame < frame_counts)
    blanks = tf.where(is_frame, blanks, at_end)
    labels = tf.where(is_frame & (prefix < label_counts), labels, IMPOSSIBLE)
    return _summed(blanks, labels, at_start, at_end)


def _summed(blanks: Tensor, labels: Tensor, at_start: Tensor, at_end: Tensor) -> Tensor:
    """The sum over all paths through [steps, prefixes, batch]. One loop runs the forward and the backward pass."""
    before_moves = origins(sizes(blanks)[1], 2)

    def step(scores: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        return log_sum(tf.gather(scores, before_moves) + moves), scores

    @custom_gradient
    def summed(blanks: Tensor, labels: Tensor) -> tuple[Tensor, Callable]:
        # No label leaves the last prefix, so the entry that `tf.roll` wraps around is `IMPOSSIBLE` and does no harm.
        forward, backward = tf.stack([blanks, tf.roll(labels, 1, 1)], 1), tf.stack([blanks, labels], 1)
        first = tf.concat([at_start, tf.reverse(at_end, [0])], 1)
        before, after = tf.split(walk(step, first, tf.concat([forward, tf.reverse(backward, [0, 2])], 3), first), 2, 2)
        after = tf.reverse(after, [0, 1])
        through = tf.concat([before + blanks + after, before + labels + tf.roll(after, -1, 1)], 1)
        total = log_sum(through[0])

        def shares(gradient: Tensor) -> list[Tensor]:
            weights = tf.nn.softmax(through, 1) * tf.where(total > IMPOSSIBLE / 2, gradient, 0.0)
            return tf.split(weights, 2, 1)

        return total, shares

    return summed(blanks, labels)
