"""The building blocks of attention over another sequence: products, the softmax over time, and the weighted sum."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.contraction import Contraction
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import Broadcast
from rnnframe.tensor.axes import Axes, Axis, find_dims
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim, dims_in
from rnnframe.tensor.masking import masked_softmax, sequence_mask, span_mask
from rnnframe.tensor.matching import match_dims


class Contracting(Layer):
    """A layer whose work is one `Contraction`."""

    broadcasts = True
    contraction: Contraction

    @property
    def operands(self) -> Sequence[Layer | None]:
        """The layers whose values are the left and the right operand."""
        raise NotImplementedError

    def fastest_order(self, source: Layer) -> tuple[Dim, ...] | None:
        if self.inputs.count(source) != 1 or source not in self.operands:
            return None
        return self.contraction.fastest_order(self.operands.index(source), source.output)

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return math.prod(size(dim) for dim in (*self.contraction.template.dims, *self.contraction.reduced[0]))


@register_layer_class
class Dot(Contracting):
    """The product of two sources, summed over one or more axes of each. Labels count as one-hot vectors.

    Output: the axes that both have, then `var1`, then `var2`. Before `behavior_version` 14, axes of one size count
    as the same.
    """

    layer_class = "dot"
    is_product = True
    ignored_options = {"debug": "the shape dump shows the shapes", "use_mask": "padding never enters a sum"}

    reduce: Axes | None = option(None, "The axes of both sources to sum over, in place of `red1` and `red2`.")
    red1: Axes | None = option(-1, "The first source's axes to sum over.", since={3: None})
    red2: Axes | None = option(-2, "The second source's axes to sum over.", since={3: None})
    var1: Axes | None = option(
        -2, 'The first source\'s own axes; "auto" are those that the other lacks.', since={3: "auto"}
    )
    var2: Axes | None = option(-1, "The second source's own axes.", since={3: "auto"})
    add_var2_if_empty: bool = option(True, "Add an axis of size 1 if `var2` is empty.", since={3: False})

    def plan(self) -> Data:
        if len(self.sources) != 2:
            raise ConfigError(f"expected two sources, found {len(self.sources)}")
        red1, red2, var1, var2 = self.red1, self.red2, self.var1, self.var2
        if self.reduce is not None:
            red1 = red2 = self.reduce
            var1, var2 = (getattr(self, name) if name in self.given_options else "auto" for name in ("var1", "var2"))
        elif self.scope.behavior_version >= 3 and not {"red1", "red2"} <= self.given_options:
            raise ConfigError("expected the option 'reduce', or both 'red1' and 'red2'")
        self.classes = list(map(_classes_in, self.sources, (red1, red2)))
        self.is_product = not any(self.classes)
        left, right = (x.with_features(dim) if dim else x for x, dim in zip(self.sources, self.classes, strict=True))
        own = [None if axes == "auto" else find_dims(source, axes) for source, axes in ((left, var1), (right, var2))]
        reduced = find_dims(left, red1), find_dims(right, red2)
        if self.scope.behavior_version >= 14 and own == [None, None]:
            # From this version on, two axes are shared only if they are the same dim, and not if their sizes agree.
            kept = [x.without(x.batch_dim, *dims).dims for x, dims in zip((left, right), reduced, strict=True)]
            shared = {dim.original for dim in kept[0]} & {dim.original for dim in kept[1]}
            own = [tuple(dim for dim in dims if dim.original not in shared) for dims in kept]
        self.contraction = self.paired(Contraction(left, right, reduced, (own[0], own[1])))
        template = self.contraction.template
        self.unit = self.new_dim(1) if self.add_var2_if_empty and not self.contraction.own_dims[1] else None
        return template.with_dims((*template.dims, self.unit), feature_dim=self.unit) if self.unit else template

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    @property
    def operands(self) -> Sequence[Layer | None]:
        return self.source_layers

    def call(self, run: Call) -> Data:
        result = self.contraction(*map(_one_hot, run.sources, self.classes))
        if self.unit is None:
            return result
        return result.replace(dims=(*result.dims, self.unit), placeholder=result.placeholder[..., None])


def _classes_in(source: Data, axes: Axes | None) -> Dim | None:
    """The one of `axes` that stands for the classes of the source's labels."""
    absent = (dim for dim in dims_in(axes) if not dim.among(source.dims))
    return next((dim for dim in absent if source.sparse and dim.size == source.sparse_dim), None)


