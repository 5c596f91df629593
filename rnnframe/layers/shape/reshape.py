"""A layer that reads the entries of some axes in another shape."""

from __future__ import annotations

import math

from rnnframe.core.call import Call
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import WHOLE_SEQUENCES, FrameWise, Streaming
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim, distinct
from rnnframe.tensor.gathering import spliced


@register_layer_class
class Reshape(ReadsExtents):
    """Reads some axes, row by row, as others. Along axes whose size varies, it includes the batch's padding.

    Output: like the input, with `out_dims` at the place of the earliest of `in_dims`.
    """

    layer_class = "reshape"
    keeps_padding = True

    in_dims: Axes = option(help="The axes to read, the outermost first.")
    out_dims: tuple[Dim, ...] = option(help="The axes that they become.")

    def link(self) -> None:
        super().link()
        self.link_extents(self.out_dims)

    def plan(self) -> Data:
        data, old = self.input, self.dims(self.in_dims)
        new = [self.known_dim(dim) for dim in self.out_dims]
        if not old or any(dim.is_batch for dim in (*old, *new)):
            raise ConfigError("expected axes other than the batch; 'merge_dims' and 'split_dims' can change that one")
        varies = any(dim.is_dynamic for dim in (*old, *new))
        if not varies and math.prod(dim.dimension or 0 for dim in old) != math.prod(dim.dimension or 0 for dim in new):
            raise ConfigError(f"cannot reshape {list(old)} of {data} to {new}")
        self.reads_across_batch, self.compiles = varies, not varies
        first = min(old, key=data.axis)
        rest = [dim for dim in data.dims if dim == first or dim not in old]
        result = data.with_dims(distinct(spliced(rest, first, new)))
        batch_first = data.with_dims(rest).with_first().dims
        self.order, self.shaped = spliced(batch_first, first, old), distinct(spliced(batch_first, first, new))
        return result

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES if self.reads_across_batch else FrameWise()

    def call(self, run: Call) -> Data:
        data = run.input.transposed(self.order)
        shape = [data.size(dim) if dim in data.dims else self.extent(run, dim) for dim in self.shaped]
        return run.result(tf.reshape(data.placeholder, shape), self.output.replace(dims=self.shaped))
