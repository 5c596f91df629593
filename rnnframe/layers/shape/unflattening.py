"""Layers that restore axes which were flattened into the batch or into time."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import gathered, spliced
from rnnframe.tensor.masking import along
from rnnframe.tensor.merged_batch import merged_parts, out_of_batch


@register_layer_class
class UnflattenBatch(Layer):
    """Undoes `flatten_batch`, or `merge_dims` into the batch.

    Output: the axes that were merged into the batch, then the input's others.
    """

    layer_class = "unflatten_batch"
    selects_rows = True

    def plan(self) -> Data:
        data, parts = self.input, merged_parts(self.input.batch_dim)
        if not parts:
            raise ConfigError(f"expected a batch into which other axes were merged, found {data}")
        return data.with_dims((*parts, *data.with_first().dims[1:]))

    def call(self, run: Call) -> Data:
        return out_of_batch(run.input, merged_parts(self.input.batch_dim), run.rows)


@register_layer_class
class UnflattenNd(Layer):
    """Splits each sequence into several axes, whose lengths differ from sequence to sequence.

    Output: like the input, with `num_axes` axes in the place of `in_dim`.
    """

    layer_class = "unflatten_nd"
    compiles = False

    sizes: Ref = option(help="Each sequence's lengths along the new axes, as [B, num_axes].")
    num_axes: int = option(help="The number of new axes. The last one varies fastest.", minimum=1, maximum=8)
    in_dim: Axes = option("T", "The axis to split.")
    out_dims: tuple[Dim | None, ...] | None = option(None, "The new axes.")
    declare_same_sizes_as: Mapping[int, Ref] | None = option(None, "For some new axes, a layer whose time axis it is.")

    @functools.cached_property
    def _own_dims(self) -> list[Dim]:
        return [Dim.dynamic(f"{self.path}:unflatten-nd:{i}", f"T_{self.name}{i}") for i in range(self.num_axes)]

    def plan(self) -> Data:
        sizes, given = self.template(self.sizes), self.out_dims or [None] * self.num_axes
        self.over = self.dim(self.in_dim)
        if not sizes.batch_dim or sizes.shape != (self.num_axes,) or "int" not in sizes.dtype:
            raise ConfigError(f"expected integers [B, {self.num_axes}] as 'sizes', found {sizes}")
        if len(given) != self.num_axes or self.over.is_batch:
            raise ConfigError(f"expected an 'in_dim' other than the batch, and {self.num_axes} 'out_dims'")
        same = {axis: self.template(name).time for axis, name in (self.declare_same_sizes_as or {}).items()}
        self.into = [same.get(axis) or given[axis] or own for axis, own in enumerate(self._own_dims)]
        return self.input.with_dims(spliced(self.input.dims, self.over, self.into)).with_first()

    def call(self, run: Call) -> Data:
        sizes = tf.unstack(tf.maximum(tf.cast(run[self.sizes].placeholder, tf.int32), 0), self.num_axes, 1)
        lengths = dict(zip(self.into, sizes, strict=True))
        padded = {dim: value.size(dim) for value in run.links.values() for dim in value.dynamic_dims}
        index = Data.of((self.output.dims[0], *self.into), "int32")
        place = 0
        for dim, length in lengths.items():
            size = dim.dimension or padded.get(dim, tf.maximum(tf.reduce_max(length), 1))
            place = place * along(index, index.batch_dim, length) + along(index, dim, tf.range(size))
        lengths = {dim: length for dim, length in lengths.items() if dim.is_dynamic}
        return gathered(run.input, self.over, index.replace(placeholder=place, lengths=lengths))
