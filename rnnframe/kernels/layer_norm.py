"""Layer normalisation, with its gradient written out."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient
from rnnframe.tensor.data import sizes


def layer_norm(tensor: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Normalise over the last axis. TensorFlow's automatic gradient would take twice as many passes over it."""
    width = tensor.shape[-1]

    @custom_gradient
    def normalize(rows: Tensor, scale: Tensor, bias: Tensor) -> tuple[Tensor, Callable]:
        centred = rows - tf.reduce_mean(rows, 1, keepdims=True)
        factor = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), 1, keepdims=True) + epsilon)
        normal = centred * factor

        def backward(gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            weighted, share = gradient * normal, scale[:, None] / width
            inner = gradient * scale - tf.matmul(gradient, share) - normal * tf.matmul(weighted, share)
            return inner * factor, tf.reduce_sum(weighted, 0), tf.reduce_sum(gradient, 0)

        return tf.nn.bias_add(normal * scale, bias), backward

    if len(tensor.shape) == 2:
        return normalize(tensor, scale, bias)
    return tf.reshape(normalize(tf.reshape(tensor, [-1, width]), scale, bias), sizes(tensor))
