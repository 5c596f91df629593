"""The discrete cosine transform, which turns log mel energies into cepstra."""

from __future__ import annotations

from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import FrameWise, Streaming
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


@register_layer_class
class Dct(Layer):
    """The discrete cosine transform of each frame's features.

    Output: like the input.
    """

    layer_class = "dct"

    type: Literal[1, 2, 3, 4] = option(2, "The transform's type.")
    n: int | None = option(None, "The transform's size, which must be that of the features.")
    norm: Literal["ortho"] | None = option(None, '"ortho" makes it orthonormal.')

    def plan(self) -> Data:
        size = self.input.features.dimension or 0
        if self.n not in (None, size):
            raise ConfigError(f"expected an 'n' of {size}, found {self.n}; 'slice' or 'pad' changes the features")
        if "float" not in self.input.dtype or (self.type == 1 and (self.norm or size < 2)):
            raise ConfigError(f"expected real features; 'type' 1 needs at least two, and no 'norm'. Found {self.input}")
        return self.input

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        data = run.input.with_last(run.input.features)
        # A product with the transform's matrix also takes an input without frames, which an FFT refuses.
        matrix = tf.signal.dct(tf.eye(data.width, dtype=data.dtype), self.type, norm=self.norm)
        return data.with_placeholder(tf.tensordot(data.placeholder, matrix, 1))
