"""Layers that read or write at given positions, and layers that find positions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    FrameWise,
    Streaming,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axes, find_dim
from rnnframe.tensor.data import Data, at_least, dense, labels
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.gathering import Lookup, gathered, scattered, spliced
from rnnframe.tensor.masking import count_valid, fit, lowest, masked, sequence_mask, where_else
from rnnframe.tensor.reshaping import product, reshaped
from rnnframe.tensor.rows import per_row


@register_layer_class
class Gather(AlongAxis):
    """Takes the entries at given positions along an axis. Outside the sequence it gives zeros.

    Output: like the input, with the axes that only `position` has in the place of `axis`.
    """

    layer_class = "gather"
    broadcasts = True
    pairs_axes = True

    axis: Axes = option(help="The axis.")
    position: Ref | int = option(help="A layer, or a number, which counts from the end if it is negative.")
    clip_to_valid: bool = option(False, "Outside the sequence, give its nearest entry.")

    def plan(self) -> Data:
        data = self.input
        self.over = dim = self.dim(self.axis)
        if dim.is_batch:
            return self._plan_across_batch()
        if isinstance(self.position, int):
            size = dim.dimension
            if size is not None and not -size <= self.position < size and not self.clip_to_valid:
                raise ConfigError(f"there is no position {self.position} along the axis of size {size} in {data}")
            return data.without(dim).with_first()
        self.lookup = self.paired(Lookup(data, dim, self.integers("position"), self.pairs_axes))
        return data.with_dims(spliced(data.dims, dim, self.lookup.own)).with_first()

    def _plan_across_batch(self) -> Data:
        self.reads_across_batch, self.broadcasts = True, False
        position = self.integers("position") if isinstance(self.position, Ref) else Data.of([], "int32")
        rest = self.input.without(self.over)
        if position.batch_dim and rest.dynamic_dims:
            if position.shape or len(rest.dynamic_dims) > 1:
                raise ConfigError(f"expected one 'position' for each sequence and one time axis, found {position}")
            rest = rest.with_replaced({rest.dynamic_dims[0]: self.varying_dim})
        return rest.with_dims(distinct((*position.with_first().dims, *rest.dims)))

    def _across_batch(self, run: Call) -> Data:
        data, count = masked(run.input), run.input.size(self.over)
        index = tf.cast(run[self.position].placeholder if isinstance(self.position, Ref) else self.position, tf.int32)
        index += count if isinstance(self.position, int) and self.position < 0 else 0
        inside = tf.clip_by_value(index, 0, count - 1)
        valid = tf.equal(index, inside) | self.clip_to_valid
        tensor = where_else(valid[(..., *[None] * len(data.shape))], tf.gather(data.placeholder, inside), 0)
        if self.varying_dim not in self.output.dims:
            return run.result(tensor)
        return run.result(tensor, lengths={self.varying_dim: tf.gather(data.lengths_of(data.dynamic_dims[0]), inside)})

    def streaming(self, time: Dim) -> Streaming:
        return looks_ahead() if time == self.over else FrameWise()

    def call(self, run: Call) -> Data:
        data = run.input
        if self.over.is_batch:
            return self._across_batch(run)
        if isinstance(self.position, Ref):
            index = self.lookup(data, run[self.position])
        elif self.position >= 0:
            index = Data.of([], "int32", placeholder=tf.constant(self.position))
        elif self.over in data.lengths:
            index = Data.of(data.dims[:1], "int32", placeholder=data.lengths[self.over] + self.position)
        else:
            index = Data.of([], "int32", placeholder=tf.convert_to_tensor(data.size(self.over) + self.position))
        return gathered(data, self.over, index, clip=self.clip_to_valid)


@register_layer_class
class GatherNd(Gather):
    """A `gather` along the first axis after the batch.

    Output: the axes of `position`, then the input's remaining ones.
    """

    layer_class = "gather_nd"
    pairs_axes = False
    axis = "except_batch:0"


@register_layer_class
class ScatterNd(AlongAxis, ReadsExtents):
    """Adds up the entries along one axis at given positions along a new one: the inverse of `gather`.

    Output: the axes of `position` with the new one for `position_axis`, then the input's remaining ones.
    """

    layer_class = "scatter_nd"
    ignored_options = {"filter_invalid_indices": "positions that do not exist are always left out"}
    axis = "T"

    position: Ref = option(help="Where each entry goes.")
    position_axis: Axes = option(help="The axis of `position` that is summed over.")
    output_dim_via_time_from: Ref | None = option(None, "A layer whose time axis is the new one.")
    out_spatial_dim: Dim | None = option(None, "The new axis's `Dim`.")

    def link(self) -> None:
        super().link()
        self.link_extents([] if self.output_dim_via_time_from else [self.out_spatial_dim])

    def plan(self) -> Data:
        data, position = self.input, self.integers("position")
        self.over = find_dim(position, self.position_axis)
        if self.output_dim_via_time_from is not None:
            self.model = self.template(self.output_dim_via_time_from).time
        elif self.out_spatial_dim is not None:
            self.model = self.known_dim(self.out_spatial_dim)
        else:
            raise ConfigError("expected 'output_dim_via_time_from' or an 'out_spatial_dim'")
        if self.over.is_batch:
            raise ConfigError(f"expected a 'position_axis' other than the batch, found {position}")
        if position.batch_dim is None and (data.batch_dim or self.model.is_dynamic):
            position = position.with_dims((BATCH, *position.dims))
        if data.dtype in ("bool", "string"):
            raise ConfigError(f"expected numbers, found {data}; use 'cast'")
        self.lookup = self.paired(Lookup(position, None, data))
        others = (*position.without(self.over).dims, *self.lookup.own)
        self.added = distinct((*others, self.out_axis(self.model, self.out_spatial_dim)))[-1]
        dims = (*spliced(position.dims, self.over, [self.added]), *self.lookup.own)
        return data.with_dims(dims, next((d for d in dims if d.is_dynamic), None)).with_first()

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Data:
        position = per_row(run[self.position], run.rows) if self.output.batch_dim else run[self.position]
        data = self.lookup(position, run.input)
        dims = (*position.dims, *self.lookup.own)
        shape = [(position if dim in position.dims else data).size(dim) for dim in dims]
        data = data.replace(dims=dims, placeholder=tf.broadcast_to(aligned(data, dims), shape))
        if self.output_dim_via_time_from is None:
            return scattered(data, self.over, position, self.added, self.extent(run, self.added))
        model = run[self.output_dim_via_time_from]
        result = scattered(data, self.over, position, self.added, model.size(self.model))
        return result.replace(
            lengths={**result.lengths, **({self.added: model.lengths_of(self.model)} if self.added.is_dynamic else {})}
        )


@register_layer_class
class SearchSorted(Layer):
    """Finds where values would have to be inserted into a sorted sequence.

    Output: an integer for each of `values`.
    """

    layer_class = "search_sorted"
    takes_sources = False

    sorted_sequence: Ref = option(help="Ascending along `axis`.")
    values: Ref = option(help="What to look for.")
    axis: Axes = option("T", "The axis of `sorted_sequence`.")
    side: Literal["left", "right"] = option("left", "Before or after entries that are equal.")

    def plan(self) -> Data:
        table, values = self.template(self.sorted_sequence), self.template(self.values)
        if table.dtype != values.dtype:
            raise ConfigError(f"expected 'sorted_sequence' and 'values' of one dtype, found {table} and {values}")
        self.over = find_dim(table, self.axis)
        self.lookup = self.paired(Lookup(table, self.over, values))
        own = values.with_replaced(self.lookup.renaming)
        return own.with_dims(dict.fromkeys((*own.dims, *table.without(self.over).dims)), **dense("int32")).with_first()

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Tensor:
        table = run[self.sorted_sequence]
        values = self.lookup(table, run[self.values])
        kept = self.output.with_first().dims
        dims = distinct((*kept, self.over))
        entries = aligned(table, dims, {self.over: dims[-1]})
        before = (tf.less if self.side == "left" else tf.less_equal)(entries, aligned(values, dims))
        if (mask := sequence_mask(table, [self.over])) is not None:
            before &= aligned(table.replace(placeholder=mask), dims, {self.over: dims[-1]})
        return tf.reduce_sum(tf.cast(before, tf.int32), -1)


@register_layer_class
class TopK(AlongAxis):
    """Gives the largest values along some axes, largest first. Where a sequence has too few, it gives zeros.

    Output: like the input without `axis`, then `k`. Their positions are "NAME/indices", or for a list of axes
    "NAME/indices0" and so on.
    """

    layer_class = "top_k"
    ignored_options = {"sorted": "the values are always sorted"}

    axis: Axes = option(help="One axis or a list.")
    k: int | Ref = option(help="How many: a number, or a layer with one number.", minimum=1)
    k_dim: Dim | None = option(None, "The new axis's `Dim`.")

    def sub_output_names(self) -> Iterable[str]:
        return [f"indices{i}" for i in range(len(self.axis))] if isinstance(self.axis, tuple) else ["indices"]

    def plan(self) -> Data:
        data = self.input
        self.over = tuple(map(self.dim, self.axis if isinstance(self.axis, tuple) else [self.axis]))
        total = product([dim.size for dim in self.over])
        if data.batch_dim in self.over or len(set(self.over)) < len(self.over) or data.dtype in ("bool", "string"):
            raise ConfigError(f"expected numbers and distinct axes other than the batch, found {self.axis!r} in {data}")
        self.compiles = isinstance(self.k, int)
        if isinstance(self.k, Ref) and self.integers("k").dims:
            raise ConfigError(f"expected one number as 'k', found {self.template(self.k)}")
        added = self.out_axis(
            self.new_dim(self.k, "top_k") if isinstance(self.k, int) else self.varying_dim, self.k_dim
        )
        if isinstance(total, int) and isinstance(self.k, int) and total < self.k:
            raise ConfigError(f"cannot take the {self.k} largest of {total} values")
        result = data.with_dims((*data.without(*self.over).dims, added), feature_dim=None)
        for name, dim in zip(self.sub_output_names(), self.over, strict=True):
            self.declare_sub_output(name, result.replace(**labels(dim.dimension)))
        return result

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        data = run.input.with_last(*self.over)
        extents, axis = [data.size(dim) for dim in self.over], len(data.dims) - len(self.over)
        least = lowest(data.placeholder.dtype)
        flat = reshaped(masked(data, least, self.over).placeholder, axis, len(extents), [product(extents)])
        k = self.k if isinstance(self.k, int) else tf.maximum(tf.cast(run[self.k].placeholder, tf.int32), 0)
        if any(dim.is_dynamic for dim in self.over) or isinstance(self.k, Ref):
            size = at_least(product(extents), k) if isinstance(k, int) else tf.maximum(product(extents), k)
            flat = where_else(tf.range(size) < product(extents), fit(flat, axis, size), least)
        values, index = tf.math.top_k(flat, k)
        exists = tf.range(k) < reshaped(count_valid(data, self.over), axis, len(extents), [1])
        for name, extent in reversed(list(zip(self.sub_output_names(), extents, strict=True))):
            run.emit(name, where_else(exists, index % at_least(extent, 1), 0))
            index //= at_least(extent, 1)
        return where_else(exists, values, 0)
