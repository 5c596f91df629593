"""What transducer configs import from RETURNN and from its binding of warp-transducer."""

from __future__ import annotations

from rnnframe.kernels.softmax import entries_at
from rnnframe.kernels.transducer_lattice import log_likelihood
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size
from rnnframe.tensor.masking import fit


def rnnt_loss(
    acts: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, blank_label: int = 0
) -> Tensor:
    """Each sequence's full-sum loss, from log-probabilities [batch, frames, labels + 1, classes]."""
    following = fit(tf.cast(labels, tf.int32), 1, axis_size(acts, 2))
    classes = tf.stack([tf.zeros_like(following) + blank_label, following], -1)[:, None]
    return -log_likelihood(entries_at(acts, classes), input_lengths, label_lengths)


def get_rnnt_linear_aligned_output(
    input_lens: Tensor,
    targets: Tensor,
    target_lens: Tensor,
    blank_label_idx: int,
    pad_value: int = 0,
    targets_consume_time: bool = False,
) -> tuple[Tensor, Tensor]:
    """An alignment that spreads the labels evenly among blanks, and its lengths. Labels that do not fit are cut."""
    lengths = input_lens if targets_consume_time else input_lens + target_lens
    counts, number = tf.minimum(target_lens, lengths)[:, None], tf.range(tf.shape(targets)[1])
    places = tf.cast(tf.round((number + 1) * (lengths[:, None] + 1) / (counts + 1)), tf.int32) - 1
    frame = tf.range(tf.reduce_max(lengths))
    emits = tf.equal(tf.where(number < counts, places, -1)[:, None], frame[:, None])
    labels = tf.reduce_sum(tf.cast(emits, targets.dtype) * targets[:, None], 2)
    alignment = tf.where(tf.reduce_any(emits, 2), labels, blank_label_idx)
    return tf.where(frame < lengths[:, None], alignment, pad_value), lengths
