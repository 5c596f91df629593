"""Layers that join several inputs along an axis, or cut one input into parts."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from rnnframe.core.activations import Activation
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.shape.axis_order import inserted, laid_out
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import Broadcast, Concatenation, aligned
from rnnframe.tensor.axes import Axes, find_dim
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.gathering import Lookup, reindexed, renamed
from rnnframe.tensor.marked_dims import ImplicitDynSizeDim
from rnnframe.tensor.masking import masked


def _check_one_dtype(sources: Sequence[Data]) -> None:
    if not sources:
        raise ConfigError("expected at least one source in 'from'")
    if len({source.dtype for source in sources}) > 1:
        raise ConfigError(f"expected sources of one dtype, found {', '.join(map(str, sources))}")


@register_layer_class
class Stack(Layer):
    """Puts its sources side by side along a new axis.

    Output: the common shape of the sources, with one more axis.
    """

    layer_class = "stack"

    axis: int | None = option(None, "The new axis's position. Default: before the features.")
    out_spatial_dim: Dim | None = option(None, "The new axis's `Dim`.")

    def plan(self) -> Data:
        _check_one_dtype(self.sources)
        self.broadcast = self.paired(Broadcast(self.sources))
        common = self.broadcast.template
        self.added = self.out_axis(self.new_dim(len(self.sources), "stack"), self.out_spatial_dim)
        default = -2 if common.dims[-1:] == (common.feature_dim,) else -1
        return laid_out(common, inserted(common, default if self.axis is None else self.axis, self.added))

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        return tf.stack(self.broadcast.expanded(run.sources), self.output.with_first().axis(self.added))


@register_layer_class
class Concat(Layer):
    """Joins its sources along one axis of each. Along time, each sequence continues where the one before ends.

    Output: like the first source, with the sum of the sizes along that axis.
    """

    layer_class = "concat"
    ignored_options = {
        "allow_broadcast": "sources are always broadcast",
        "handle_dynamic_dims": "lengths are always respected",
    }

    operands: tuple[tuple[str, Axes], ...] = option(help="Pairs of a layer and its axis.", aliases=("from",))
    out_dim: Dim | None = option(None, "The joined axis's `Dim`.")

    def source_names(self) -> tuple[Ref, ...]:
        return tuple(Ref(name) for name, _ in self.operands)

    def plan(self) -> Data:
        sources = self.sources
        _check_one_dtype(sources)
        self.along = [find_dim(source, axis) for source, (_, axis) in zip(sources, self.operands, strict=True)]
        if any(dim.is_batch for dim in self.along):
            raise ConfigError("cannot concatenate along the batch")
        self.fixed = None
        if all(dim.is_static for dim in self.along):
            joined = self.out_axis(Dim.static(sum(dim.dimension or 0 for dim in self.along), self.path), self.out_dim)
            self.fixed = self.paired(Concatenation(sources, self.path, self.along, joined))
            return self.fixed.template
        self.widest = max(range(len(sources)), key=lambda index: len(sources[index].dims))
        first, dim = sources[self.widest], self.along[self.widest]
        self.lookups = [
            self.paired(Lookup(first, dim, source.without(own)))
            for source, own in zip(sources, self.along, strict=True)
        ]
        if any(lookup.own for lookup in self.lookups):
            raise ConfigError(f"expected sources that differ in one axis only, found {', '.join(map(str, sources))}")
        total: Any = sum((other.size for other in self.along[1:]), self.along[0].size)
        joined = next(other for other in self.along if other.is_dynamic).resized(total, self.path)
        self.joined = self.out_axis(joined, self.out_dim)
        # Values that are the same for every sequence, such as positions, stay so: they are joined as they are padded.
        self.reads_across_batch = ImplicitDynSizeDim(BATCH) in (self.common.out_shape or ())
        self.compiles = not self.reads_across_batch
        result = first.with_replaced({dim: self.joined})
        return result.with_dims(result.dims)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def _spread(self, part: Data, widest: Data) -> Data:
        """`part` in the output's order, repeated along the axes that it lacks."""
        dims = self.output.with_first().dims
        if len(part.dims) == len(dims):
            return part.transposed(dims)
        shape = [(part if dim in part.dims else widest).size(dim) for dim in dims]
        return part.with_dims(dims, placeholder=tf.broadcast_to(aligned(part, dims), shape))

    def call(self, run: Call) -> Data:
        if self.fixed:
            return self.fixed(run.sources)
        dims = self.output.with_first().dims
        widest = run.sources[self.widest]
        parts = [
            self._spread(renamed(value, {**lookup.renaming, own: self.joined}, widest), widest)
            for value, lookup, own in zip(run.sources, self.lookups, self.along, strict=True)
        ]
        lengths = [part.lengths_of(self.joined)[:, None] for part in parts]

        def origin(position: Tensor, _: Tensor) -> Tensor:
            """Skips the padding of each part that ends before the position."""
            gaps = (part.size(self.joined) - length for part, length in zip(parts[:-1], lengths, strict=False))
            ends = itertools.accumulate(lengths)
            return position + sum(tf.where(position >= end, gap, 0) for gap, end in zip(gaps, ends, strict=False))

        tensor = tf.concat([part.placeholder for part in parts], dims.index(self.joined))
        padded = parts[0].replace(placeholder=tensor, lengths={})
        if not self.reads_across_batch:
            tensor = reindexed(padded, self.joined, padded.size(self.joined), origin)
        return run.result(tensor, lengths={self.joined: tf.add_n(lengths)[:, 0]})


