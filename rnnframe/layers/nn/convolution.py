"""Convolution and pooling. Each sequence is padded by its own length, so its result never depends on its batch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
    over_windows,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.linear import Activated
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes, Axis, find_dims, permuted
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import lowest, masked
from rnnframe.tensor.windows import Slide, slid

PerAxis: TypeAlias = int | tuple[int, ...]
MOST_AXES = 3


class Spatial(Layer):
    """A layer that moves a window over up to three axes. Further axes are treated like the batch."""

    ignored_options = {
        "use_time_mask": "padding never enters a result",
        "use_channel_first": "the layout in memory never changes a result",
        "auto_use_channel_first": "the layout in memory never changes a result",
    }

    in_spatial_dims: Axes | None = option(None, "The axes of the window. Default: all but batch and features.")
    out_spatial_dims: Dim | tuple[Dim, ...] | None = option(None, "The `Dim` that each of them becomes.")

    def arranged(self, template: Data, window: Sequence[int]) -> Data:
        """Find the window's axes, as `self.spatial`, and return the template with those and the features last."""
        if template.sparse or template.feature_dim is None or not template.dtype.startswith("float"):
            raise ConfigError(f"expected an input with real features, found {template}")
        if not 1 <= len(window) <= MOST_AXES:
            raise ConfigError(f"expected a window over 1 to {MOST_AXES} axes, found {list(window)}")
        self.spatial = find_dims(template, "spatial" if self.in_spatial_dims is None else self.in_spatial_dims)
        if len(self.spatial) != len(window) or any(d.is_batch or d == template.feature_dim for d in self.spatial):
            raise ConfigError(
                f"expected {len(window)} axes besides batch and features for the window {list(window)}, "
                f"found {template}; 'in_spatial_dims' can name them"
            )
        return template.with_first().with_last(*self.spatial, template.features)

    def per_axis(self, name: str, default: PerAxis = 1) -> tuple[int, ...]:
        """An option that holds one number for each axis of the window, or one for all."""
        value = default if getattr(self, name) is None else getattr(self, name)
        if isinstance(value, int):
            return (value,) * len(self.spatial)
        if len(value) != len(self.spatial):
            raise ConfigError(f"expected one number in {name!r} for each of {len(self.spatial)} axes, found {value}")
        return value

    def in_order(self, template: Data) -> Data:
        """Order the axes as RETURNN does: the features precede the window's axes if they did so in the input."""
        source = self.input
        if source.feature_dim and all(d in source.dims[source.axis(source.feature_dim) + 1 :] for d in self.spatial):
            return template.with_last(*template.dims[-len(self.spatial) - 1 : -1])
        return template


class Sliding(Spatial):
    """A layer that makes one frame of each window."""

    padding: Literal["same", "valid"] | PerAxis = option(
        "valid", '"same" keeps a window for every stride, "valid" only whole ones. A number pads both ends.', minimum=0
    )
    strides: PerAxis | None = option(None, "The window's step.", minimum=1)
    dilation_rate: PerAxis = option(1, "The distance between the frames of a window.", minimum=1)

    def plan_windows(self, source: Data, window: Sequence[int], default_strides: PerAxis) -> Data:
        """The template with one frame for each window."""
        self.source = self.arranged(source, window)
        self.steps, self.dilations = self.per_axis("strides", default_strides), self.per_axis("dilation_rate")
        if max(self.steps) > 1 and max(self.dilations) > 1:
            raise ConfigError("expected either 'strides' or 'dilation_rate' to be 1")
        paddings: list[Any] = [None if self.padding == "same" else (0, 0)] * len(window)
        if not isinstance(self.padding, str):
            paddings = [(amount, amount) for amount in self.per_axis("padding")]
        self.slides = dict(zip(self.spatial, map(Slide, window, self.steps, self.dilations, paddings), strict=True))
        counts = {dim: self.derive(dim, slide.count) for dim, slide in self.slides.items()}
        for index, (old, new) in enumerate(counts.items()):
            if new != old:  # Configs select the axis by this name, with "stag:".
                counts[old] = dataclasses.replace(new, name=f"{self.path}:conv:s{index}:{old.name}")
        if any(dim.size == 0 for dim in counts.values()):
            raise ConfigError(f"the window {list(window)} does not fit into {source}")
        return self.source.with_replaced(self.out_axes(counts, self.out_spatial_dims))

    def first_frame_centre(self, time: Dim, length: int) -> float:
        return (self.slides[time].span - 1) / 2 - self.slides[time].before(length)

    def windows_along(self, time: Dim) -> Streaming:
        """How the planned windows stream along `time`."""
        if time not in self.slides:
            return FrameWise()
        return over_windows(self.slides[time], "put a 'pad' on the left before \"valid\" padding")


