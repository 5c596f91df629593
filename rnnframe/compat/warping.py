"""Warping a spectrogram at random, as some configs do to augment it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rnnframe.core.tf_proxy import stateless
from rnnframe.lazy import Tensor, tf

BLUR_DEVIATION, BLUR_RADIUS = 2.0, 5


def create_random_warp_flow_2d(shape: Tensor, std: Sequence[float], scale: Sequence[float] = (10.0, 10.0)) -> Tensor:
    """Smooth shifts [batch, height, width, 2]: blurred noise on a grid that is coarser by `scale`."""
    shape = tf.convert_to_tensor(shape)
    coarse = tf.maximum(tf.cast(tf.cast(shape[1:], tf.float32) / scale, tf.int32), 1)
    noise = stateless("random.normal", [shape[0], coarse[0], coarse[1], 2]) * std
    bell = np.exp(-0.5 * (np.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / BLUR_DEVIATION) ** 2)
    kernel = (np.outer(bell, bell) / bell.sum() ** 2)[..., None, None].repeat(2, 2)
    return tf.image.resize(tf.nn.depthwise_conv2d(noise, kernel.astype("float32"), [1] * 4, "SAME"), shape[1:])


def dense_image_warp(image: Tensor, flow: Tensor, name: str | None = None) -> Tensor:
    """Each pixel of [batch, height, width, channels] comes from its place minus `flow`, by bilinear interpolation."""
    size = tf.shape(image)[1:3]
    grid = tf.stack(tf.meshgrid(tf.range(size[0]), tf.range(size[1]), indexing="ij"), -1)
    place = tf.clip_by_value(tf.cast(grid, flow.dtype) - flow, 0, tf.cast(size - 1, flow.dtype))
    corner, warped = tf.cast(place, tf.int32), 0
    for offset in ((0, 0), (0, 1), (1, 0), (1, 1)):
        weight = tf.reduce_prod(1 - tf.abs(tf.cast(corner + offset, flow.dtype) - place), -1, keepdims=True)
        warped += weight * tf.gather_nd(image, tf.minimum(corner + offset, size - 1), batch_dims=1)
    return warped
