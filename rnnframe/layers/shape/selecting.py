"""Layers that keep some entries of an axis and drop the others."""

from __future__ import annotations

import functools

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import Within
from rnnframe.tensor.masking import masked, sequence_mask
from rnnframe.tensor.reshaping import merged
from rnnframe.tensor.selecting import kept_entries


@register_layer_class
class Remove(AlongAxis):
    """Removes one label wherever it occurs.

    Output: like the input, with shorter sequences.
    """

    layer_class = "remove"
    defines_type = True

    symbol: int = option(help="The label to remove.")

    def plan(self) -> Data:
        self.over = self.own_dim()
        if "int" not in self.input.dtype or set(self.input.dims) != {self.input.batch_dim, self.over}:
            raise ConfigError(f"expected a sequence of labels, found {self.input}")
        self.kept = self.common.out_dim or self.varying_dim
        return self.input.with_first().with_replaced({self.over: self.kept})

    def call(self, run: Call) -> Data:
        flags = masked(run.input.with_placeholder(tf.not_equal(run.input.placeholder, self.symbol))).placeholder
        return kept_entries(run.input, self.over, flags, self.kept, run.environment.fixed_shapes)


@register_layer_class
class BooleanMask(Layer):
    """Keeps the positions at which a mask is true. Padding is never kept.

    Output: one axis in the place of `dims`, then the input's other axes.
    """

    layer_class = "boolean_mask"
    defines_type = True

    mask: Ref = option(help="The flags, over the axes `dims`.")
    axes: Axes = option(help="The axes to select from, the last one varying fastest.", aliases=("dims",))

    @functools.cached_property
    def kept(self) -> Dim:
        return self.common.out_dim or Dim.dynamic(f"{self.path}:mask", f"T_{self.name}")

    def plan(self) -> Data:
        data, mask = self.input, self.template(self.mask)
        self.over = self.dims(self.axes)
        if mask.dtype != "bool" or not self.over:
            raise ConfigError(f"expected flags as 'mask' and at least one axis in 'dims', found {mask}")
        self.flags = data.with_dims(dict.fromkeys([*(dim for dim in data.dims if dim.is_batch), *self.over]))
        self.within = self.paired(Within(self.flags, mask, "a 'mask'"))
        self.keeps_batch = data.batch_dim is not None and data.batch_dim not in self.over
        self.reads_across_batch, self.compiles = data.batch_dim in self.over, self.keeps_batch
        rest = data.without(*self.over)
        if rest.dynamic_dims and self.reads_across_batch:
            raise ConfigError(f"expected 'dims' with the batch to hold all axes of {data} whose size varies")
        return rest.with_dims((self.kept, *rest.dims), self.kept)

    def call(self, run: Call) -> Data:
        data = run.input.with_first(*self.over) if self.keeps_batch else run.input
        data = data.transposed((*self.flags.dims, *data.without(*self.flags.dims).dims))
        if not self.keeps_batch:
            data = data.transposed((*self.over, *data.without(*self.over).dims))
        shape = [data.size(dim) for dim in data.dims if dim in self.flags.dims]
        flags = data.with_dims(data.dims[: len(shape)], placeholder=tf.ones(shape, tf.bool))
        valid = sequence_mask(flags)
        chosen = flags.placeholder & self.within.tensor(flags, run[self.mask]) & (True if valid is None else valid)
        if not self.keeps_batch:
            return self.output.replace(placeholder=tf.boolean_mask(data.placeholder, chosen))
        lengths = {dim: value for dim, value in data.lengths.items() if dim not in self.over}
        flat = merged(data.replace(lengths=lengths), self.over, self.kept)
        chosen = tf.reshape(chosen, [shape[0], flat.size(self.kept)])
        return kept_entries(flat, self.kept, chosen, self.kept, run.environment.fixed_shapes)
