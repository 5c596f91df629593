"""Layers that add, drop or reorder axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axes, Axis, permuted
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.masking import fit, masked


def laid_out(data: Data, dims: Sequence[Dim]) -> Data:
    """A template with these dims. If the feature was the last fixed axis, the new last fixed axis takes that role."""
    unmarked = data.replace(feature_dim=None)
    return (unmarked if unmarked.with_dims(data.dims).feature_dim == data.feature_dim else data).with_dims(dims)


def inserted(data: Data, place: int, dim: Dim) -> tuple[Dim, ...]:
    """The dims with a new one at `place`, which may count from the end."""
    if not -len(data.dims) - 1 <= place <= len(data.dims):
        raise ConfigError(f"cannot insert an axis at position {place} of {data}")
    place %= len(data.dims) + 1
    return (*data.dims[:place], dim, *data.dims[place:])


@register_layer_class
class ExpandDims(ReadsExtents):
    """Adds an axis, along which the values are repeated.

    Output: like the input, with one more axis of size `dim`.
    """

    layer_class = "expand_dims"
    keeps_padding = True

    axis: str | int = option(help='"F" for a new feature axis, "spatial" or "T" for one before it, or a position.')
    size: int | Dim = option(1, "The new axis's size.", aliases=("dim",), minimum=1)

    def link(self) -> None:
        super().link()
        self.link_extents([self.size])

    def plan(self) -> Data:
        data = self.input.with_first() if isinstance(self.axis, int) else self.input
        role = self.axis.lower() if isinstance(self.axis, str) else None
        if role in ("f", "feature"):
            place = data.axis(data.feature_dim) + 1 if data.feature_dim else -1
        elif role in ("s", "spatial", "t", "time"):
            place = -2 if data.feature_dim else -1
        elif isinstance(self.axis, int):
            place = self.axis
        else:
            raise ConfigError(f"expected 'F', 'spatial', 'T' or a position as 'axis', found {self.axis!r}")
        if isinstance(self.size, Dim) and self.size in data.dims and not self.size.priority:
            raise ConfigError(f"expected a 'dim' that {data} does not have yet, found {self.size!r}")
        added = self.known_dim(self.size) if isinstance(self.size, Dim) else self.new_dim(self.size, "expand_dims")
        self.added = distinct((*data.dims, added))[-1]
        result = laid_out(data, inserted(data, place, self.added))
        if added.is_dynamic and result.batch_dim is None:
            result = result.with_dims((BATCH, *result.dims))
        is_time = place == -2 and role is not None and data.time_dim is None and not added.is_batch
        return result.replace(time_dim=self.added) if is_time else result

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        dims = self.output.with_first().dims
        tensor = aligned(run.input, dims)
        multiples = [1 if dim in run.input.dims else self.extent(run, dim) for dim in dims]
        return tensor if self.added.size == 1 else tf.tile(tensor, multiples)


@register_layer_class
class Squeeze(Layer):
    """Drops axes of size 1. Of an axis whose size varies, it keeps the first entry.

    Output: like the input without `axis`.
    """

    layer_class = "squeeze"
    keeps_padding = True
    ignored_options = {"enforce_batch_dim_axis": "the layout in memory never changes a result"}

    axis: Axes = option(help="One or more axes.")
    allow_no_op: bool = option(False, "Accept an `axis` that names nothing.")

    def plan(self) -> Data:
        self.dropped = self.dims(self.axis)
        if not (self.dropped or self.allow_no_op) or any(d.size != 1 and not d.is_dynamic for d in self.dropped):
            raise ConfigError(f"expected {self.axis!r} to name axes of size 1 in {self.input}")
        return self.input.without(*self.dropped)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        data = masked(run.input, dims=self.dropped)
        tensor, axes = data.placeholder, [data.axis(dim) for dim in self.dropped]
        for axis in axes:
            tensor = fit(tensor, axis, 1)
        return tf.squeeze(tensor, axes) if axes else tensor


@register_layer_class
class SwapAxes(Layer):
    """Lets two axes trade places.

    Output: like the input in the new order. The last fixed axis is the feature.
    """

    layer_class = "swap_axes"
    keeps_padding = True

    axis1: Axes = option(help="One axis.")
    axis2: Axes = option(help="The other.")

    def plan(self) -> Data:
        first, second = self.dim(self.axis1), self.dim(self.axis2)
        return laid_out(self.input, [{first: second, second: first}.get(dim, dim) for dim in self.input.dims])

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        return run.input.transposed(self.output.with_first().dims)


@register_layer_class
class Transpose(Layer):
    """Reorders the axes, which keep their roles.

    Output: like the input in the new order.
    """

    layer_class = "transpose"
    keeps_padding = True

    perm: Mapping[Any, Axis] | tuple[Axis, ...] = option(
        help="All axes in their new order, or a dict from the place of an axis to the axis that goes there."
    )

    def plan(self) -> Data:
        return self.input.transposed(permuted(self.input, self.perm))

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        return run.input.transposed(self.output.with_first().dims)
