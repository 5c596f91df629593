"""Layers that merge several axes into one, or split one into several."""

from __future__ import annotations

import math

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError, blame
from rnnframe.layers.extents import ReadsExtents
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.data_options import AUTO
from rnnframe.tensor.dim import Dim, dims_in, distinct
from rnnframe.tensor.gathering import spliced
from rnnframe.tensor.merged_batch import into_batch, merged_batch_dim, merged_parts, out_of_batch
from rnnframe.tensor.reshaping import merged, product, split, unmerged
from rnnframe.tensor.size import ceil_div


@register_layer_class
class MergeDims(Layer):
    """Merges several axes into one.

    Output: like the input, with one axis for `axes`. It is the batch or the feature axis if that is among them.
    """

    layer_class = "merge_dims"

    axes: Axes = option(help="The axes to merge.")
    keep_order: bool = option(False, "Merge in the order of `axes`, not in that of the input.", since={6: True})
    out_dim: Dim | None = option(None, "The merged axis's `Dim`.")

    def plan(self) -> Data:
        data, dims = self.input, self.dims(self.axes)
        self.merging = dims if self.keep_order else tuple(sorted(dims, key=data.axis))
        if len(dims) < 2:
            return data.with_replaced({dim: self.out_axis(dim, self.out_dim) for dim in dims})
        self.selects_rows = data.batch_dim in dims
        self.compiles = not (self.selects_rows and any(dim.is_dynamic for dim in dims))
        place = data.feature_dim if data.feature_dim in dims else min(dims, key=data.axis)
        size = product([dim.size for dim in self.merging])
        if self.selects_rows:
            self.into = merged_batch_dim(self.merging, self.path)
        elif isinstance(size, int):
            self.into = self.new_dim(size, "feature" if place == data.feature_dim else "merged")
        else:
            self.into = next(dim for dim in dims if dim.is_dynamic).resized(size, self.path)
        self.into = self.into if self.selects_rows else self.out_axis(self.into, self.out_dim)
        result = distinct(self.into if dim == place else dim for dim in data.dims if dim == place or dim not in dims)
        if place == data.feature_dim and not self.selects_rows:
            return data.with_dims(result, data.without(*dims).time_dim, self.into)
        return data.with_dims(result, self.into if data.time_dim in dims and not self.selects_rows else AUTO)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        if len(self.merging) < 2:
            return run.result(run.input.placeholder)
        if self.selects_rows:
            return into_batch(run.input, self.into, run.rows)
        return merged(run.input, self.merging, self.into)


@register_layer_class
class CombineDims(MergeDims):
    """The same as `merge_dims`.

    Output: like the input, with one axis for `axes`.
    """

    layer_class = "combine_dims"