def _one_hot(value: Data, classes: Dim | None) -> Data:
    if classes is None:
        return value
    return value.with_features(classes).with_placeholder(tf.one_hot(value.placeholder, classes.size))


@register_layer_class
class SoftmaxOverSpatial(Layer):
    """Turns energies into attention weights that sum to 1 over the valid frames. An empty sequence gets zeros.

    Output: like the input.
    """

    layer_class = "softmax_over_spatial"
    ignored_options = {"use_time_mask": "a sequence gives what it gives alone, where it has no padding"}

    axis: Axis | None = option(None, "The axis to normalise over. Default: time.")
    energy_factor: float | None = option(None, "Multiplies the energies first.")
    start: Ref | None = option(None, "Frames before this position get no weight.")
    window_start: Ref | int | None = option(None, "The first frame of a window, outside which frames get no weight.")
    window_size: Ref | int | None = option(None, "The window's size.")
    log_space: bool = option(False, "Give the weights' logarithms.")

    def guess(self) -> Guess | None:
        """The template needs only the energies. The window may depend on the previous step's weights, in a cycle."""
        is_known = all(layer.is_planned for layer in self.source_layers)
        return (Confidence.SOME_INPUTS, self.input) if is_known else None

    def plan(self) -> Data:
        self.over = self.input.time if self.axis is None else self.dim(self.axis)
        if (self.window_start is None) != (self.window_size is None):
            raise ConfigError("expected 'window_start' and 'window_size' together")
        template = self.input.with_first().with_last(self.over)
        self.bounds = self.paired(Broadcast([template, *(layer.output for layer in self.links.values())]))
        if set(self.bounds.template.dims) != set(template.dims):
            raise ConfigError(f"expected positions that broadcast against the energies {self.input}")
        return template

    def streaming(self, time: Dim) -> Streaming:
        return looks_ahead() if time == self.over else FrameWise()

    def call(self, run: Call) -> Data:
        energy = run.input.with_last(self.over)
        tensor = energy.placeholder * self.energy_factor if self.energy_factor else energy.placeholder
        return energy.with_placeholder(masked_softmax(tensor, self._mask(run, energy), self.log_space))

    @property
    def gives_extreme_values(self) -> bool:
        return self.log_space

    def _mask(self, run: Call, energy: Data) -> Tensor | None:
        tensors = dict(zip(run.links, self.bounds.tensors([energy, *run.links.values()])[1:], strict=True))
        start, first, size = (
            tf.cast(tensors[x], tf.int32) if isinstance(x, Ref) else x
            for x in (self.start, self.window_start, self.window_size)
        )
        return span_mask(energy, self.over, start, first, size)


@register_layer_class
class GenericAttention(Contracting):
    """The sum over time of `weights` times `base`. Axes that both have, such as heads, are paired.

    Output: the paired axes, the other axes of `weights`, and those of `base`.
    """

    layer_class = "generic_attention"
    is_product = True
    takes_sources = False

    weights: Ref = option(help="The attention weights.")
    base: Ref = option(help="The values.")
    auto_squeeze: bool = option(True, "Drop axes of size 1 that only `weights` has.")

    def source_names(self) -> tuple[Ref, ...]:
        return ()

    def plan(self) -> Data:
        self.contraction = self.paired(
            weighted_sum(self.template(self.weights), self.template(self.base), self.auto_squeeze)
        )
        return self.contraction.template

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    @property
    def operands(self) -> Sequence[Layer | None]:
        return self.links[self.weights], self.links[self.base]

    def call(self, run: Call) -> Data:
        return self.contraction(run[self.weights], run[self.base])


def weighted_sum(weights: Data, base: Data, squeeze: bool = True) -> Contraction:
    time = base.time
    over = match_dims(base, weights, [time], weights.dynamic_dims).get(time) or (
        time if time in weights.dims else weights.time
    )
    rest = [dim for dim in weights.dims if dim != over]
    paired = match_dims(weights, base, rest, [dim for dim in base.frame_dims if dim != time], pair_lengths=False)
    own_weights = [dim for dim in rest if dim not in paired and not dim.is_batch and not (squeeze and dim.size == 1)]
    own_base = [dim for dim in base.dims if dim != time and dim not in paired.values() and not dim.is_batch]
    return Contraction(weights, base, ([over], [time]), (own_weights, own_base))


