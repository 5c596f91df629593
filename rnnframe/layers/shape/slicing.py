"""Layers that take a stretch of an axis."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    FrameWise,
    SlidingWindow,
    Streaming,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.layers.shape.axis_order import laid_out
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import Broadcast
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import Dim, distinct
from rnnframe.tensor.gathering import Lookup, Within, gathered, reindexed, reversed_along, spliced
from rnnframe.tensor.masking import along, masked, span_mask, where_else
from rnnframe.tensor.rows import per_row
from rnnframe.tensor.size import ceil_div
from rnnframe.tensor.windows import Slide


class AlongAxis(Layer):
    """A layer that works along one axis other than the batch."""

    axis: Axes = option("T", "The axis.")

    def own_dim(self) -> Dim:
        dim = self.dim(self.axis)
        if dim.is_batch:
            raise ConfigError(f"expected an axis other than the batch, found {self.axis!r}")
        return dim

    @property
    def along_steps(self) -> bool:
        """Whether `axis` means the steps of the enclosing loop, so that the layer sees one step at a time."""
        return self.means_steps(self.axis)

    @functools.cached_property
    def varying_dim(self) -> Dim:
        """A new dynamic dim, for an output whose lengths this layer computes."""
        return Dim.dynamic(f"{self.path}:{self.layer_class}", f"T_{self.name}")

    def integers(self, option_name: str) -> Data:
        """The template of the layer that an option names, which must hold integers."""
        template = self.template(getattr(self, option_name))
        if "int" not in template.dtype:
            raise ConfigError(f"expected integers as {option_name!r}, found {template}; use 'cast'")
        return template


@register_layer_class
class Slice(AlongAxis):
    """Takes `[slice_start:slice_end:slice_step]` along an axis. Negative bounds count from each sequence's own end.

    Output: like the input, shorter along `axis`. Bounds that fix the size give zeros where a sequence is too short.
    """

    layer_class = "slice"

    axis: Axes = option(help="The axis.")
    slice_start: int | None = option(None, "The first position.")
    slice_end: int | None = option(None, "The position after the last.")
    slice_step: int | None = option(None, "The distance between positions; -1 reverses.")
    out_dim: Dim | None = option(None, "The shorter axis's `Dim`.")

    def plan(self) -> Data:
        self.over = dim = self.own_dim()
        start, end, step = self.slice_start or 0, self.slice_end, 1 if self.slice_step is None else self.slice_step
        if step == 0:
            raise ConfigError("'slice_step' cannot be 0")
        if dim.dimension is not None:
            new = dim.resized(len(range(dim.dimension)[self.slice_start : end : step]), self.path)
        elif (step < 0 and (self.slice_start, end) != (None, None)) or (start < 0 and end is not None and end >= 0):
            raise ConfigError(f"cannot take [{self.slice_start}:{end}:{step}] of an axis whose size varies")
        elif start < 0 or (end is not None and end >= 0):
            new = dim.resized(len(range(start, end or 0, step)), self.path)
        else:
            new = self.derive(dim, lambda length: ceil_div(length - start + (end or 0), abs(step)))
        self.taken = new
        return self.input.with_replaced({dim: self.out_axis(new, self.out_dim)})

    def first_frame_centre(self, time: Dim, length: int) -> float:
        return self.slice_start or 0

    def streaming(self, time: Dim) -> Streaming:
        if time != self.over:
            return FrameWise()
        start, step = self.slice_start or 0, self.slice_step or 1
        if start < 0 or step < 0 or self.slice_end is not None:
            return looks_ahead()
        return SlidingWindow(Slide(start + 1, step))  # Each output frame is the last frame of such a window.

    def call(self, run: Call) -> Tensor:
        data, dim, start, step = run.input, self.over, self.slice_start or 0, self.slice_step or 1
        if dim.is_dynamic and self.taken.is_static:
            return reindexed(data, dim, self.taken.size, lambda i, length: start + i * step + length * (start < 0))
        if dim.is_dynamic and step < 0:
            data, step = reversed_along(data, dim), -step
        return data.placeholder[(*[slice(None)] * data.axis(dim), slice(self.slice_start, self.slice_end, step))]


@register_layer_class
class SliceNd(AlongAxis, ReadsExtents):
    """Takes a stretch that starts elsewhere for each sequence or frame. Outside the sequence it gives zeros.

    Output: batch, the further axes of `start`, the stretch, and the input's other axes. The stretch is the axis
    "stag:sliced-time:NAME". If its length differs from frame to frame, reduce it before anything changes time.
    """

    layer_class = "slice_nd"

    start: Ref | int | None = option(None, "The first position. Default: 0.")
    size: Ref | int | Dim | None = option(help="The length; a `Dim`; or None for the rest.")
    min_size: int = option(0, "The least length, where it varies.", minimum=0)
    out_spatial_dim: Dim | None = option(None, "The stretch's `Dim`.")

    def link(self) -> None:
        super().link()
        self.link_extents([self.size])

    @functools.cached_property
    def varying_dim(self) -> Dim:
        return Dim.dynamic(f"sliced-time:{self.name}:slice_nd", f"T_{self.name}")

    def plan(self) -> Data:
        data, size = self.input, self.size
        self.over = self.own_dim()
        given = [self.integers(name) for name in ("start", "size") if isinstance(getattr(self, name), Ref)]
        self.bounds = self.paired(Broadcast(given or [Data.of([], "int32")]))
        start = self.bounds.template
        self.lookup = self.paired(Lookup(data, self.over, start))
        self.taken = distinct((*data.without(self.over).dims, self.out_axis(self._stretch(), self.out_spatial_dim)))[-1]
        self.broadcasts, self.compiles = self.taken.is_static, not isinstance(size, Ref)
        result = laid_out(data, spliced(data.dims, self.over, (*self.lookup.own, self.taken))).with_first()
        if isinstance(size, Ref) or size is None:
            frames = [self.lookup.renaming[dim] for dim in start.dims if not dim.is_batch]
            if len(frames) > 1 or data.batch_dim is None:
                raise ConfigError(f"a length that varies needs one number for each sequence or frame, found {start}")
            if frames:
                self.compiles = False
                return result.with_dims(result.dims, frames[0], data.feature_dim)
        is_time = self.over == data.time_dim and result.time_dim is None and result.feature_dim != self.taken
        return result.replace(time_dim=self.taken) if is_time else result

    def _stretch(self) -> Dim:
        if isinstance(self.size, Dim):
            return self.known_dim(self.size)
        if not isinstance(self.size, int):
            return self.varying_dim
        if self.size < 0:
            raise ConfigError(f"expected a 'size' of at least 0, found {self.size}")
        return dataclasses.replace(self.new_dim(self.size, "slice"), name=self.varying_dim.name)

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Data:
        data, given = run.input, {}
        names = [name for name in ("start", "size") if isinstance(getattr(self, name), Ref)]
        values = [run[getattr(self, name)] for name in names]
        tensors = self.bounds.expanded(values) if len(values) > 1 else self.bounds.tensors(values) if values else []
        for name, tensor in zip(names, tensors, strict=True):
            given[name] = masked(self.lookup(data, self.bounds.wrap(tf.cast(tensor, tf.int32), values)))
        start = given.get("start") or given.get("size") or Data.of([], "int32", placeholder=tf.constant(0))
        first = start.placeholder if "start" in given else tf.zeros_like(start.placeholder) + (self.start or 0)
        if self.size is None:
            first = tf.maximum(first, 0)
        size, lengths = self._extent(run, start.with_placeholder(first), given.get("size"))
        index = start.with_dims((*start.dims, self.taken), placeholder=first[..., None] + tf.range(size))
        result = gathered(data, self.over, index)
        return result if lengths is None else result.replace(lengths={**result.lengths, self.taken: lengths})

    def _extent(self, run: Call, start: Data, sizes: Data | None) -> tuple[Tensor, Tensor | None]:
        """The padded size of the stretch and, if they vary, its lengths: one for each sequence or for each frame."""
        if self.taken.is_static:
            return self.taken.size, None
        if isinstance(self.size, Dim):
            return self.extent(run, self.size), self.extent_lengths(run, self.size)
        given = per_row(sizes or start, run.rows)
        if sizes:
            lengths = tf.maximum(given.placeholder, self.min_size)
            return at_least(tf.reduce_max(lengths), 1), lengths
        rest = along(given, given.batch_dim, run.input.lengths_of(self.over)) - given.placeholder
        return at_least(run.input.size(self.over), self.min_size), tf.maximum(rest, self.min_size)


@register_layer_class
class SeqLenMask(AlongAxis):
    """Puts a value into the padding, and into what lies outside a stretch.

    Output: like the input.
    """

    layer_class = "seq_len_mask"
    BOUNDS = ("start", "window_start", "window_size")

    mask_value: float = option(help="The value.")
    seq_len_source: Ref | None = option(None, "A layer whose lengths in time count, in place of the input's.")
    start: Ref | None = option(None, "The first position to keep.")
    window_start: Ref | None = option(None, "The first position of a window to keep.")
    window_size: Ref | int | None = option(None, "The size of that window.")

    def plan(self) -> Data:
        if (self.window_start is None) != (self.window_size is None):
            raise ConfigError("'window_start' and 'window_size' belong together")
        names = [name for name in self.BOUNDS if isinstance(getattr(self, name), Ref)]
        if self.along_steps and not names:
            return self.input  # A single step has no padding to mask.
        self.over = self.own_dim()
        self.bounds = {n: self.paired(Within(self.input, self.integers(n), repr(n), self.over)) for n in names}
        self.source_time = self.template(self.seq_len_source).time if self.seq_len_source else None
        return self.input

    def streaming(self, time: Dim) -> Streaming:
        return looks_ahead() if time == self.over else FrameWise()

    def call(self, run: Call) -> Data:
        data = run.input
        if self.along_steps:
            return data
        bounds: dict[str, Any] = {"window_size": self.window_size}
        for name, within in self.bounds.items():
            bounds[name] = tf.cast(within.tensor(data, run[getattr(self, name)]), tf.int32)
        measured = data
        if self.seq_len_source and self.source_time:
            measured = data.replace(lengths={self.over: run[self.seq_len_source].lengths_of(self.source_time)})
        kept = span_mask(measured, self.over, *map(bounds.get, self.BOUNDS))
        return data if kept is None else data.with_placeholder(where_else(kept, data.placeholder, self.mask_value))
