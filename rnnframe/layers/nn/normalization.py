"""Normalising each frame or each sequence by its own mean and variance."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.layer_norm import layer_norm
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import count_valid, masked


@register_layer_class
class LayerNorm(Layer):
    """Gives each frame's features mean 0 and variance 1, then scales and shifts them.

    Output: like the input.
    """

    layer_class = "layer_norm"

    epsilon: float = option(1e-6, "Added to the variance.", minimum=0)

    def plan(self) -> Data:
        expect_real(self.input)
        self.declare_param("scale", [self.input.width], 1.0)
        self.declare_param("bias", [self.input.width], 0.0)
        # As in RETURNN, `in_dim` does not change which axis later layers take as the features.
        return self.input if self.concatenation else self.source_layers[0].output

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        value = run.input.with_last(run.input.features)
        normalized = layer_norm(value.placeholder, run.param("scale"), run.param("bias"), self.epsilon)
        return value.replace(placeholder=normalized, time_dim=self.output.time_dim, feature_dim=self.output.feature_dim)


@register_layer_class
class RmsNorm(Layer):
    """Divides each frame's features by their root mean square, then scales them.

    Output: like the input.
    """

    layer_class = "rms_norm"

    epsilon: float = option(1e-6, "Added to the mean square.", minimum=0)

    def plan(self) -> Data:
        expect_real(self.input)
        self.declare_param("scale", [self.input.width], 1.0)
        return self.input

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        value = run.input.with_last(run.input.features)
        mean_square = tf.reduce_mean(tf.square(value.placeholder), -1, keepdims=True)
        return value.with_placeholder(
            value.placeholder * tf.math.rsqrt(mean_square + self.epsilon) * run.param("scale")
        )


@register_layer_class
class Norm(Layer):
    """Normalises over any axes: "F" is layer norm, "T" instance norm. Padding does not count.

    Output: like the input.
    """

    layer_class = "norm"

    axes: Axes = option(help="The axes of the mean and the variance.", aliases=("axis",))
    param_shape: Axes = option("F", "The axes along which `scale` and `bias` vary.")
    scale: bool = option(True, "Whether to multiply by the parameter `scale`.")
    bias: bool = option(True, "Whether to add the parameter `bias`.")
    epsilon: float = option(1e-6, "Added to the variance.", minimum=0)

    def plan(self) -> Data:
        expect_real(self.input)
        self.reduced = self.dims(self.axes)
        self.reads_across_batch = any(dim.is_batch for dim in self.reduced)
        varying = self.dims(self.param_shape) if self.scale or self.bias else ()
        self.affine = Data.of(dim for dim in self.input.dims if dim in varying)
        if not all(dim.is_static for dim in varying):
            raise ConfigError(f"expected a 'param_shape' of fixed size, found {self.affine}")
        for name, wanted, initial in (("scale", self.scale, 1.0), ("bias", self.bias, 0.0)):
            if wanted:
                self.declare_param(name, [dim.dimension or 0 for dim in self.affine.dims], initial)
        return self.input

    def streaming(self, time: Dim) -> Streaming:
        return looks_ahead() if time in self.reduced else FrameWise()

    def call(self, run: Call) -> Data:
        value = run.input
        mean, variance = moments(value, self.reduced)
        tensor = (value.placeholder - mean) * tf.math.rsqrt(variance + self.epsilon)
        params = {name: aligned(self.affine.with_placeholder(run.param(name)), value.dims) for name in self.params}
        tensor = tensor * params["scale"] if self.scale else tensor
        return value.with_placeholder(tensor + params["bias"] if self.bias else tensor)


def moments(value: Data, dims: Sequence[Dim]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of the valid entries along `dims`, shaped to broadcast against `value`."""
    axes = [value.axis(dim) for dim in dims]
    count = tf.cast(tf.maximum(count_valid(value, dims), 1), value.dtype)

    def mean_of(tensor: Tensor) -> Tensor:
        return tf.reduce_sum(masked(value.with_placeholder(tensor), dims=dims).placeholder, axes, keepdims=True) / count

    mean = mean_of(value.placeholder)
    return mean, mean_of(tf.math.squared_difference(value.placeholder, mean))


def expect_real(template: Data) -> None:
    if template.sparse or not template.dtype.startswith("float"):
        raise ConfigError(f"expected real numbers, found {template}")
