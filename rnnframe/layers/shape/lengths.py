"""Layers that give lengths and positions."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.constants import FromOptions
from rnnframe.layers.extents import ReadsExtents
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_SEQUENCE_LENGTH
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, at_least, dense, sizes
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import per_row


def _kind(dtype: Any, sparse: bool = False, classes: int | None = None) -> dict[str, Any]:
    return {**dense(dtype_name(dtype)), **({"sparse": True, "sparse_dim": classes} if sparse else {})}


class Measuring(AlongAxis, ReadsExtents):
    """A layer that needs only the size of `axis`. If that is a `Dim`, the input need not have it."""

    def link(self) -> None:
        super().link()
        self.link_extents([self.axis])

    def source_names(self) -> tuple[Ref, ...]:
        return () if isinstance(self.axis, Dim) and self.common.sources is None else super().source_names()

    def plan_measured(self) -> Data:
        """Find the axis, as `self.over`, and give the template that has it."""
        axis = self.axis
        self.is_own = not isinstance(axis, Dim) or bool(self.source_layers and axis.among(self.input.dims))
        if self.is_own or not isinstance(axis, Dim):
            self.drop_extent(axis)
            self.over = self.dim(axis)
            return self.input
        self.over = self.known_dim(axis)
        return Data.of([BATCH, self.over] if self.over.is_dynamic else [self.over])

    def size(self, run: Call, dim: Dim) -> Tensor:
        return run.input.size(dim) if self.is_own else self.extent(run, dim)


@register_layer_class
class Length(Measuring):
    """Gives each sequence's length.

    Output: one number for each sequence; for an axis of fixed size, one number in all.
    """

    layer_class = "length"
    ignored_options = {"sparse": "lengths serve as numbers and as positions alike"}

    dtype: Any = option("int32", "The output's dtype.")
    add_time_axis: bool = option(False, "Add a time axis of size 1.")

    def plan(self) -> Data:
        data = self.plan_measured()
        self.reads_across_batch = self.over.is_batch
        batch = [data.batch_dim] if self.over.is_dynamic and data.batch_dim else []
        time = [self.new_dim(1, "time")] if self.add_time_axis else []
        return Data.of((*batch, *time), time_dim=time[0] if time else None, **_kind(self.dtype))

    def call(self, run: Call) -> Tensor:
        if self.output.batch_dim is None:
            length = self.size(run, self.over)
        else:
            length = run.input.lengths_of(self.over) if self.is_own else self.extent_lengths(run, self.over)
        length = tf.cast(length, self.output.dtype)
        return length[..., None] if self.add_time_axis else length


@register_layer_class
class RangeInAxis(Measuring):
    """Numbers the entries along an axis from 0. Along a loop's time, that is the step.

    Output: that axis alone, after the batch if its size varies.
    """

    layer_class = "range_in_axis"

    axis: Axes = option(help="The axis.")
    dtype: Any = option("int32", "The output's dtype.")
    sparse: bool = option(False, "Give labels.")
    keepdims: Literal[False] = option(False, "The input's other axes are never kept.")
    unbroadcast: Literal[False] = option(False, "Nor is the output repeated along them.")

    def plan(self) -> Data:
        if self.source_layers and not isinstance(self.axis, Dim) and self.along_steps:
            self.declare_state("step", Data.of([BATCH], "int32"))
            return Data.of([BATCH], **_kind(self.dtype, self.sparse))
        data, dim = self.plan_measured(), self.over
        self.reads_across_batch = dim.is_batch
        batch = [data.batch_dim] if dim.is_dynamic and data.batch_dim else []
        return Data.of((*batch, dim), **_kind(self.dtype, self.sparse, dim.dimension))

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Tensor:
        if self.states:
            step = run.state_vars["step"]
            step.set_final_value(step.read() + 1)
            return tf.cast(step.read(), self.output.dtype)
        numbers = tf.cast(tf.range(self.size(run, self.over)), self.output.dtype)
        return tf.broadcast_to(numbers, [self.size(run, dim) for dim in self.output.dims])

    def call_sequence(self, run: Call) -> Tensor:
        return tf.cast(run.frames.copied_step, self.output.dtype)


@register_layer_class
class RangeFromLength(AlongAxis):
    """Gives 0, 1, ..., n - 1, where n is the input's value for that sequence.

    Output: a sequence of length n; for an input over time, one for each frame.
    """

    layer_class = "range_from_length"
    compiles = False
    axis = "T"

    dtype: Any = option("int32", "The output's dtype.")
    sparse: bool = option(False, "Give labels.")
    out_spatial_dim: Dim | None = option(None, "The axis's `Dim`.")

    def plan(self) -> Data:
        data, self.over = self.input, self.out_axis(self.varying_dim, self.out_spatial_dim)
        frames = data.without(data.batch_dim).dims
        if len(frames) > 1 or "int" not in data.dtype:
            raise ConfigError(f"expected one integer for each sequence or frame, found {data}")
        dims = (data.batch_dim or BATCH, *frames, self.over)
        return Data.of(dims, time_dim=dims[1], **_kind(self.dtype, self.sparse))

    def call(self, run: Call) -> Data:
        lengths = tf.maximum(tf.cast(masked(per_row(run.input, run.rows)).placeholder, tf.int32), 0)
        numbers = tf.cast(tf.range(at_least(tf.reduce_max(lengths), 1)), self.output.dtype)
        return run.result(tf.broadcast_to(numbers, [*sizes(lengths), *sizes(numbers)]), lengths={self.over: lengths})


@register_layer_class
class Range(FromOptions):
    """Gives evenly spaced numbers, as Python's `range` does.

    Output: one axis of fixed size, and no batch axis.
    """

    layer_class = "range"

    limit: int | float = option(help="The end, which is not included.")
    start: int | float = option(0, "The first number.")
    delta: int | float = option(1, "The distance between numbers.")
    dtype: Any = option(None, "Default: int32 or float32, by the numbers.")
    sparse: bool = option(False, "Give labels.")
    out_spatial_dim: Dim | None = option(None, "The axis's `Dim`.")

    def plan(self) -> Data:
        if not self.delta or not 0 < (self.limit - self.start) / self.delta <= MAX_SEQUENCE_LENGTH:
            found = f"from {self.start} to {self.limit} by {self.delta}"
            raise ConfigError(f"expected a range of 1 to {MAX_SEQUENCE_LENGTH:,} numbers, found one {found}")
        self.numbers = np.arange(self.start, self.limit, self.delta)
        dim = self.out_axis(self.new_dim(len(self.numbers), "range"), self.out_spatial_dim)
        dtype = self.dtype or ("int32" if self.numbers.dtype.kind == "i" else "float32")
        return Data.of([dim], **_kind(dtype, self.sparse, int(self.numbers.max()) + 1))

    def call(self, run: Call) -> Tensor:
        return tf.constant(self.numbers.astype(self.output.dtype))
