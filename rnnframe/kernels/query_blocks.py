"""Attention for one block of queries after the other, so that the energies of all pairs never exist at once."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size, sizes

MOST_ENERGIES = 1 << 24
"""A batch with more than these is attended to in blocks, each with a quarter as many."""
FEWEST_QUERIES = 32


def in_blocks_if_long(attended: Callable[[Tensor, Tensor], Tensor], query: Tensor) -> Tensor:
    batch, heads, length, _ = sizes(query)
    of_one_query = tf.maximum(batch * heads * length, 1)
    most = tf.maximum(MOST_ENERGIES // 4 // of_one_query, FEWEST_QUERIES)
    return tf.cond(
        length > MOST_ENERGIES // of_one_query,
        lambda: in_blocks_of_queries(attended, query, most),
        lambda: attended(query, tf.range(length)[None, :, None]),
    )


def in_blocks_of_queries(attended: Callable[[Tensor, Tensor], Tensor], query: Tensor, most: int) -> Tensor:
    """`attended` takes queries [B, heads, n, size] and their places [1, n, 1], and gives [B, n, features]."""
    batch, heads, length, width = sizes(query)
    count = tf.maximum(-(-length // most), 1)
    size = -(-length // count)  # Blocks of equal size need less padding than full ones.
    padded = tf.pad(query, [[0, 0], [0, 0], [0, count * size - length], [0, 0]])
    blocks = tf.transpose(tf.reshape(padded, [batch, heads, count, size, width]), [2, 0, 1, 3, 4])
    places = tf.reshape(tf.range(count * size), [count, 1, size, 1])
    _, written = tf.while_loop(
        lambda index, _: index < count,
        lambda index, written: (index + 1, written.write(index, attended(blocks[index], places[index]))),
        (0, tf.TensorArray(query.dtype, count)),
        parallel_iterations=1,
    )
    results = written.stack()
    return tf.reshape(tf.transpose(results, [1, 0, 2, 3]), [batch, count * size, axis_size(results, 3)])[:, :length]