class Filtering(Spatial, Activated):
    """A layer with a filter and a bias, which are its own parameters unless other layers give them."""

    filter_size: tuple[int | Dim, ...] = option(help="The window's size along each axis.", minimum=1)
    filter: Ref | None = option(None, "A layer in place of the weights, with their axes.")
    filter_perm: Mapping[Any, Axis] | None = option(None, "First reorders the axes of `filter`, as in `transpose`.")
    bias: Ref | None = option(None, "A layer in place of the parameter `bias`.")
    with_bias: bool
    bias_init: Any

    @property
    def window(self) -> tuple[int, ...]:
        return tuple(size.dimension or 0 if isinstance(size, Dim) else size for size in self.filter_size)

    def plan_filter(self, features: Sequence[tuple[int, Dim]]) -> None:
        """Order the axes of `filter`: the window's, then those for `features`, each a size and the dim it may have."""
        template = self.template(str(self.filter))
        dims = list(permuted(template, self.filter_perm) if self.filter_perm else template.dims)
        wanted = [*zip(self.window, self.filter_size, strict=True), *features]
        found: list[Dim | None] = []
        for _, dim in wanted:
            found.append(next((x for x in dims if x not in found and x.original == dim), None))
        for place, (size, _) in enumerate(wanted):
            found[place] = found[place] or next((x for x in dims if x not in found and x.size == size), None)
        self.filter_dims = [dim for dim, (size, _) in zip(found, wanted, strict=True) if dim and dim.size == size]
        if not len(self.filter_dims) == len(wanted) == len(dims):
            raise ConfigError(f"expected a 'filter' of the shape {[size for size, _ in wanted]}, found {template}")

    def plan_bias(self, width: int) -> None:
        if self.bias and self.template(self.bias).batch_shape != (width,):
            raise ConfigError(f"expected a 'bias' of the shape [{width}], found {self.template(self.bias)}")
        if self.with_bias and not self.bias:
            self.declare_param("bias", [width], self.bias_init)

    def weights(self, run: Call, name: str) -> Tensor:
        tensor = run[self.filter].transposed(self.filter_dims).placeholder if self.filter else run.param(name)
        return run.environment.policy.rounded(tensor)

    def biased(self, run: Call, tensor: Tensor) -> Tensor:
        if not (self.bias or self.with_bias):
            return tensor
        return tf.nn.bias_add(tensor, run[self.bias].placeholder if self.bias else run.param("bias"))


