"""Layers that reduce axes to one value."""

from __future__ import annotations

from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.extrema import extremum
from rnnframe.kernels.policy import PLAIN_POLICY, DevicePolicy
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, dense, labels
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import count_valid, lowest, masked, where_else
from rnnframe.tensor.reshaping import split

Mode = Literal["sum", "mean", "avg", "max", "min", "prod", "logsumexp", "argmax", "argmin", "any", "all"]


def reduced(data: Data, dims: tuple[Dim, ...], mode: Mode, policy: DevicePolicy = PLAIN_POLICY) -> Tensor:
    """The reduction over the valid entries along `dims`, which stay as axes of size 1. An empty sequence gives 0."""
    axes, dtype = [data.axis(dim) for dim in dims], data.placeholder.dtype
    across_batch = data.batch_dim in dims
    if mode in ("sum", "mean", "avg", "any", "all", "prod"):
        fill: float = 1 if mode in ("all", "prod") else 0
    else:
        fill = lowest(dtype) if mode in ("max", "argmax", "logsumexp") else -lowest(dtype) - 1
    tensor = masked(data, fill, None if across_batch else dims).placeholder
    if mode in ("argmax", "argmin"):
        return tf.expand_dims(getattr(tf, mode)(tensor, axes[0], tf.int32), axes[0])
    is_mean = mode in ("mean", "avg")
    if policy.in_xla and (mode == "max" or mode == "min"):
        result = extremum(mode, tensor, axes)
    else:
        result = (tf.reduce_sum if is_mean else getattr(tf, f"reduce_{mode}"))(tensor, axes, keepdims=True)
    if is_mean:
        count = tf.cast(tf.maximum(count_valid(data, dims), 1), dtype)
        return tf.truncatediv(result, count) if dtype.is_integer else result / count
    if mode in ("max", "min", "logsumexp") and any(dim.is_dynamic for dim in dims):
        return where_else(count_valid(data, dims) > 0, result, 0)
    return result


def check_mode(mode: Mode, data: Data) -> None:
    is_number = data.dtype not in ("bool", "string")
    if mode in ("any", "all") and data.dtype != "bool":
        raise ConfigError(f"the mode {mode!r} expects flags, found {data}")
    if (mode not in ("any", "all") and not is_number) or (mode == "logsumexp" and "float" not in data.dtype):
        raise ConfigError(f"the mode {mode!r} cannot reduce {data}; use 'cast'")


@register_layer_class
class Reduce(Layer):
    """Takes the sum, mean, maximum or the like over some axes, leaving padding out.

    Output: like the input without `axes`; labels for "argmax" and "argmin".
    """

    layer_class = "reduce"
    keeps_padding = True
    ignored_options = {"enforce_batch_dim_axis": "the layout in memory never changes a result"}

    mode: Mode = option(help="The reduction.")
    axes: Axes = option(help="The axes to reduce.", aliases=("axis",))
    keep_dims: bool = option(False, "Keep them, with size 1.")
    use_time_mask: bool | None = option(None, "False reads the padding too, so that the result depends on the batch.")

    def plan(self) -> Data:
        data = self.input
        self.over = dims = self.dims(self.axes)
        check_mode(self.mode, data)
        is_index = self.mode in ("argmax", "argmin")
        if is_index and len(dims) != 1:
            raise ConfigError(f"the mode {self.mode!r} expects one axis, but {self.axes!r} names {len(dims)} in {data}")
        reads_padding = self.use_time_mask is False and any(dim.is_dynamic for dim in dims)
        self.reads_across_batch = data.batch_dim in dims or reads_padding
        kind = labels(dims[0].dimension) if is_index else {} if self.mode in ("max", "min") else dense(data.dtype)
        if not self.keep_dims:
            return data.without(*dims, **kind)
        units = {
            dim: self.new_dim(1, "feature" if dim == data.feature_dim else f"kept{data.axis(dim)}") for dim in dims
        }
        return data.with_replaced(units, **kind)

    def summands(self, run: Call) -> Data:
        return run.input.replace(lengths={}) if self.use_time_mask is False else run.input

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        data = self.summands(run)
        tensor = reduced(data, self.over, self.mode, run.environment.policy)
        if not self.keep_dims:
            return tf.squeeze(tensor, [data.axis(dim) for dim in self.over]) if self.over else tensor
        if data.batch_dim in self.over:  # A value without a batch axis must have its template's axis order.
            return data.replace(placeholder=tensor).transposed(self.input.dims).placeholder
        return tensor


@register_layer_class
class ReduceOut(Layer):
    """Reduces each group of neighbouring features to one. With the mode "max" that is maxout.

    Output: like the input, with 1 / `num_pieces` of the features.
    """

    layer_class = "reduce_out"

    mode: Literal["max", "min", "sum", "mean", "avg", "logsumexp"] = option(help="The reduction.")
    num_pieces: int = option(help="The size of a group.", minimum=1)

    def plan(self) -> Data:
        data = self.input
        check_mode(self.mode, data)
        if data.width % self.num_pieces:
            raise ConfigError(f"expected a multiple of {self.num_pieces} features, found {data}")
        return data.with_replaced({data.features: self.common.out_dim or self.new_dim(data.width // self.num_pieces)})

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        pieces = self.new_dim(self.num_pieces, "pieces")
        groups = split(run.input, self.input.features, (self.output.features, pieces))
        return tf.squeeze(reduced(groups, (pieces,), self.mode, run.environment.policy), groups.axis(pieces))


@register_layer_class
class MathNorm(Reduce):
    """Takes the p-norm over some axes.

    Output: like the input without `axes`.
    """

    layer_class = "math_norm"

    mode = "sum"
    use_time_mask = None

    p: float = option(help="The power.", minimum=1e-6)

    def plan(self) -> Data:
        if not self.input.dtype.startswith("float"):
            raise ConfigError(f"expected floating-point values, found {self.input}")
        return super().plan()

    def summands(self, run: Call) -> Data:
        return run.input.with_placeholder(tf.abs(masked(run.input, 1).placeholder) ** self.p)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        total = super().call(run)
        is_positive = total > 0  # The root's gradient is infinite at 0.
        return where_else(is_positive, where_else(is_positive, total, 1) ** (1 / self.p), 0)
