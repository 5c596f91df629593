"""Gradients that XLA can compile in a backward loop, for operations that take sizes or axes as an argument.

XLA needs such an argument as a constant. TensorFlow's own gradients read it again, but a number that the forward loop
has saved is no constant. These read only constants and the shapes of tensors, which XLA always knows.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from rnnframe.lazy import Tensor, tf


def gradients_from_shapes() -> contextlib.AbstractContextManager[Any]:
    """Operations that are traced within the block get these gradients."""
    if not tf.inside_function():
        return contextlib.nullcontext()
    return tf.compat.v1.get_default_graph().gradient_override_map(_registered())


@functools.cache
def _registered() -> dict[str, str]:
    gradients = {"Tile": _of_tile, "BroadcastTo": _of_broadcast, "Slice": _of_slice, "Transpose": _of_transpose}
    gradients |= {"SpaceToBatchND": _of_space_to_batch, "BatchToSpaceND": _of_batch_to_space}
    names = {kind: f"Rnnframe{kind}" for kind in gradients}
    for kind, gradient in gradients.items():
        tf.RegisterGradient(names[kind])(gradient)
    return names


def _of_tile(operation: Any, gradient: Tensor) -> list[Tensor | None]:
    gradient, shape = tf.convert_to_tensor(gradient), tf.shape(operation.inputs[0])
    copies = tf.shape(gradient) // tf.maximum(shape, 1)
    by_copy = tf.reshape(gradient, tf.reshape(tf.stack([copies, shape], 1), [-1]))
    return [_like(operation.inputs[0], tf.reduce_sum(by_copy, tf.range(0, 2 * tf.size(shape), 2))), None]


def _of_broadcast(operation: Any, gradient: Tensor) -> list[Tensor | None]:
    gradient, shape = tf.convert_to_tensor(gradient), tf.shape(operation.inputs[0])
    axes, _ = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=tf.shape(gradient))
    return [_like(operation.inputs[0], tf.reshape(tf.reduce_sum(gradient, axes), shape)), None]


def _of_slice(operation: Any, gradient: Tensor) -> list[Tensor | None]:
    whole, start, _ = operation.inputs
    return [_like(whole, _placed(gradient, start, tf.shape(whole))), None, None]


def _of_space_to_batch(operation: Any, gradient: Tensor) -> list[Tensor | None]:
    """A dilated convolution begins with this operation and ends with its inverse."""
    tensor, block, padding = operation.inputs
    whole = tf.batch_to_space(gradient, block, tf.zeros(padding.shape, tf.int32))
    return [_like(tensor, tf.slice(whole, _on_spatial_axes(padding[:, 0], tensor), tf.shape(tensor))), None, None]


def _of_batch_to_space(operation: Any, gradient: Tensor) -> list[Tensor | None]:
    tensor, block, crops = operation.inputs
    uncropped = tf.concat(
        [tf.shape(gradient)[:1], (tf.shape(tensor) * (_on_spatial_axes(block - 1, tensor) + 1))[1:]], 0
    )
    whole = _placed(gradient, _on_spatial_axes(crops[:, 0], tensor), uncropped)
    return [_like(tensor, tf.space_to_batch(whole, block, tf.zeros(crops.shape, tf.int32))), None, None]


def _of_transpose(operation: Any, gradient: Tensor) -> list[Tensor | None]:
    """`tf.tensordot` computes the order of the axes in the graph, but from constants."""
    order = operation.inputs[1]
    known = tf.get_static_value(order)
    return [tf.transpose(gradient, tf.math.invert_permutation(order) if known is None else known.argsort()), None]


def _on_spatial_axes(numbers: Tensor, tensor: Tensor) -> Tensor:
    """One number for each axis of `tensor`: these after the batch axis, and zeros elsewhere."""
    return tf.pad(tf.cast(numbers, tf.int32), [[1, tf.rank(tensor) - 1 - tf.size(numbers)]])


def _placed(part: Tensor, start: Tensor, shape: Tensor) -> Tensor:
    """Zeros of `shape`, with `part` at `start`. XLA takes a slice's start as a variable, but not a padding's size."""
    missing = shape - tf.shape(part)
    return tf.slice(tf.pad(part, tf.stack([missing, missing], 1)), missing - tf.cast(start, tf.int32), shape)


def _like(tensor: Tensor, gradient: Tensor) -> Tensor:
    gradient.set_shape(tensor.shape)
    return gradient