class WholeAttention(Contracting):
    """Energies, softmax and weighted sum in one layer. The input is the query. It has the sub-output "weights"."""

    base: Ref = option(help="The values.")
    base_ctx: Ref = option(help="The keys.")

    @property
    def operands(self) -> Sequence[Layer | None]:
        return None, self.links[self.base]

    def plan_energies(self, query: Data, keys: Data) -> Data:
        raise NotImplementedError

    def energies(self, run: Call, keys: Data) -> Data:
        raise NotImplementedError

    def sub_output_names(self) -> Iterable[str]:
        return ["weights"]

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return super().multiply_adds(size) + math.prod(map(size, self.energy.dims), start=self.input.width)

    def plan(self) -> Data:
        keys = self.template(self.base_ctx)
        if self.input.sparse or self.input.width != keys.width:
            raise ConfigError(f"expected a query with the {keys.width} features of the keys {keys}, found {self.input}")
        self.time = keys.time
        self.energy = self.plan_energies(self.input, keys)
        self.declare_sub_output("weights", self.energy.with_last(self.time))
        self.contraction = self.paired(weighted_sum(self.energy, self.template(self.base)))
        return self.contraction.template

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        energy = self.energies(run, run[self.base_ctx]).with_last(self.time)
        weights = energy.with_placeholder(masked_softmax(energy.placeholder, sequence_mask(energy, [self.time])))
        run.emit("weights", weights)
        return self.contraction(weights, run[self.base])


@register_layer_class
class DotAttention(WholeAttention):
    """Attention whose energies are the products of the input with the keys.

    Output: [B, features of `base`].
    """

    layer_class = "dot_attention"

    energy_factor: float | None = option(None, "Multiplies the energies.")

    def plan_energies(self, query: Data, keys: Data) -> Data:
        self.product = self.paired(Contraction(query, keys, ([query.features], [keys.features])))
        return self.product.template

    def energies(self, run: Call, keys: Data) -> Data:
        energy = self.product(run.input, keys)
        return energy.with_placeholder(energy.placeholder * (self.energy_factor or 1.0))


@register_layer_class
class ConcatAttention(WholeAttention):
    """Attention whose energies are v * tanh(keys + input).

    Output: [B, features of `base`].
    """

    layer_class = "concat_attention"

    def plan_energies(self, query: Data, keys: Data) -> Data:
        self.declare_param("v", [keys.width])
        self.sum = self.paired(Broadcast([keys, query]))
        return self.sum.template.without(keys.features)

    def energies(self, run: Call, keys: Data) -> Data:
        values = [keys, run.input]
        hidden = self.sum.wrap(tf.tanh(sum(self.sum.tensors(values))), values).with_last(keys.features)
        return hidden.without(keys.features, placeholder=tf.tensordot(hidden.placeholder, run.param("v"), 1))


@register_layer_class
class GaussWindowAttention(Layer):
    """Weights the frames around the position that the input gives by a normal density.

    Output: [B, features of `base`].
    """

    layer_class = "gauss_window_attention"
    refused_options = dict.fromkeys(("inner_size", "inner_size_step"), "use one layer for each centre, and 'stack'")

    base: Ref = option(help="The values.")
    window_size: int = option(help="The number of frames read.", minimum=1)
    std: float = option(1.0, "The density's standard deviation.")

    def plan(self) -> Data:
        base = self.template(self.base)
        if self.input.shape != (1,) or len(base.dims) != 3:
            raise ConfigError(f"expected one position [B, 1] and a 'base' [B, T, F], found {self.input} and {base}")
        return base.without(base.time).with_first()

    def call(self, run: Call) -> Tensor:
        base, centre = run[self.base].with_first(run[self.base].time), run.input.placeholder
        index = tf.cast(tf.round(centre), tf.int32) + tf.range(self.window_size) - self.window_size // 2
        distance = (tf.cast(index, tf.float32) - centre) / self.std
        density = tf.exp(-0.5 * tf.square(distance)) / (self.std * math.sqrt(2 * math.pi))
        clipped = tf.maximum(tf.minimum(index, base.lengths_of(base.time)[:, None] - 1), 0)
        weights = tf.einsum("bw,bwt->bt", density, tf.one_hot(clipped, base.size(base.time)))
        return tf.einsum(
            "bt,btf->bf",
            weights * tf.sequence_mask(base.lengths_of(base.time), base.size(base.time), tf.float32),
            base.placeholder,
        )
