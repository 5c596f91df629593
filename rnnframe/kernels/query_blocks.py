"""Attention for one block of queries after the other, so that the energies of all pairs never exist at once."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size, sizes


def in_blocks_of_queries(attended: Callable[[Tensor, Tensor], Tensor], query: Tensor, most: int) -> Tensor:
    """`attended` takes queries [B, heads, n, size] and their places [1, n, 1], and gives [B, n, features]."""
    batch, heads, length, width = sizes(query)
    count = tf.maximum(-(-length // most), 1)
    size = -(-length // count)  # Blocks of equal size need less padding than full ones.
    padded = tf.pad(query, [[0, 0], [0, 0], [0, count * size - length], [0, 0]])
    blocks = tf.transpose(tf.reshape(padded, [batch, heads, count, size, width]), [2, 0, 1, 3, 4])
    places = tf.reshape(tf.range(count * size), [count, 1, size, 1])
    results = tf.map_fn(
        lambda x: attended(*x), (blocks, places), fn_output_signature=query.dtype, parallel_iterations=1
    )
    return tf.reshape(tf.transpose(results, [1, 0, 2, 3]), [batch, count * size, axis_size(results, 3)])[:, :length]
