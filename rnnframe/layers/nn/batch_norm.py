"""Normalising by statistics of the training data."""

from __future__ import annotations

import functools
import logging
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.normalization import expect_real, moments
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import along, count_valid

log = logging.getLogger(__name__)

_NOT_STEP_BY_STEP = "step by step it can apply stored statistics, but not take a batch's; use 'layer_norm'"


@register_layer_class
class BatchNorm(Layer):
    """Normalises each feature: in training by the batch's mean and variance, otherwise by their running averages.

    Output: like the input.
    """

    layer_class = "batch_norm"
    ignored_options = dict.fromkeys(("fused", "fused_bn"), "the choice of a kernel never changes a result")

    use_shift: bool = option(True, "Whether to add the parameter `beta`.")
    use_std: bool = option(True, "Whether to multiply by the parameter `gamma`.")
    gamma_init: Any = option(1.0, "The initial value of `gamma`.")
    beta_init: Any = option(0.0, "The initial value of `beta`.")
    epsilon: float = option(1e-3, "Added to the variance.", minimum=0)
    momentum: float = option(
        0.99, "The batch's weight when an average is updated.", since={12: 0.1}, minimum=0, maximum=1
    )
    use_sample: float = option(0.0, "The averages' weight in the statistics used in training.", minimum=0, maximum=1)
    update_sample_only_in_training: bool = option(
        False, "If not, the batch also counts outside training.", since={12: True}
    )
    delay_sample_update: bool = option(False, "Use the averages as they were before this batch.", since={12: True})
    masked_time: bool = option(True, "If not, the padding up to the longest sequence counts too.")
    param_version: Literal[0, 1, 2] = option(
        0, "Selects the parameters' names and shapes in checkpoints.", since={12: 2}
    )
    force_sample: Literal[False] = option(False, "`use_sample` never counts outside training.")
    axes: Axes = option("F", "The axis with statistics of its own, which must be the features.")

    def plan(self) -> Data:
        expect_real(self.input)
        is_frozen = self.update_sample_only_in_training or self.delay_sample_update
        takes_statistics = self.scope.training or not is_frozen
        self.needs_whole_sequences = self.in_loop and takes_statistics
        self.reads_across_batch = takes_statistics and not self.in_loop
        self.compiles = not self.needs_whole_sequences
        if self.needs_whole_sequences and (self.feeds_back or self.scope.search or self.scope.gate):
            raise ConfigError(_NOT_STEP_BY_STEP)
        source = self.input
        if self.dims(self.axes) != (source.features,):
            raise ConfigError(f"expected 'axes' to name the features of {source}, found {self.axes!r}")
        self.prefix = "batch_norm/" + (f"{self.name}_{self.name}_output_", "", "v2_")[self.param_version]
        shape = [source.width if dim == source.features else 1 for dim in source.dims]
        shape = [source.width] if self.param_version == 2 else [1] * (self.in_loop and not is_frozen) + shape
        self.declare_param(self.prefix + "mean", shape, 0.0, trainable=False)
        self.declare_param(self.prefix + "variance", shape, 1.0, trainable=False)
        if self.use_std:
            self.declare_param(self.prefix + "gamma", shape, self.gamma_init)
        if self.use_shift:
            self.declare_param(self.prefix + "beta", shape, self.beta_init)
        return source

    def multiply_adds(self, size: Any) -> int:
        return 0

    @property
    def allows_batch_padding(self) -> bool:
        return bool(self.input.dynamic_dims) or not self.reads_across_batch

    def streaming(self, time: Dim) -> Streaming:
        if self.update_sample_only_in_training or self.delay_sample_update:
            return FrameWise()
        return looks_ahead("set 'update_sample_only_in_training'")

    def call(self, run: Call) -> Data:
        if self.needs_whole_sequences:
            raise ConfigError(_NOT_STEP_BY_STEP)
        return self.call_sequence(run)

    def call_sequence(self, run: Call) -> Data:
        value = run.input
        mean, variance = self._statistics(run, value)
        factor = tf.math.rsqrt(variance + self.epsilon)
        factor = factor * self._param(run, "gamma") if self.use_std else factor
        tensor = (value.placeholder - mean) * factor
        return value.with_placeholder(tensor + self._param(run, "beta") if self.use_shift else tensor)

    def _param(self, run: Call, name: str) -> Tensor:
        return along(run.input, run.input.features, run.param(self.prefix + name))

    def _statistics(self, run: Call, value: Data) -> list[Tensor]:
        stored = [self._param(run, "mean"), self._param(run, "variance")]
        if not run.training and (self.update_sample_only_in_training or self.delay_sample_update):
            return stored
        if not self.masked_time:  # Padding counts up to the longest sequence, but not what is added for XLA.
            value = value.replace(lengths={d: tf.fill(sizes(x), tf.reduce_max(x)) for d, x in value.lengths.items()})
        if run.environment.real_count is not None:
            is_real = run.environment.is_real(run.rows)
            value = value.replace(lengths={d: tf.where(is_real, value.lengths_of(d), 0) for d in value.dynamic_dims})
        own = moments(value, value.frame_dims)
        entering = list(own)
        if self.param_version == 2 and self.use_std and self.use_shift and not self.masked_time:
            count = tf.cast(count_valid(value, value.frame_dims), tf.float32)
            # With these options RETURNN uses the fused kernel, which stores the unbiased variance.
            entering[1] *= count / tf.maximum(count - 1, 1.0)
        moved = [tf.stop_gradient(old + self.momentum * (new - old)) for old, new in zip(stored, entering, strict=True)]
        if not run.training:
            _warn_of_batch_statistics()
            return moved
        for name, average in zip(("mean", "variance"), moved, strict=True):
            run.update(self.prefix + name, tf.reshape(average, self.params[self.prefix + name].shape))
        averages = stored if self.delay_sample_update else moved
        return [x + self.use_sample * (y - x) if self.use_sample else x for x, y in zip(own, averages, strict=True)]


@functools.cache
def _warn_of_batch_statistics() -> None:
    log.warning(
        "with the defaults before behavior_version 12, 'batch_norm' uses the current batch even outside training, "
        "so results depend on the batch; set 'update_sample_only_in_training' to use the stored averages"
    )
