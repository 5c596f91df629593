"""Layers that repeat entries along an axis."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from operator import mul
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import Within, reindexed
from rnnframe.tensor.masking import masked
from rnnframe.tensor.reshaping import reshaped


@register_layer_class
class Tile(Layer):
    """Repeats whole axes: a b becomes a b a b.

    Output: like the input, with those axes multiplied.
    """

    layer_class = "tile"

    multiples: Mapping[Any, int] = option(help='How often, by axis, such as `{"F": 2}`.')
    out_dims: Mapping[Any, Dim] | None = option(None, "The `Dim` of each longer axis, by the axis.")

    def plan(self) -> Data:
        self.times = {self.dim(axis): times for axis, times in self.multiples.items()}
        if any(dim.is_batch or times < 1 for dim, times in self.times.items()):
            raise ConfigError(f"expected positive 'multiples' of axes other than the batch, found {self.multiples}")
        longer = {dim: self.derive(dim, partial(mul, times)) for dim, times in self.times.items()}
        named = {self.dim(axis): dim for axis, dim in (self.out_dims or {}).items()}
        return self.input.with_replaced(self.out_axes(longer, [named.get(dim) for dim in longer]))

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        data = run.input
        for dim in (dim for dim in data.lengths if dim in self.times):
            size = data.size(dim) * self.times[dim]
            data = data.replace(placeholder=reindexed(data, dim, size, lambda i, length: i % tf.maximum(length, 1)))
        return tf.tile(data.placeholder, [1 if dim in data.lengths else self.times.get(dim, 1) for dim in data.dims])


@register_layer_class
class Repeat(AlongAxis):
    """Repeats each entry along an axis, such as a phoneme for its duration: a b becomes a a b b.

    Output: batch, the longer axis, and the input's other axes.
    """

    layer_class = "repeat"

    repetitions: Ref | int = option(help="A number, or a layer with one for each entry or sequence.", minimum=1)
    out_dim: Dim | None = option(None, "The longer axis's `Dim`.")

    def plan(self) -> Data:
        self.over = dim = self.own_dim()
        data, times = self.input.with_first(dim), self.repetitions
        self.compiles = isinstance(times, int)
        if isinstance(times, int):
            longer = self.derive(dim, lambda length: length * times)
            return data.with_replaced({dim: self.out_axis(longer, self.out_dim)})
        if data.batch_dim is None:
            raise ConfigError(f"repetitions that vary need an input with a batch axis, found {data}")
        self.counts = self.paired(Within(data.with_dims(data.dims[:2]), self.integers("repetitions"), "'repetitions'"))
        self.longer = self.out_axis(self.varying_dim, self.out_dim)
        result = data.with_replaced({dim: self.longer})
        return result if dim == data.time_dim else result.with_dims(result.dims)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data | Tensor:
        data, times = run.input.with_first(self.over), self.repetitions
        if isinstance(times, int):
            axis = data.axis(self.over)
            multiples = [times if index == axis + 1 else 1 for index in range(len(data.dims) + 1)]
            copies = tf.tile(tf.expand_dims(data.placeholder, axis + 1), multiples)
            return reshaped(copies, axis, 2, [data.size(self.over) * times])
        grid = data.with_dims(data.dims[:2], placeholder=tf.zeros(list(map(data.size, data.dims[:2])), tf.int32))
        counts = tf.maximum(grid.placeholder + tf.cast(self.counts.tensor(grid, run[times]), tf.int32), 0)
        counts = masked(grid.with_placeholder(counts)).placeholder
        lengths = tf.reduce_sum(counts, 1)

        def origin(position: Tensor, length: Tensor) -> Tensor:
            return tf.searchsorted(tf.cumsum(counts, 1), position + tf.zeros_like(length), side="right")

        tensor = reindexed(data, self.over, at_least(tf.reduce_max(lengths), 1), origin)
        return run.result(tensor, lengths={self.longer: lengths})
