"""The candidates of a `choice` that picks a label from each of several sources at once."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.lazy import Tensor, tf


def best_combinations(log_probs: Sequence[Tensor], counts: Sequence[int | Tensor]) -> tuple[Tensor, list[Tensor]]:
    """All combinations of each source's best `counts` labels: their summed log-probabilities, and each one's labels.

    The sources are [hypotheses, labels], and the results [hypotheses, combinations].
    """
    total, labels, size = tf.zeros_like(log_probs[0][:, :1]), list[Tensor](), 1
    for scores, most in zip(log_probs, counts, strict=True):
        count = tf.minimum(most, scores.shape[1]) if tf.is_tensor(most) else min(most, scores.shape[1])
        best, label = tf.math.top_k(scores, count)
        total = tf.repeat(total, count, 1) + tf.tile(best, [1, size])
        labels = [*(tf.repeat(earlier, count, 1) for earlier in labels), tf.tile(label, [1, size])]
        size *= count
    return total, labels
