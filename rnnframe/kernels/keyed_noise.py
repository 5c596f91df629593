"""Random numbers that are a hash of a key and of their own position.

No number depends on the shape of its tensor or on the order of the rows. So a sequence draws the same in any batch,
in either kind of loop, and under XLA. This costs more than Philox does, so dropout does not use it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rnnframe.kernels.scan import StepRows
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.masking import masked
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import Hypotheses, Rows

# These are the constants of SplitMix64, as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def mixed(key: Tensor, number: Tensor) -> Tensor:
    """A new int64 key for each pair of a key and an integer. The two broadcast."""
    key += (tf.cast(number, tf.int64) + 1) * _INCREMENT
    for shift, factor in _ROUNDS:
        key = tf.bitwise.bitwise_xor(key, _upper_bits(key, 64 - shift)) * factor
    return key


def uniform_at(keys: Tensor, shape: Sequence[Tensor]) -> Tensor:
    """Numbers in [0, 1), in the shape of `keys` followed by `shape`."""
    return tf.cast(_upper_bits(_by_position(keys, shape), 24), tf.float32) * 2.0**-24


def fingerprints(inputs: Iterable[Data], count: Tensor) -> Tensor:
    """For each of `count` sequences, a key that depends on its values alone."""
    keys = tf.zeros([count], tf.int64)
    for value in inputs:
        entries = mixed(_by_position(keys, sizes(value.placeholder)[1:]), _as_integers(value.placeholder))
        valid = masked(value.replace(placeholder=entries)).placeholder
        keys = mixed(keys, tf.reduce_sum(valid, list(range(1, len(value.dims)))))
    return keys


def row_keys(rows: Rows, of_sequences: Data | None, step: Tensor) -> Tensor:
    """A key for each row, from its sequence's key and its place within that sequence.

    Without `of_sequences`, a sequence's key is its number. `step` is used where the rows do not know their own.
    """
    if rows.parent is None:
        if of_sequences and of_sequences.rows is rows:
            return of_sequences.placeholder
        return mixed(tf.cast(tf.range(rows.count), tf.int64), step)
    parent = rows.sequences if isinstance(rows, Hypotheses) else rows.parent
    index, place = rows.index_in(parent), tf.range(rows.count)
    keys = tf.gather(row_keys(parent, of_sequences, step), index)
    if isinstance(rows, PackedSequences | StepRows):
        return mixed(keys, rows.step)
    if isinstance(rows, Hypotheses):
        return mixed(mixed(keys, step), place % rows.width)
    order = tf.argsort(index, stable=True)
    first = tf.math.unsorted_segment_min(place, tf.gather(index, order), parent.count)
    rank = tf.argsort(order) - tf.gather(first, index)
    # A sequence's first row keeps the key, so that it does not matter whether a search drops finished sequences.
    return tf.where(rank == 0, keys, mixed(keys, rank))


def _by_position(keys: Tensor, shape: Sequence[Tensor]) -> Tensor:
    for size in shape:
        keys = mixed(keys[..., None], tf.range(size))
    return keys


def _upper_bits(key: Tensor, count: int) -> Tensor:
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(key, 64 - count), 2**count - 1)


def _as_integers(tensor: Tensor) -> Tensor:
    if tensor.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(tensor, 2**62)
    if tensor.dtype.is_floating or tensor.dtype.is_complex:
        return tf.bitcast(tf.cast(tf.math.real(tensor), tf.float32), tf.int32)
    return tensor