@register_layer_class
class Conv(Sliding, Filtering):
    """A convolution over one to three axes.

    Output: a frame of `n_out` features for each window: ceil(n / stride) under "same" padding.
    """

    layer_class = "conv"

    # Both are declared again here, since a block takes the required options by position in this order.
    filter_size: tuple[int | Dim, ...] = option(help=Filtering.options()["filter_size"].help, minimum=1)
    padding: Literal["same", "valid"] | PerAxis = option(help=Sliding.options()["padding"].help, minimum=0)
    groups: int = option(1, "Split input and output features into this many independent groups.", minimum=1)
    with_bias: bool = option(False, "Whether to add `bias`.", since={10: True})
    forward_weights_init: Any = option("glorot_uniform", "The initial value of `W`.")
    bias_init: Any = option(0.0, "The initial value of `bias`.")
    input_expand_dims: int = option(0, "First add this many axes of size 1 before the features.", minimum=0)
    input_split_feature_dim: int | None = option(
        None, "First split the features into an axis and this many.", minimum=1
    )
    input_add_feature_dim: bool = option(False, "First make the features an axis, with one feature at each place.")

    def plan(self) -> Data:
        self.reshaped = self._reshaped()
        frames = self.plan_windows(self.reshaped, self.window, 1)
        features = self.out_features()
        inputs, outputs = self.source.width, features.dimension or 0
        if inputs % self.groups or outputs % self.groups:
            raise ConfigError(f"expected 'groups' to divide {inputs} inputs and {outputs} outputs, found {self.groups}")
        if self.filter:
            self.plan_filter([(inputs // self.groups, self.source.features // self.groups), (outputs, features)])
        else:
            self.declare_param("W", [*self.window, inputs // self.groups, outputs], self.forward_weights_init)
        self.plan_bias(outputs)
        self.computed = frames.with_features(features)
        return self.activated_template(self.in_order(self.computed))

    def _reshaped(self) -> Data:
        source = self.input
        if not (self.input_expand_dims or self.input_split_feature_dim or self.input_add_feature_dim):
            return source
        dims = [*source.with_first().frame_dims, *(self.new_dim(1, f"added{i}") for i in range(self.input_expand_dims))]
        features = source.features
        if part := self.input_split_feature_dim:
            if source.width % part:
                raise ConfigError(f"expected 'input_split_feature_dim' to divide the features of {source}")
            dims.append(self.new_dim(source.width // part, "split"))
            features = Dim.static(part, f"{self.path}:input")
        if self.input_add_feature_dim:
            dims.append(features)
            features = Dim.static(1, f"{self.path}:channel")
        return source.with_dims([*dims, features], feature_dim=features)

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return math.prod((*map(size, self.output.dims), *self.window), start=self.source.width // self.groups)

    def streaming(self, time: Dim) -> Streaming:
        return self.windows_along(time)

    def call(self, run: Call) -> Data:
        value = run.input
        if self.reshaped.dims != self.input.dims:
            value = value.with_last(value.features)
            shape = [value.size(dim) if dim in value.dims else dim.size for dim in self.reshaped.dims]
            value = self.reshaped.replace(placeholder=tf.reshape(value.placeholder, shape), lengths=value.lengths)
        weights = self.weights(run, "W")

        def convolve(tensor: Tensor) -> Tensor:
            return self.biased(run, tf.cast(self._convolved(tf.cast(tensor, weights.dtype), weights), tf.float32))

        tensor = slid(value.transposed(self.source.dims), self.slides, convolve)
        return self.activated(run, run.result(tensor, self.computed))

    def _convolved(self, tensor: Tensor, weights: Tensor) -> Tensor:
        def plain(part: Tensor, kernel: Tensor) -> Tensor:
            return tf.nn.convolution(part, kernel, self.steps, "VALID", dilations=self.dilations)

        if self.groups == 1:
            return plain(tensor, weights)
        # TensorFlow has no gradient for grouped convolutions on a CPU, but it has for depthwise ones.
        if self.groups < self.source.width or len(self.steps) > 2 or len(set(self.steps)) > 1:
            return tf.concat(
                list(map(plain, tf.split(tensor, self.groups, -1), tf.split(weights, self.groups, -1))), -1
            )
        added = [1] * (2 - len(self.steps))
        kernel = tf.reshape(weights, [*added, *self.window, self.groups, -1])
        image, step = tensor[:, None] if added else tensor, self.steps[0]
        result = tf.nn.depthwise_conv2d(image, kernel, [1, step, step, 1], "VALID", dilations=[*added, *self.dilations])
        return tf.squeeze(result, 1) if added else result


@register_layer_class
class Pool(Sliding):
    """The maximum or the mean of each window. Frames beyond a sequence's ends do not count.

    Only a `padding` that is given in numbers adds zeros to a mean.

    Output: like the input, with a frame for each window: ceil(n / stride) under "same" padding.
    """

    layer_class = "pool"

    mode: Literal["max", "avg", "mean"] = option(help="How a window is reduced.")
    pool_size: tuple[int, ...] = option(help="The window's size along each axis, and its default step.", minimum=1)

    def plan(self) -> Data:
        strides = self.strides if isinstance(self.strides, tuple) else [self.strides or 1]
        self.is_identity = {*self.pool_size, *strides} == {1} and isinstance(self.padding, str)
        self.is_identity &= self.out_spatial_dims is None
        if self.is_identity:  # Pretraining switches pooling off with a size of 1.
            return self.input.with_first()
        self.computed = self.plan_windows(self.input, self.pool_size, self.pool_size)
        return self.in_order(self.computed)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise() if self.is_identity else self.windows_along(time)

    def call(self, run: Call) -> Data:
        if self.is_identity:
            return run.input
        value = run.input.transposed(self.source.dims)
        overhangs = any(slide.overhangs for slide in self.slides.values())
        if self.mode == "max":
            result = run.result(slid(value, self.slides, self._pooled, lowest(value.placeholder.dtype)), self.computed)
            # Padded frames now hold the lowest float, which would overflow in later layers.
            return masked(result) if overhangs else result
        tensor = slid(value, self.slides, self._pooled)
        if overhangs and isinstance(self.padding, str):
            ones = value.replace(placeholder=tf.ones([*sizes(value.placeholder)[:-1], 1], tensor.dtype))
            tensor = tf.math.divide_no_nan(tensor, slid(ones, self.slides, self._pooled))
        return run.result(tensor, self.computed)

    def _pooled(self, tensor: Tensor) -> Tensor:
        kind = "MAX" if self.mode == "max" else "AVG"
        if max(self.dilations) > 1:
            return tf.nn.pool(tensor, self.pool_size, kind, dilations=self.dilations)
        return (tf.nn.max_pool if kind == "MAX" else tf.nn.avg_pool)(tensor, self.pool_size, self.steps, "VALID")