@register_layer_class
class SplitDims(ReadsExtents):
    """Splits one axis into several.

    Output: like the input, with `dims` in the place of `axis`. Of a split feature axis, the last one is the feature.
    """

    layer_class = "split_dims"

    axis: Axes = option(help="The axis to split.")
    sizes: tuple[int | Dim, ...] = option(help="The new sizes. One may be -1, for the rest.", aliases=("dims",))
    pad_to_multiples: bool | None = option(None, "Fill up an axis that does not divide. Default: if its size varies.")
    pad_value: float = option(0.0, "What to fill up with.")

    def link(self) -> None:
        super().link()
        self.varying = [size for size in self.sizes if isinstance(size, Dim) and size.is_dynamic]
        self.link_extents(self.varying if len(self.varying) > 1 else ())

    def plan(self) -> Data:
        data = self.input
        self.whole = dim = self.dim(self.axis)
        if (parts := merged_parts(dim)) and parts == self.sizes:
            self.selects_rows, self.into = True, parts
            return data.with_dims(spliced(data.dims, dim, parts))
        if len(self.varying) > 1 and dim.is_dynamic:
            self.into = tuple(
                x if isinstance(x, Dim) else self.new_dim(x, f"part{i}") for i, x in enumerate(self.sizes)
            )
            self.declare_pairs([(dim, dim.resized(product([part.size for part in self.into]), self.path))])
            return data.with_dims(spliced(data.dims, dim, self.into))
        given = [size.dimension or -1 if isinstance(size, Dim) else size for size in self.sizes]
        if not given or given.count(-1) > 1 or any(size < 1 and size != -1 for size in given):
            raise ConfigError(f"expected positive 'dims' and at most one -1, found {list(self.sizes)}")
        fixed = math.prod(size for size in given if size != -1)
        if dim.dimension is None and -1 not in given:
            raise ConfigError(f"expected a -1 in 'dims', as the size {dim} varies; found {list(self.sizes)}")
        fits = dim.dimension is None or (dim.dimension % fixed == 0 if -1 in given else dim.dimension == fixed)
        if not fits and not (self.pad_to_multiples and -1 in given):
            raise ConfigError(f"cannot split the axis of size {dim} in {data} into {list(self.sizes)}")
        self.selects_rows = dim.is_batch and fixed > 1
        self.into = tuple(self._new_axis(index, size, fixed) for index, size in enumerate(self.sizes))
        rest = self.into[given.index(-1)] if -1 in given else self.into[0]
        feature_dim = self.into[-1] if dim == data.feature_dim else AUTO
        return data.with_dims(spliced(data.dims, dim, self.into), rest if dim == data.time_dim else AUTO, feature_dim)

    def named_dims(self) -> list[Dim]:
        return [*super().named_dims(), *dims_in(self.sizes)]

    def _new_axis(self, index: int, size: int | Dim, fixed: int) -> Dim:
        whole = self.whole
        if isinstance(size, Dim) and not size.is_batch:
            return self.out_axis(self._new_axis(index, -1, fixed), size) if size.is_dynamic else size
        role = "feature" if whole == self.input.feature_dim and index == len(self.sizes) - 1 else f"split_dims{index}"
        if isinstance(size, int) and size != -1:
            return self.new_dim(size, role)
        if whole.dimension is not None:
            return self.new_dim(ceil_div(whole.dimension, fixed), role)
        if not self.selects_rows:
            return whole.resized(ceil_div(whole.size, fixed), self.path)
        parts = merged_parts(whole)
        if not parts and len(self.sizes) == 2 and index == 0:
            return whole  # The batch is split into sequences and their beam. `hypotheses` checks the beam's size.
        if [part.dimension or -1 for part in parts] != [
            s if isinstance(s, int) else s.dimension or -1 for s in self.sizes
        ]:
            raise ConfigError(f"the batch of {self.input} can only be split into the axes that were merged into it")
        return parts[index]

    def hypotheses(self) -> int | None:
        beam = super().hypotheses()
        if not self.selects_rows or merged_parts(self.whole):
            return beam
        if beam != self.into[1].size:
            with blame(f"layer {self.path!r}"):
                found = f"a beam of {beam}" if beam else "no beam"
                raise ConfigError(f"the batch can be split into [-1, beam size] only, and {self.input} has {found}")
        return None

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        if self.selects_rows:
            return out_of_batch(run.input, self.into, run.rows)
        if len(self.varying) > 1:
            lengths = [self.extent_lengths(run, dim) if dim.is_dynamic else dim.size for dim in self.into]
            return run.result(unmerged(run.input, self.whole, [self.extent(run, dim) for dim in self.into], lengths))
        return split(run.input, self.whole, self.into, self.pad_value)


@register_layer_class
class SplitBatchTime(Layer):
    """Takes the time axis out of the batch again, after `merge_dims` with the axes "BT".

    Output: like the input, with the batch and the time axis of `base`.
    """

    layer_class = "split_batch_time"
    selects_rows = True

    base: str = option(help="A layer from before the merge.")

    def link(self) -> None:
        super().link()
        self.template_links["base"] = self.scope.resolve(self.base)

    def plan(self) -> Data:
        base, parts = self.template("base"), merged_parts(self.input.batch_dim)
        if set(parts) != {base.batch_dim, base.time}:
            raise ConfigError(f"expected a batch that holds the batch and the time of {base}, found {self.input}")
        return self.input.with_dims(
            (*base.with_first(base.time).dims[:2], *self.input.with_first().dims[1:]), base.time
        )

    def call(self, run: Call) -> Data:
        return out_of_batch(run.input, merged_parts(self.input.batch_dim), run.rows)
