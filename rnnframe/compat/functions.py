"""The helper functions that configs import from RETURNN's `TFUtil`. Each keeps the parameter names that they pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rnnframe.core.activations import safe_log as _safe_log
from rnnframe.core.tf_proxy import stateless
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size, sizes


def where_bc(condition: Tensor, x: Any, y: Any, name: str | None = None) -> Tensor:
    dtype = next((value.dtype for value in (x, y) if tf.is_tensor(value)), None)
    return tf.where(condition, tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype))


def safe_log(x: Tensor, eps: float = 1e-20, use_fake_grad: bool = True) -> Tensor:
    return _safe_log(x, eps)


def safe_exp(x: Tensor, small_eps: float = 1e-20, big_eps: float = 1e20) -> Tensor:
    return tf.exp(tf.clip_by_value(x, tf.math.log(small_eps), tf.math.log(big_eps)))


def log_sigmoid(x: Tensor) -> Tensor:
    return tf.math.log_sigmoid(x)


def get_shape(x: Tensor) -> list[Tensor]:
    return sizes(tf.convert_to_tensor(x))


def get_shape_dim(x: Tensor, axis: int, name: str | None = None) -> Tensor:
    return axis_size(x, axis)


def check_input_dim(x: Tensor, axis: int, dim: Tensor) -> Tensor:
    with tf.control_dependencies([tf.debugging.assert_equal(tf.shape(x)[axis], dim, f"the size of axis {axis}")]):
        return tf.identity(x)


def to_int32_64(x: Tensor) -> Tensor:
    return x if x.dtype in (tf.int32, tf.int64) else tf.cast(x, tf.int32)


def dot(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """The product over the last axis of `a` and the first of `b`."""
    return tf.tensordot(a, b, [[-1], [-1 if transpose_b else 0]])


def dropout(
    x: Tensor, keep_prob: Any, noise_shape: Any = None, seed: Any = None, apply_correction_factor: bool = True
) -> Tensor:
    dropped = stateless("nn.dropout", x, 1 - keep_prob, noise_shape)
    return dropped if apply_correction_factor else dropped * keep_prob


def tile_transposed(x: Tensor, axis: int, multiples: Tensor) -> Tensor:
    return tf.repeat(x, multiples, axis)


def expand_dims_unbroadcast(x: Tensor, axis: int, dim: Tensor, name: str | None = None) -> Tensor:
    return tf.repeat(tf.expand_dims(x, axis), dim, axis)


def nd_indices(indices: Tensor, batch_axis: int = 0) -> Tensor:
    """Each index with its sequence's number before it, for `tf.gather_nd`."""
    shape = [-1 if axis == batch_axis else 1 for axis in range(len(indices.shape))]
    rows = tf.reshape(tf.range(tf.shape(indices)[batch_axis], dtype=indices.dtype), shape)
    return tf.stack([rows + tf.zeros_like(indices), indices], -1)


def matrix_triangular(shape: Sequence[Tensor], dtype: Any = "float32", lower: bool = False, upper: bool = False) -> Any:
    return tf.cast(tf.linalg.band_part(tf.ones(shape), -1 if lower else 0, -1 if upper else 0), dtype)


def flatten_with_seq_len_mask(
    x: Tensor, seq_lens: Tensor, batch_dim_axis: int = 0, time_dim_axis: int = 1, time_major: bool | None = None
) -> Tensor:
    """The valid frames, sequence after sequence."""
    front = [1, 0] if time_major else [batch_dim_axis, time_dim_axis]
    x = tf.transpose(x, [*front, *(axis for axis in range(len(x.shape)) if axis not in front)])
    return tf.boolean_mask(x, tf.sequence_mask(seq_lens, tf.shape(x)[1]))


def filter_ended_scores(x: Tensor, end_flags: Tensor, batch_dim: Any = None, dim: Any = None) -> Tensor:
    """Log-scores [hypotheses, labels] in which an ended hypothesis can go on only with label 0, at no cost."""
    return tf.where(end_flags[:, None], tf.one_hot(0, tf.shape(x)[-1], 0.0, -1e30), x)


def get_shared_vocab(vocab_strings: Sequence[str | bytes]) -> Tensor:
    return tf.constant(vocab_strings)


def compute_sampled_logits(
    weights: Tensor,
    biases: Tensor,
    labels: Tensor,
    inputs: Tensor,
    sampled_values: tuple[Tensor, Tensor, Tensor],
    num_true: int = 1,
    subtract_log_q: bool = True,
    remove_accidental_hits: bool = False,
    **implied: Any,
) -> tuple[Tensor, Tensor]:
    """Logits [frames, true + sampled classes], and the targets for them. The sizes follow from the tensors."""
    sampled, true_counts, sampled_counts = map(tf.stop_gradient, sampled_values)
    true = tf.reduce_sum(inputs[:, None] * tf.gather(weights, labels), -1) + tf.gather(biases, labels)
    others = tf.matmul(inputs, tf.gather(weights, sampled), transpose_b=True) + tf.gather(biases, sampled)
    if subtract_log_q:
        true, others = true - tf.math.log(true_counts), others - tf.math.log(sampled_counts)
    if remove_accidental_hits:
        others = tf.where(tf.reduce_any(tf.equal(labels[..., None], sampled), 1), others.dtype.min, others)
    return tf.concat([true, others], 1), tf.concat([tf.ones_like(true) / num_true, tf.zeros_like(others)], 1)
