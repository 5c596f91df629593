"""A few entries of a wide softmax, in few passes over it. The output layer is often a model's largest tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import axis_size, sizes


def entries_at(scores: Tensor, index: Tensor) -> Tensor:
    """[..., classes] and [..., k] -> [..., k]. Along the leading axes `index` may have size 1."""
    return tf.gather(tf.reshape(scores, [-1]), _flat(scores, index))


def log_softmax_at(logits: Tensor, index: Tensor, with_sum: bool = False) -> list[Tensor]:
    """`entries_at` of the log-softmax and, if asked for, each frame's sum of all log-probabilities."""
    classes, shape = logits.shape[-1], sizes(logits)[:-1]
    places = tf.reshape(_flat(logits, index), [-1, axis_size(index, -1)])

    @custom_gradient
    def picked(rows: Tensor) -> tuple[list[Tensor], Callable]:
        probabilities = tf.nn.softmax(rows)
        # The log of the normaliser is the best logit minus the log of its probability. That probability is at least
        # 1 / classes, so its log is precise, and no second pass of exponentials is needed.
        peak, peak_log_prob = tf.reduce_max(rows, 1, True), tf.math.log(tf.reduce_max(probabilities, 1, True))
        results = [tf.gather(tf.reshape(rows, [-1]), places) - peak + peak_log_prob]
        if with_sum:
            results.append(tf.reduce_sum(rows, 1, True) - classes * (peak - peak_log_prob))

        def backward(of_entries: Tensor, of_sum: Tensor = None) -> Tensor:
            total = tf.reduce_sum(of_entries, 1, True)
            dense = probabilities * -total if of_sum is None else probabilities * -(total + classes * of_sum) + of_sum
            flat = tf.tensor_scatter_nd_add(tf.reshape(dense, [-1]), places[..., None], of_entries)
            return tf.reshape(flat, sizes(rows))

        return results, backward

    entries, *sums = picked(tf.reshape(logits, [-1, classes]))
    return [tf.reshape(entries, [*shape, axis_size(index, -1)]), *(tf.reshape(total, shape) for total in sums)]


def _flat(scores: Tensor, index: Tensor) -> Tensor:
    *frames, classes = sizes(scores)
    return tf.reshape(tf.range(math.prod(frames)) * classes, [*frames, 1]) + tf.cast(index, tf.int32)
