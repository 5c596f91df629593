"""Layers that draw from a distribution, in training and outside it. All shapes are known from the options."""

from __future__ import annotations

from typing import Literal

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    NotStreamable,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.random_numbers import box_muller
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import Broadcast
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import masked

SMALLEST_UNIFORM = 1e-20
_DEPENDS_ON_CUTS = NotStreamable("its samples would depend on where the pieces are cut")


class Sampling(Layer):
    varies_by_step = True
    draws_by_position = True

    num_samples: int | None = option(None, "The size of a new axis of samples. Default: one, and no axis.", minimum=1)

    def with_samples(self, template: Data) -> Data:
        """The output's template, given that of the distribution's parameters. It ends with samples and features."""
        if not template.dtype.startswith(("float", "bfloat")):
            raise ConfigError(f"expected floating-point values, found {template}")
        self.samples: list[Dim] = [self.new_dim(self.num_samples, "samples")] if self.num_samples else []
        features = [template.feature_dim] if template.feature_dim else []
        return template.with_dims((*template.frame_dims, *self.samples, *features))

    def repeated(self, value: Data) -> Tensor:
        """A parameter of the distribution, in the output's shape."""
        tensor = (value.with_last(value.feature_dim) if value.feature_dim else value).placeholder
        if not self.samples:
            return tensor
        axis = -2 if value.feature_dim else -1
        return tf.repeat(tf.expand_dims(tensor, axis), self.num_samples, axis)


class OverClasses(Sampling):
    input_type: Literal["logits", "log_prob", "prob"] = option("logits", "What the input's features are.")

    def plan(self) -> Data:
        return self.with_samples(self.input.with_last(self.input.features))


@register_layer_class
class SampleCategorical(OverClasses):
    """Draws classes, and counts how often each came up. One draw gives a one-hot vector. No gradient passes.

    Output: like the input, with an axis of `num_samples` before the features.
    """

    layer_class = "sample_categorical"

    draws: int = option(1, "The number of draws in one sample.", minimum=1)
    dtype: str = option("float32", "The dtype of the counts.")

    def plan(self) -> Data:
        return super().plan().replace(dtype=dtype_name(self.dtype))

    def streaming(self, time: Dim) -> Streaming:
        return _DEPENDS_ON_CUTS

    def call(self, run: Call) -> Tensor:
        given = tf.stop_gradient(tf.cast(self.repeated(masked(run.input, 1)), tf.float32))
        weights = tf.reshape(given if self.input_type == "prob" else tf.nn.softmax(given), [-1, self.output.width])
        bounds = tf.cumsum(weights, -1)
        drawn = tf.sort(tf.reshape(run.uniform_by_position([*sizes(given)[:-1], self.draws]), [-1, self.draws]))
        below = tf.searchsorted(drawn, tf.math.divide_no_nan(bounds, bounds[:, -1:])[:, :-1])
        counts = tf.pad(below, [[0, 0], [0, 1]], constant_values=self.draws) - tf.pad(below, [[0, 0], [1, 0]])
        return tf.cast(tf.reshape(counts, sizes(given)), self.output.dtype)


@register_layer_class
class SampleGumbelSoftmax(OverClasses):
    """Draws a softened one-hot vector: the softmax of the logits with Gumbel noise, over the temperature.

    Output: like the input, with an axis of `num_samples` before the features.
    """

    layer_class = "sample_gumbel_softmax"

    temperature: float = option(1.0, "The lower, the closer to one-hot.", minimum=1e-6)
    log_space: bool = option(False, "Give the logarithm, which stays finite at a low temperature.")
    reparameterize: bool = option(True, "Whether the gradient passes through the sample to the input.")

    def streaming(self, time: Dim) -> Streaming:
        return _DEPENDS_ON_CUTS

    def call(self, run: Call) -> Tensor:
        given = self.repeated(run.input)
        logits = safe_log(given) if self.input_type == "prob" else given
        noise = -tf.math.log(-tf.math.log(tf.maximum(run.uniform_by_position(sizes(logits)), SMALLEST_UNIFORM)))
        noisy = (logits + tf.cast(noise, logits.dtype)) / self.temperature
        sample = tf.nn.log_softmax(noisy) if self.log_space else tf.nn.softmax(noisy)
        return sample if self.reparameterize else tf.stop_gradient(sample)


@register_layer_class
class SampleNormal(Sampling):
    """Draws from normal distributions whose means are the input.

    Output: the common shape of mean and deviation, with an axis of `num_samples` before the features.
    """

    layer_class = "sample_normal"

    std: Ref | float | None = option(None, "The standard deviation: a layer or a number. Default: 1.", minimum=0)
    log_std: Ref | float | None = option(None, "Its logarithm, in place of `std`.")
    reparameterize: bool = option(True, "Whether the gradient passes through the sample to mean and deviation.")

    def plan(self) -> Data:
        if self.std is not None and self.log_std is not None:
            raise ConfigError("expected 'std' or 'log_std', not both")
        self.broadcast = self.paired(Broadcast([self.input, *(layer.output for layer in self.links.values())]))
        return self.with_samples(self.broadcast.template)

    def streaming(self, time: Dim) -> Streaming:
        return _DEPENDS_ON_CUTS

    def call(self, run: Call) -> Tensor:
        values = [run.input, *(masked(value) for value in run.links.values())]
        mean, *linked = (self.repeated(self.broadcast.wrap(x, values)) for x in self.broadcast.expanded(values))
        given = next(x for x in (*linked, self.std, self.log_std, 1.0) if x is not None)
        deviation = tf.cast(given, mean.dtype) if self.log_std is None else tf.exp(tf.cast(given, mean.dtype))
        noise = box_muller(*(run.uniform_by_position(sizes(mean)) for _ in range(2)))[..., 0]
        sample = mean + deviation * tf.cast(noise, mean.dtype)
        return sample if self.reparameterize else tf.stop_gradient(sample)
