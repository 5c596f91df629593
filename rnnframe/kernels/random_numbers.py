"""Random numbers that are the same with and without XLA.

Both draw the same Philox bits from a seed, but turn them into floats in different ways. The functions here do that
themselves, as plain TensorFlow does.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any, NamedTuple

from rnnframe.lazy import Tensor, tf

_WORDS_PER_COUNT = 4


class Counter(NamedTuple):
    """Philox's counter, which all draws of one step share. They differ in their keys, which are constants.

    Its four words are the position within a draw, the replica, the loop's step and the global step. Philox needs no
    scrambling of either, so a draw in a loop is one operation.
    """

    of_batch: Tensor
    """The words as int32 [2, 2], without a step."""
    value: Tensor

    @classmethod
    def of(cls, global_step: Tensor, replica: Tensor) -> Counter:
        words = tf.stack([[0, tf.cast(replica, tf.int32)], [0, tf.cast(global_step, tf.int32)]])
        return cls(words, tf.bitcast(words, tf.uint64))

    def at(self, step: Tensor) -> Counter:
        return Counter(self.of_batch, tf.bitcast(self.of_batch + step * tf.constant([[0, 0], [1, 0]]), tf.uint64))

    def uniform(self, shape: Any, name: str, compiled: bool) -> Tensor:
        """Numbers in [0, 1). Each `name` gives others. `compiled` means by XLA."""
        if compiled:
            return _floats(_philox(shape, _key(name), self.value))
        return tf.raw_ops.StatelessRandomUniformV2(
            shape=_sizes(shape), key=_key(name), counter=self.value, alg=tf.random.Algorithm.PHILOX.value
        )

    def uniform_after(self, skipped: Tensor, shape: Any, name: str) -> Tensor:
        """Like `uniform`, but without the first `skipped` numbers, which is an int64."""
        moved = tf.bitcast(self.value, tf.int64) + skipped // _WORDS_PER_COUNT * tf.constant([1, 0], tf.int64)
        count = tf.reduce_prod(shape)
        words = _philox([count + _WORDS_PER_COUNT], _key(name), tf.bitcast(moved, tf.uint64))
        return _floats(tf.reshape(tf.slice(words, [tf.cast(skipped % _WORDS_PER_COUNT, tf.int32)], [count]), shape))


def uniform(shape: Any, seed: Tensor) -> Tensor:
    """The float32 numbers of `tf.random.stateless_uniform` outside XLA."""
    return _floats(tf.random.stateless_uniform(shape, seed, None, None, tf.uint32, alg="philox"))


def normal(shape: Any, seed: Tensor) -> Tensor:
    """The float32 numbers of `tf.random.stateless_normal` outside XLA, up to rounding."""
    shape = tf.cast(shape, tf.int32)
    count = tf.reduce_prod(shape)
    pairs = uniform([(count + 1) // 2, 2], seed)
    return tf.reshape(tf.reshape(box_muller(pairs[:, 0], pairs[:, 1]), [-1])[:count], shape)


def box_muller(first: Tensor, second: Tensor) -> Tensor:
    """Two normal numbers, along a new last axis, for each pair of uniform ones."""
    radius, angle = tf.sqrt(-2 * tf.math.log(tf.maximum(first, 1e-7))), 2 * math.pi * second
    return tf.stack([radius * tf.sin(angle), radius * tf.cos(angle)], -1)


def _key(name: str) -> Tensor:
    return tf.constant([int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")], tf.uint64)


def _sizes(shape: Any) -> Tensor:
    return tf.convert_to_tensor(shape, dtype_hint=tf.int32)


def _philox(shape: Any, key: Tensor, counter: Tensor) -> Tensor:
    algorithm = tf.random.Algorithm.PHILOX.value
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=_sizes(shape), key=key, counter=counter, alg=algorithm, dtype=tf.uint32
    )


def _floats(words: Tensor) -> Tensor:
    return tf.cast(tf.bitwise.bitwise_and(words, 2**23 - 1), tf.float32) * 2.0**-23


def normal_from(uniform: Tensor, most: float = 5.0) -> Tensor:
    """Standard normal numbers within `most` deviations, from uniform ones in [0, 1)."""
    return math.sqrt(2) * tf.math.erfinv((2 * uniform - 1) * math.erf(most / math.sqrt(2)))