@register_layer_class
class Split(Layer):
    """Cuts an axis into parts, which are the sub-outputs "NAME/0", "NAME/1" and so on.

    Output: the input itself. Each part is like it, with its own size along `axis`.
    """

    layer_class = "split"

    axis: Axes = option("F", "An axis of fixed size.")
    num_splits: int | None = option(None, "The number of equal parts.", minimum=1)
    size_splits: tuple[int, ...] | None = option(None, "The size of each part. One may be -1, for the rest.")
    out_dims: tuple[Dim, ...] | None = option(None, "The `Dim` of each part.")

    def sub_output_names(self) -> Iterable[str]:
        count = len(self.out_dims or self.size_splits or ()) or self.num_splits
        if not count:
            raise ConfigError(f"the layer {self.path!r} needs 'num_splits', 'size_splits' or 'out_dims'")
        return [str(index) for index in range(count)]

    def plan(self) -> Data:
        data, names = self.input, list(self.sub_output_names())
        self.whole = self.dim(self.axis)
        total = self.whole.dimension
        if total is None:
            raise ConfigError(f"expected {self.axis!r} to name an axis of fixed size in {data}")
        stated = [-1 if dim.dimension is None else dim.dimension for dim in self.out_dims or ()]
        sizes = self.size_splits or (None if self.num_splits else stated)
        sizes = sizes or [total // len(names)] * len(names)
        self.sizes = [total - sum(sizes) - 1 if size == -1 else size for size in sizes]
        if sum(self.sizes) != total or min(self.sizes) < 0 or self.num_splits not in (None, len(names)):
            asked = self.out_dims or self.size_splits or f"{self.num_splits} equal parts"
            raise ConfigError(f"cannot split the axis of size {total} in {data} into {asked}")
        for index, name in enumerate(names):
            own = self.whole.resized(self.sizes[index], f"{self.path}/{name}")
            own = self.out_axis(own, self.out_dims[index] if self.out_dims else None)
            self.declare_sub_output(name, data.with_replaced({self.whole: own}))
        return data

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        tensors = tf.split(run.input.placeholder, self.sizes, run.input.axis(self.whole))
        for name, tensor in zip(self.sub_output_names(), tensors, strict=True):
            run.emit(name, tensor)
        return run.input


@register_layer_class
class Gating(Layer):
    """Multiplies the first half of the features by the second, each after its activation: a gated linear unit.

    Output: like the input, with half of the features.
    """

    layer_class = "gating"

    activation: str | None = option(help="For the first half.")
    gate_activation: str | None = option("sigmoid", "For the second half.")

    def plan(self) -> Data:
        data = self.input
        self.functions = Activation(self.activation), Activation(self.gate_activation)
        if data.sparse or data.width % 2:
            raise ConfigError(f"expected an even number of features, found {data}")
        return data.with_replaced({data.features: self.out_axis(self.new_dim(data.width // 2), self.common.out_dim)})

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        is_unbounded = any(function.is_unbounded for function in self.functions)
        data = (masked(run.input, 1) if is_unbounded else run.input).with_last(self.input.features)
        values, gates = tf.split(data.placeholder, 2, -1)
        tensor = self.functions[0](values) * self.functions[1](gates)
        return data.with_replaced({data.features: self.output.features}, placeholder=tensor)
