"""Layers that turn each frame into several."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.layers.nn.convolution import Filtering, PerAxis
from rnnframe.layers.nn.normalization import expect_real
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, at_least, sizes
from rnnframe.tensor.dim import Dim, dims_in
from rnnframe.tensor.gathering import reindexed
from rnnframe.tensor.masking import along, fit, masked
from rnnframe.tensor.windows import cut, on_one_batch_axis

_WEIGHTS = "W_native_transposed_conv"


@register_layer_class
class TransposedConv(Filtering, ReadsExtents):
    """Spreads each frame over a window, and adds the windows up.

    Output: n * stride frames of `n_out` features; under "valid" padding the last window's overhang too.
    """

    layer_class = "transposed_conv"

    strides: PerAxis | None = option(None, "The window's step. Default: its size.", minimum=1)
    padding: Literal["same", "valid"] = option("same", '"same" cuts the overhang off both ends.')
    remove_padding: PerAxis = option(0, "Further frames to cut off each end.", minimum=0)
    output_padding: PerAxis | None = option(None, "Frames to add after the last window.", minimum=0)
    with_bias: bool = option(True, "Whether to add `bias`.")
    forward_weights_init: Any = option("glorot_uniform", "The initial value of the weights.")
    bias_init: Any = option(0.0, "The initial value of `bias`.")

    def link(self) -> None:
        super().link()
        self.link_extents(dims_in(self.out_spatial_dims))

    def plan(self) -> Data:
        self.source = self.arranged(self.input, self.window)
        self.steps = self.per_axis("strides", self.window)
        self.crops = [self._crop(axis) for axis in range(len(self.steps))]
        grown = {
            dim: self.derive(dim, lambda length, step=step, surplus=surplus: length * step + surplus)  # type: ignore[misc]
            for dim, step, (_, surplus) in zip(self.spatial, self.steps, self.crops, strict=True)
        }
        self.grown = self._named(grown)
        features = self.out_features()
        window = self.window if len(self.window) > 1 else (*self.window, 1)
        shape = [*window, features.dimension or 0, self.source.width]
        if self.filter:
            self.plan_filter([(shape[-2], features), (shape[-1], self.source.features)])
        else:
            self.declare_param(_WEIGHTS, shape, self.forward_weights_init, feature_axes=(len(window) + 1, len(window)))
        self.plan_bias(shape[-2])
        self.computed = self.source.with_replaced(self.grown).with_features(features)
        return self.activated_template(self.in_order(self.computed))

    def _named(self, grown: dict[Dim, Dim]) -> dict[Dim, Dim]:
        """A dim whose size is known already decides where the output ends, so that a pooling can be undone."""
        given = dims_in(self.out_spatial_dims)
        self.decided = [dim for dim in given if self.knows(dim) and dim not in grown.values()]
        for dim in set(given) - set(self.decided):
            self.drop_extent(dim)
        own = self.out_axes(grown, [None if dim in self.decided else dim for dim in given] or None)
        return own | {old: self.known_dim(new) for old, new in zip(grown, given, strict=False) if new in self.decided}

    def _crop(self, axis: int) -> tuple[int, int]:
        """How many frames to cut off the front, and by how many frames the output is longer than n * stride."""
        size, step, removed = self.window[axis], self.steps[axis], self.per_axis("remove_padding")[axis]
        surplus = max(size - step, 0) if self.padding == "valid" else 0
        if self.output_padding is not None:
            surplus = (size if self.padding == "valid" else size % 2) - step + self.per_axis("output_padding")[axis]
        return max(size - step - surplus, 0) // 2 + removed, surplus - 2 * removed

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return math.prod((*map(size, self.source.dims), *self.window), start=self.output.width)

    def streaming(self, time: Dim) -> Streaming:
        return looks_ahead() if time in self.spatial else FrameWise()

    def call(self, run: Call) -> Data:
        value = masked(run.input.transposed(self.source.dims), dims=self.spatial)
        weights = tf.reshape(self.weights(run, _WEIGHTS), [*self.window, -1, value.width])

        def spread(tensor: Tensor) -> Tensor:
            # On an input with no frame, TensorFlow leaves the weights' gradient uninitialised.
            tensor = tf.pad(tensor, [[0, 0], *([0, at_least(1 - n, 0)] for n in sizes(tensor)[1:-1]), [0, 0]])
            batch, *extents, _ = sizes(tensor)
            full = [(n - 1) * step + size for n, step, size in zip(extents, self.steps, self.window, strict=True)]
            shape = [batch, *full, self.output.width]
            result = tf.nn.conv_transpose(tf.cast(tensor, weights.dtype), weights, tf.stack(shape), self.steps, "VALID")
            return tf.reshape(tf.cast(result, tf.float32), shape)

        tensor = on_one_batch_axis(value.placeholder, len(self.spatial) + 1, spread)
        for dim, step, (front, surplus) in zip(self.spatial, self.steps, self.crops, strict=True):
            axis, size = value.axis(dim), at_least(value.size(dim) * step + surplus, 0)
            if self.grown[dim] in self.decided:
                size = self.extent(run, self.grown[dim])
            tensor = cut(fit(tensor, axis, front + size), axis, front, size)
        return self.activated(run, run.result(self.biased(run, tensor), self.computed))


@register_layer_class
class Resize(Layer):
    """Stretches or shrinks an axis by a factor.

    Output: like the input, with `factor` times as many entries along `axis`, rounded up.
    """

    layer_class = "resize"
    refused_options = {"fill_dropout": "drop the frames with 'boolean_mask' and a 'random' mask"}

    axis: Axes = option(help="The axis to stretch.")
    factor: int | float | Ref = option(help="How many entries each one becomes: a number, or a layer with one.")
    kind: Literal["nn", "nearest_neighbor", "linear", "fill"] = option(
        "nn", "Repeat each entry, interpolate towards the next, or follow it with `fill_value`."
    )
    fill_value: float | None = option(None, 'For the kind "fill". Default: 0.')
    out_dim: Dim | None = option(None, "The stretched axis's `Dim`.")

    def plan(self) -> Data:
        self.stretched = self.dim(self.axis)
        if self.stretched.is_batch:
            raise ConfigError("expected an 'axis' other than the batch")
        if self.kind == "linear":
            expect_real(self.input)
        self.grown = self.out_axis(self._computed_dim(), self.out_dim)
        return self.input.with_first(self.stretched).with_replaced({self.stretched: self.grown})

    @functools.cached_property
    def _whole_factor(self) -> int | None:
        return None if isinstance(self.factor, Ref) or self.factor % 1 else int(self.factor)

    @functools.cached_property
    def _varying_dim(self) -> Dim:
        return Dim.dynamic(f"{self.path}:resize", f"T_{self.name}")

    def _computed_dim(self) -> Dim:
        factor, size = self.factor, self.stretched.dimension
        if self.template(factor).dims if isinstance(factor, Ref) else not 0 < factor < math.inf:
            raise ConfigError(f"expected one number above 0 as 'factor', found {factor!r}")
        if whole := self._whole_factor:
            return self.derive(self.stretched, lambda length: length * whole)
        if self.kind == "fill":
            raise ConfigError(f"expected a whole number as 'factor' for the kind \"fill\", found {factor!r}")
        self.compiles = False
        if size is None or isinstance(factor, Ref):
            return self._varying_dim
        return self.stretched.resized(math.ceil(np.float32(size) * np.float32(factor)), self.path)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise() if self._whole_factor or time != self.stretched else looks_ahead()

    def _resampled(self, run: Call, value: Data) -> Data:
        """Entry i of m lies at i * n / m of a sequence's n entries."""
        dim, given = self.stretched, run[self.factor].placeholder if isinstance(self.factor, Ref) else self.factor
        old = value.lengths_of(dim)
        new = tf.cast(tf.math.ceil(tf.cast(old, tf.float32) * tf.maximum(tf.cast(given, tf.float32), 0.0)), tf.int32)
        size, divisor = self.grown.dimension or tf.maximum(tf.reduce_max(new), 1), tf.maximum(new, 1)[:, None]
        scaled = tf.cast(tf.range(size), tf.int64) * tf.cast(old, tf.int64)[:, None]
        left, rest = (tf.cast(x(scaled, tf.cast(divisor, tf.int64)), tf.int32) for x in (tf.math.floordiv, tf.math.mod))
        tensor = reindexed(value, dim, size, lambda *_: left)
        if self.kind == "linear":
            following = reindexed(value, dim, size, lambda _, length: tf.minimum(left + 1, length - 1))
            share = tf.cast(rest, tensor.dtype) / tf.cast(divisor, tensor.dtype)
            share = share if value.batch_dim else share[0]
            tensor += (following - tensor) * share[(..., *[None] * (len(value.dims) - len(share.shape)))]
        return run.result(tensor, lengths={self.grown: new})

    def call(self, run: Call) -> Data | Tensor:
        dim, factor = self.stretched, self._whole_factor
        value = run.input.with_first(dim)
        if factor is None:
            return self._resampled(run, value)
        size = value.size(dim) * factor
        if self.kind == "fill":
            fill = self.fill_value or 0
            return reindexed(
                value, dim, size, lambda place, _: tf.where(place % factor == 0, place // factor, -1), fill
            )
        own = reindexed(value, dim, size, lambda place, _: place // factor)
        if self.kind != "linear":
            return own
        following = reindexed(value, dim, size, lambda place, length: tf.minimum(place // factor + 1, length - 1))
        return own + (following - own) * along(value, dim, tf.cast(tf.range(size) % factor, own.dtype) / factor)
