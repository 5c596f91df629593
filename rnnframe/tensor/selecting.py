"""Keeping the entries of an axis at which a mask is true."""

from __future__ import annotations

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes, take
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import fit


def kept_entries(data: Data, dim: Dim, flags: Tensor, into: Dim, fixed_shapes: bool) -> Data:
    """Each sequence's entries along `dim` whose `flags` [B, dim] are true, as the dim `into`.

    The flags must be false in the padding. With `fixed_shapes` the padded size stays as it is.
    """
    source = data.with_first(dim)
    counted = fit(tf.cast(flags, tf.int32), 1, source.size(dim))
    lengths, order = tf.reduce_sum(counted, 1), tf.argsort(-counted, stable=True)
    order = order if fixed_shapes else order[:, : tf.maximum(tf.reduce_max(lengths), 1)]
    kept = source.with_replaced({dim: into})
    return kept.replace(placeholder=entries_at(source.placeholder, order), lengths={**kept.lengths, into: lengths})


def entries_at(sequences: Tensor, positions: Tensor) -> Tensor:
    """[B, T, ...] at [B, N] -> [B, N, ...]"""
    batch, size, *rest = sizes(sequences)
    return take(tf.reshape(sequences, [batch * size, *rest]), tf.range(batch)[:, None] * size + positions)
