"""`fold`: the inverse of `window`."""

from __future__ import annotations

from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axis
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import scattered
from rnnframe.tensor.masking import masked
from rnnframe.tensor.reshaping import merged
from rnnframe.tensor.windows import reach


@register_layer_class
class Fold(ReadsExtents):
    """Undoes `window`: puts the frames of all windows back at their places, and joins those that overlap.

    Output: like the input, with one axis in the place of `in_spatial_dim` and `window_dim`.
    """

    layer_class = "fold"

    mode: Literal["sum", "mean"] = option(help="How to join the frames that meet at one place.")
    in_spatial_dim: Axis = option(help="The axis of the windows' positions.")
    window_dim: Axis = option(help="The axis within a window.")
    out_spatial_dim: Dim | None = option(None, "The output's axis. One that has lengths already decides them.")
    padding: Literal["same", "valid"] = option("same", "As in `window`.")
    window_left: int | None = option(None, "As in `window`.", minimum=0)
    window_right: int | None = option(None, "As in `window`.", minimum=0)
    stride: int = option(1, "As in `window`.", minimum=1)

    def link(self) -> None:
        super().link()
        self.link_extents([self.out_spatial_dim])

    def plan(self) -> Data:
        self.over = windows, inner = self.dim(self.in_spatial_dim), self.dim(self.window_dim)
        if not inner.is_static or windows.is_batch or windows == inner or "float" not in self.input.dtype:
            raise ConfigError(f"expected real numbers and a 'window_dim' of fixed size, found {self.input}")
        size, is_same, given = inner.dimension or 0, self.padding == "same", self.out_spatial_dim
        self.before = reach(size, self.window_left, self.window_right)[0] if is_same else 0
        self.surplus = 0 if is_same else size - self.stride
        self.is_decided = given is not None and self.knows(given)
        if given and self.is_decided:
            self.into = self.known_dim(given)
        else:
            self.drop_extent(given)
            self.into = self.out_axis(self.derive(windows, lambda n: n * self.stride + self.surplus), given)
        return self.input.without(inner).with_replaced({windows: self.into})

    def call(self, run: Call) -> Data:
        (windows, inner), data = self.over, run.input
        count = data.size(windows)
        size = self.extent(run, self.into) if self.is_decided else at_least(count * self.stride + self.surplus, 0)
        place = tf.range(count)[:, None] * self.stride + tf.range(inner.size) - self.before
        data = masked(data, dims=[windows]).transposed((*self.over, *data.without(*self.over).dims))
        index = Data.of([windows], "int32", placeholder=tf.reshape(place, [-1]))

        def folded(frames: Data) -> Data:
            return scattered(merged(frames.replace(lengths={}), self.over, windows), windows, index, self.into, size)

        sums = folded(data)
        tensor = sums.placeholder
        if self.mode == "mean":
            dims = [dim for dim in data.dims if dim in self.over or dim.is_batch]
            ones = data.with_dims(dims, placeholder=tf.ones(list(map(data.size, dims)), data.dtype))
            tensor /= tf.maximum(aligned(folded(masked(ones)), sums.dims), 1)
        return run.result(sums.with_placeholder(tensor).transposed(self.output.with_first().dims).placeholder)
