"""Layers that multiply the positions of some axes by learned weights."""

from __future__ import annotations

import itertools
from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.windows import Slide, slid


class Weighting(Layer):
    axes: Axes = option(help="The axes that have a weight for each position.")
    size: tuple[int, ...] | None = option(None, "The shape of `W`. Default: the sizes of `axes`.", minimum=1)

    def declare_weights(self) -> list[int]:
        self.over = sorted(self.dims(self.axes), key=self.input.axis)
        shape = [size or 0 for size in self.size or (dim.dimension for dim in self.over)]
        if len(shape) != len(self.over) or not shape or not all(shape) or any(dim.is_batch for dim in self.over):
            raise ConfigError(f"expected 'axes' of fixed size, or a 'size' for each, found {self.input}")
        self.declare_param("W", shape, 1.0)
        return shape


@register_layer_class
class ElemwiseProd(Weighting):
    """Multiplies each position along some axes by a weight of its own.

    Output: like the input.
    """

    layer_class = "elemwise_prod"

    def plan(self) -> Data:
        if self.declare_weights() != [dim.dimension for dim in self.over]:
            raise ConfigError(f"expected a 'size' that is that of the axes in {self.input}, found {self.size}")
        return self.input

    def call(self, run: Call) -> Tensor:
        return run.input.placeholder * aligned(Data.of(self.over, placeholder=run.param("W")), run.input.dims)


@register_layer_class
class WeightedSum(Weighting):
    """A weighted sum over some axes, or over a window that slides along them.

    Output: like the input. Axes that `W` covers whole are removed.
    """

    layer_class = "weighted_sum"

    padding: Literal["same", "valid"] | None = option(None, 'For a window. Default: "valid".')
    keep_dims: bool | None = option(None, "Keep `axes`. Default: if `size` is given.")

    def plan(self) -> Data:
        shape, padding = self.declare_weights(), None if self.padding == "same" else (0, 0)
        self.slides = {dim: Slide(size, padding=padding) for dim, size in zip(self.over, shape, strict=True)}
        counted = {dim: self.derive(dim, slide.count) for dim, slide in self.slides.items()}
        self.summed = self.input.with_replaced(counted)
        self.removed = () if self.keep_dims or (self.keep_dims is None and self.size) else tuple(counted.values())
        if any(dim.size != 1 for dim in self.removed):
            raise ConfigError(f"expected 'keep_dims', as the window has several places in {self.input}")
        return self.summed.without(*self.removed)

    def call(self, run: Call) -> Data:
        weights, data = run.param("W"), run.input.with_last(*self.over)
        spans = [slide.size for slide in self.slides.values()]

        def summed(padded: Tensor) -> Tensor:
            terms = []
            for place in itertools.product(*map(range, spans)):
                shifted = (slice(start, start - span + 1 or None) for start, span in zip(place, spans, strict=True))
                terms.append(weights[place] * padded[(slice(None), *shifted)])
            return tf.add_n(terms)

        widened = data.replace(dims=(*data.dims, self.new_dim(1)), placeholder=data.placeholder[..., None])
        tensor = slid(widened, self.slides, summed)[..., 0]
        layout = self.summed.with_first().with_last(*(self.summed.dims[self.input.axis(dim)] for dim in self.over))
        if self.removed:
            return run.result(tensor[(..., *[0] * len(spans))], layout.without(*self.removed))
        return run.result(tensor, layout)
