"""Random numbers that are the same with and without XLA.

Both draw the same Philox bits from a seed, but turn them into floats in different ways. The functions here do that
themselves, as plain TensorFlow does.
"""

from __future__ import annotations

import math
from typing import Any

from rnnframe.lazy import Tensor, tf

_SCRAMBLING_KEY = 0x02461E293EC8F720  # With it, TensorFlow turns a seed into Philox's key and counter.
_WORDS_PER_COUNT = 4


def uniform(shape: Any, seed: Tensor, skipped: Tensor = None) -> Tensor:
    """The float32 numbers of `tf.random.stateless_uniform` outside XLA, without the first `skipped` of them."""
    if skipped is None:
        return _floats(tf.random.stateless_uniform(shape, seed, None, None, tf.uint32, alg="philox"))
    mixed = _philox([2, 2], tf.constant([_SCRAMBLING_KEY], tf.uint64), tf.cast(seed, tf.uint64))
    key, upper = tf.unstack(tf.bitcast(mixed, tf.uint64))
    counter = tf.stack([tf.cast(skipped // _WORDS_PER_COUNT, tf.uint64), upper])
    count = tf.reduce_prod(shape)
    words = _philox([count + _WORDS_PER_COUNT], key[None], counter)
    return _floats(tf.reshape(tf.slice(words, [tf.cast(skipped % _WORDS_PER_COUNT, tf.int32)], [count]), shape))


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


def _philox(shape: Any, key: Tensor, counter: Tensor) -> Tensor:
    algorithm = tf.random.Algorithm.PHILOX.value
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=algorithm, dtype=tf.uint32
    )


def _floats(words: Tensor) -> Tensor:
    return tf.cast(tf.bitwise.bitwise_and(words, 2**23 - 1), tf.float32) * 2.0**-23


def normal_from(uniform: Tensor, most: float = 5.0) -> Tensor:
    """Standard normal numbers within `most` deviations, from uniform ones in [0, 1)."""
    return math.sqrt(2) * tf.math.erfinv((2 * uniform - 1) * math.erf(most / math.sqrt(2)))
