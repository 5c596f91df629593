"""Layers for complex spectra."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.matrix import Matrix
from rnnframe.layers.math.elementwise import Elementwise
from rnnframe.layers.nn.normalization import expect_real
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import count_valid, masked

SMALLEST_POWER = 1e-30


def _pair_count(template: Data) -> int:
    expect_real(template)
    if template.width % 2:
        raise ConfigError(f"expected an even number of features, real and imaginary parts in turn, found {template}")
    return template.width // 2


@register_layer_class
class AlternatingRealToComplex(Layer):
    """Reads even features as real parts and odd ones as imaginary parts.

    Output: complex, with half as many features.
    """

    layer_class = "alternating_real_to_complex"

    def plan(self) -> Data:
        return self.input.with_first().with_features(self.new_dim(_pair_count(self.input)), "complex64")

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        tensor = tf.cast(run.input.with_last(run.input.features).placeholder, tf.float32)
        return tf.complex(tensor[..., ::2], tensor[..., 1::2])


@register_layer_class
class ComplexToAlternatingReal(Layer):
    """Writes each complex feature as its real and its imaginary part.

    Output: real, with twice as many features.
    """

    layer_class = "complex_to_alternating_real"

    def plan(self) -> Data:
        if self.input.dtype != "complex64":
            raise ConfigError(f"expected complex numbers, found {self.input}")
        return self.input.with_first().with_features(self.new_dim(2 * self.input.width))

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        tensor = run.input.with_last(run.input.features).placeholder
        parts = tf.stack([tf.math.real(tensor), tf.math.imag(tensor)], -1)
        return tf.reshape(parts, [*sizes(tensor)[:-1], self.output.width])


@register_layer_class
class ComplexLinearProjection(Layer):
    """log |x K| for a complex matrix K, where x has real and imaginary parts in turn.

    Output: like the input, with `nr_of_filters` features.
    """

    layer_class = "complex_linear_projection"

    nr_of_filters: int = option(help="The columns of K.", minimum=1)
    clp_weights_init: Any = option("glorot_uniform", "The initial value of `clp_kernel`.")

    def plan(self) -> Data:
        self.declare_param("clp_kernel", [2, _pair_count(self.input), self.nr_of_filters], self.clp_weights_init)
        return self.input.with_features(self.new_dim(self.nr_of_filters))

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return math.prod((size(dim) for dim in self.output.dims), start=2 * self.input.width)

    def matrices(self, run: Call) -> dict[str, Matrix]:
        real, imaginary = tf.unstack(run.param("clp_kernel"))
        rows = tf.stack([tf.concat([real, imaginary], 1), tf.concat([-imaginary, real], 1)], 1)
        return {"K": Matrix(tf.reshape(rows, [self.input.width, -1]))}

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        real, imaginary = tf.split(run.matrices["K"].apply(run.input), 2, -1)
        return 0.5 * tf.math.log(tf.maximum(tf.square(real) + tf.square(imaginary), SMALLEST_POWER))


@register_layer_class
class SignalMasking(Elementwise):
    """Multiplies a real or complex signal by a mask.

    Output: the common shape of the two, with the signal's dtype.
    """

    layer_class = "signal_masking"
    takes_sources = False

    signal: Ref = option(help="The signal.")
    mask: Ref = option(help="The weights of its values.")

    def link(self) -> None:
        self.source_layers = [self.scope.resolve(self.signal), self.scope.resolve(self.mask)]

    def plan(self) -> Data:
        signal, mask = self.sources
        if signal.sparse or mask.sparse or (mask.dtype.startswith("complex") and mask.dtype != signal.dtype):
            raise ConfigError(f"expected a dense signal, and a mask that is real or like it, found {signal} and {mask}")
        return self.common_template().replace(dtype=signal.dtype)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        signal, mask = self.broadcast.tensors(run.sources)
        return self.broadcast.wrap(signal * tf.cast(mask, signal.dtype), run.sources)


@register_layer_class
class FirstFramesNoiseEstimator(Layer):
    """Estimates the noise as the mean of the first frames.

    Output: like the input, with that mean in every frame.
    """

    layer_class = "first_t_frames_noise_estimator"

    nr_of_frames: int = option(help="How many frames are taken to hold no speech.", minimum=1)

    def plan(self) -> Data:
        if not self.input.dtype.startswith(("float", "complex")) or not (self.input.time_dim and self.input.batch_dim):
            raise ConfigError(f"expected sequences of real or complex numbers, found {self.input}")
        return self.input.with_first()

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Tensor:
        value, time = run.input, run.input.time
        first = value.replace(lengths={time: tf.minimum(value.lengths_of(time), self.nr_of_frames)})
        total = tf.reduce_sum(masked(first).placeholder, value.axis(time), keepdims=True)
        mean = total / tf.cast(tf.maximum(count_valid(first, [time]), 1), total.dtype)
        return mean + tf.zeros_like(value.placeholder)
