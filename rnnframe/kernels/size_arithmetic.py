"""Forms of operations on sizes that stay on the host.

TensorFlow keeps int32 tensors on the host, but runs a few operations on them on the GPU. The gradients of reductions
and of `tf.tile`, and `tf.tensordot`, compute shapes with those, and the host must then wait for each result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rnnframe.lazy import Tensor, tf

_MOST_SIZES = 32


def on_host(operation: Any, inputs: Sequence[Tensor]) -> Tensor | None:
    """What `operation` gives for `inputs`, or None if it is not one of those operations on a few sizes."""
    if not all(map(_holds_sizes, [*inputs, *operation.outputs])):
        return None
    if operation.type == "DynamicStitch":
        indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        return _rearranged(lambda *places: tf.dynamic_stitch(indices, places), parts)
    if operation.type == "Transpose":
        return _rearranged(lambda places: tf.transpose(places, inputs[1]), inputs[:1])
    if operation.type == "GatherV2" and inputs[0].shape.rank == 1 and tf.get_static_value(inputs[1]) is not None:
        return _rearranged(lambda places: tf.gather(places, inputs[1]), inputs[:1])
    if operation.type == "Prod" and inputs[0].shape.rank == 1 and operation.outputs[0].shape.rank == 0:
        return math.prod(tf.unstack(inputs[0]), start=tf.constant(1))
    return None


def _holds_sizes(tensor: Tensor) -> bool:
    return tensor.dtype == tf.int32 and tensor.shape.is_fully_defined() and tensor.shape.num_elements() <= _MOST_SIZES


def _rearranged(arrange: Callable[..., Tensor], parts: Sequence[Tensor]) -> Tensor:
    """`arrange(*parts)`. It is applied to the entries' places, which are constants, and so is done before the run."""
    counts = [x.shape.num_elements() for x in parts]
    places = [tf.reshape(x, part.shape) for x, part in zip(tf.split(tf.range(sum(counts)), counts), parts, strict=True)]
    chosen = tf.one_hot(arrange(*places), sum(counts), dtype=tf.int32)
    return tf.reduce_sum(chosen * tf.concat([tf.reshape(x, [-1]) for x in parts], 0), -1)
