"""Attention for one block of queries after the other, so that the energies of all pairs never exist at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import axis_size, sizes

MOST_ENERGIES = 1 << 24
"""A batch with more than these is attended to in blocks, each with a quarter as many."""
FEWEST_QUERIES = 32

Attended = Callable[[Tensor, Tensor, Tensor, Sequence[Tensor]], Tensor]
"""Takes a block's number, its queries [B, heads, n, size], their places [1, n, 1], and the tensors that all blocks
share, such as the keys. Gives [B, n, features], and the same again if it is called twice."""


def is_long(query: Tensor) -> Tensor:
    return axis_size(query, 2) > MOST_ENERGIES // _energies_of_one_frame(query)


def _energies_of_one_frame(query: Tensor) -> Tensor:
    batch, heads, length, _ = sizes(query)
    return tf.maximum(batch * heads * length, 1)


def in_blocks_of_queries(attended: Attended, query: Tensor, shared: Sequence[Tensor], most: int | None) -> Tensor:
    """A block has at `most` so many queries. The gradient computes each block again, so nothing large is saved."""
    batch, heads, length, width = sizes(query)
    limit = most or tf.maximum(MOST_ENERGIES // 4 // _energies_of_one_frame(query), FEWEST_QUERIES)
    count = tf.maximum(-(-length // limit), 1)
    size = -(-length // count)  # Blocks of equal size need less padding than full ones.
    padded = tf.pad(query, [[0, 0], [0, 0], [0, count * size - length], [0, 0]])
    blocks = tf.transpose(tf.reshape(padded, [batch, heads, count, size, width]), [2, 0, 1, 3, 4])

    def of_block(index: Tensor, block: Tensor, shared: Sequence[Tensor]) -> Tensor:
        return attended(
            index, block, (index * axis_size(block, 2) + tf.range(axis_size(block, 2)))[None, :, None], shared
        )

    @custom_gradient
    def of_all(blocks: Tensor, *shared: Tensor) -> tuple[Tensor, Callable]:
        def backward(of_results: Tensor) -> list[Tensor]:
            def step(index: Tensor, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
                inputs = [tf.identity(x) for x in (blocks[index], *shared)]
                with tf.GradientTape(watch_accessed_variables=False) as tape:
                    tape.watch(inputs)
                    result = of_block(index, inputs[0], inputs[1:])
                of_query, *of_shared = tape.gradient(result, inputs, of_results[index], "zero")
                return of_query, [total + tf.convert_to_tensor(x) for total, x in zip(sums, of_shared, strict=True)]

            of_blocks, sums = _stacked(step, blocks, [tf.zeros_like(x) for x in shared])
            return [of_blocks, *sums]

        return _stacked(lambda index, _: (of_block(index, blocks[index], shared), []), blocks, [])[0], backward

    results = of_all(blocks, *shared)
    return tf.reshape(tf.transpose(results, [1, 0, 2, 3]), [batch, count * size, axis_size(results, 3)])[:, :length]


def _stacked(step: Callable, blocks: Tensor, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The results of `step(index, sums)` for each block in turn, and the last sums."""
    count = axis_size(blocks, 0)

    def body(index: Tensor, results: Tensor, sums: list[Tensor]) -> tuple:
        result, after = step(index, sums)
        return (
            index + 1,
            results.write(index, result),
            [tf.ensure_shape(x, y.shape) for x, y in zip(after, sums, strict=True)],
        )

    start = 0, tf.TensorArray(blocks.dtype, count), sums
    _, results, sums = tf.while_loop(lambda index, *_: index < count, body, start, parallel_iterations=1)
    return results.stack(), sums
