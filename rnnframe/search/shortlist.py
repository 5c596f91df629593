"""Finding the few blocks of a large vocabulary in which a sequence's best continuations must lie.

A maximum costs a tenth of a `top_k`, and the best k candidates are all in the k blocks with the best maxima.
"""

from __future__ import annotations

import math

from rnnframe.lazy import Tensor, tf
from rnnframe.search.beam import DEAD
from rnnframe.tensor.rows import Hypotheses, take

SMALLEST_BLOCK = 8
MODERATE_LOGIT = 60.0
"""If the best logit of a row is within this, the sum of its exponentials fits a float32 with all its digits."""


def block_size(classes: int, beam_size: int) -> int | None:
    """One that leaves a block for each place in the beam and, if possible, needs no padding. None if none pays."""
    largest = min(2 * math.isqrt(classes), classes // beam_size)
    if largest < SMALLEST_BLOCK:
        return None
    return next((size for size in range(largest, largest // 3, -1) if classes % size == 0), largest)


def log_sum_exp(logits: Tensor, peaks: Tensor, in_xla: bool = False) -> Tensor:
    """The softmax's log-denominator. Subtracting each row's maximum doubles the time, so it is done only if needed."""
    top = tf.stop_gradient(tf.reduce_max(peaks, 1, keepdims=True))

    def unshifted(values: Tensor) -> Tensor:
        return tf.math.log(tf.reduce_sum(tf.exp(values), 1, keepdims=True))

    if in_xla:  # It fuses the subtraction.
        return top + unshifted(logits - top)
    is_moderate = tf.reduce_all(tf.abs(top) < MODERATE_LOGIT)
    return tf.cond(is_moderate, lambda: unshifted(logits), lambda: top + unshifted(logits - top))


class Blocks:
    """The scores [hypotheses, classes], in blocks of neighbouring labels."""

    def __init__(self, scores: Tensor, size: int) -> None:
        self.size, self.classes = size, scores.shape[1]
        self.count = math.ceil(self.classes / size)
        if missing := self.count * size - self.classes:
            scores = tf.pad(scores, [[0, 0], [0, missing]], constant_values=DEAD)
        self.entries = tf.reshape(scores, [-1, size])
        self.peaks = tf.reshape(tf.reduce_max(tf.stop_gradient(self.entries), 1), [-1, self.count])
        self.first_labels = tf.range(self.count)[None] * size
        self._origins: Tensor = None

    def lift(self, origins: Tensor) -> None:
        """Let each hypothesis read the row of the scores that `origins` names. The scores are not copied."""
        self.peaks, self._origins = take(self.peaks, origins), origins

    def best(self, ranking: Tensor, rows: Hypotheses, number: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each sequence the `number` blocks that `ranking` puts first: their hypotheses, labels and scores."""
        sequences, each = rows.sequences.count, rows.width * self.count
        chosen = tf.math.top_k(tf.reshape(ranking, [sequences, each]), number).indices
        # In their first order, so that ties still go to the earlier candidate.
        index = tf.reshape(tf.sort(chosen) + tf.range(sequences)[:, None] * each, [-1])
        labels = index[:, None] % self.count * self.size + tf.range(self.size)
        parents = index // self.count
        if self._origins is not None:
            index += (tf.gather(self._origins, parents) - parents) * self.count
        return parents, labels, take(self.entries, index)
