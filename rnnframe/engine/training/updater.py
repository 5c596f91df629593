"""From a step's gradient to new weights: accumulation, noise, clipping and the update rule."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.tracing import scalar, traced
from rnnframe.engine.training.moving_average import STATE_PREFIX, MovingAverage
from rnnframe.engine.training.optimizers import Variables, ema_options, update_rule, zeros_like
from rnnframe.engine.training.state_migration import without_keras_ema
from rnnframe.kernels.embedding import LookupStatistics
from rnnframe.lazy import Tensor, tf
from rnnframe.network.program import SparseGradients


class Changes(NamedTuple):
    """What a step wants done to the weights. The tensors stay on their device."""

    grads: dict[str, Tensor]
    squared_norms: dict[str, Tensor]
    """The squared norm of each gradient, before any clipping."""
    statistics: dict[str, Tensor]
    """New values of running statistics."""
    lookups: Mapping[str, LookupStatistics] = {}
    """For the parameters with sparse gradients. Their `grads` have been clipped by value already."""


def squared_norms(grads: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: 2 * tf.nn.l2_loss(grad) for name, grad in grads.items()}


def sparse_gradients(settings: Settings) -> SparseGradients | None:
    """How these settings want an embedding's gradient treated. None means like any other gradient.

    RETURNN keeps that gradient as one row for each lookup. It clips these rows before they are summed, and some of its
    optimizers move only the rows that were looked up. Published recipes were tuned that way.
    """
    clips = settings.gradient_clip or settings.gradient_clip_norm or settings.gradient_clip_global_norm
    if _changes_before_clipping(settings) or not (clips or update_rule(settings).is_lazy):
        return None
    return SparseGradients(settings.gradient_clip or 0.0)


def _changes_before_clipping(settings: Settings) -> bool:
    """Whether gradients are filtered, accumulated or given noise. Each of these works on the sum of all lookups."""
    return bool(settings.gradient_nan_inf_filter or settings.accum_grad_multiple_step > 1 or settings.gradient_noise)


class Updater:
    """Updates one device's copy of the weights. Every copy gets the same summed gradient, and so stays the same."""

    def __init__(self, settings: Settings, variables: Variables, trainable: list[str], device: str) -> None:
        self.settings, self.variables, self.device = settings, variables, device
        self._rule = update_rule(settings)
        self._period = max(settings.accum_grad_multiple_step, 1)
        with tf.device(device):
            self._sums = {name: zeros_like(variables[name]) for name in trainable if self._period > 1}
            trained, ema = {name: variables[name] for name in trainable}, ema_options(settings)
            self._rule_state = self._rule.build(trained)
            self.average = MovingAverage(ema, trained) if ema.use_ema else None
        self._trainable = trainable
        self._rule_state |= {f"accumulated/{name}": variable for name, variable in self._sums.items()}
        self.state = self._rule_state | (self.average.state if self.average else {})
        self._functions: dict[bool, Callable[..., Any]] = {}

    def restore(self, stored: Weights) -> bool:
        """Load a stored `state`, if its names and shapes are ours. Returns whether the update rule's were.

        The moving average is loaded by itself, so that `use_ema` can be switched on or off in the middle of a run.
        """
        candidates = [stored, without_keras_ema(stored, self._trainable, self._rule)] if self.average else [stored]
        for each in candidates:
            average = {name: value for name, value in each.items() if name.startswith(STATE_PREFIX)}
            fits = _load(self._rule_state, {name: value for name, value in each.items() if name not in average})
            if self.average and (fits or each is stored):
                _load(self.average.state, average)
            if fits:
                return True
        return False

    def __call__(self, changes: Changes, rate: float, step: int) -> None:
        is_due = (step + 1) % self._period == 0
        if is_due not in self._functions:
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, changes)
            function = functools.partial(self._update, is_due)
            self._functions[is_due] = traced(function, [specs, scalar("float32"), scalar("int64")], self.settings.eager)
        self._functions[is_due](changes, rate, step)

    def _update(self, is_due: bool, changes: Changes, rate: Tensor, step: Tensor) -> None:
        with tf.device(self.device):
            for name, value in changes.statistics.items():
                self.variables[name].assign(value, read_value=False)
            grads = {name: self._accumulated(name, grad, is_due) for name, grad in changes.grads.items()}
            if not is_due:
                return
            grads = {name: self._with_noise(name, grad, step) for name, grad in grads.items()}
            lookup_counts = {name: each.counts for name, each in changes.lookups.items()}
            self._rule.apply(self._clipped(grads, changes), rate, lookup_counts)
            if self.average:
                self.average.update()

    def _accumulated(self, name: str, grad: Tensor, is_due: bool) -> Tensor:
        if self.settings.gradient_nan_inf_filter:
            grad = tf.where(tf.math.is_finite(grad), grad, 0.0)
        if name in self._sums:
            grad = self._sums[name] + grad
            self._sums[name].assign(tf.zeros_like(grad) if is_due else grad, read_value=False)
        return grad

    def _with_noise(self, name: str, grad: Tensor, step: Tensor) -> Tensor:
        deviation = self.settings.gradient_noise
        if not deviation:
            return grad
        stream = (self.settings.random_seed % 2**31) << 32 | zlib.crc32(f"gradient noise/{name}".encode())
        seed = tf.stack([tf.constant(stream, "int64"), step])
        return grad + tf.random.stateless_truncated_normal(grad.shape, seed, stddev=deviation, alg="philox")

    def _clipped(self, grads: dict[str, Tensor], changes: Changes) -> dict[str, Tensor]:
        settings, lookups = self.settings, changes.lookups
        if limit := settings.gradient_clip:
            grads = {name: x if name in lookups else tf.clip_by_value(x, -limit, limit) for name, x in grads.items()}
        if not (settings.gradient_clip_norm or settings.gradient_clip_global_norm):
            return grads
        have_changed = settings.gradient_clip or _changes_before_clipping(settings)
        squares = squared_norms(grads) if have_changed else changes.squared_norms
        squares = squares | {name: each.squared_norm for name, each in lookups.items()}
        if limit := settings.gradient_clip_norm:
            grads = {name: grad * _factor(squares[name], limit) for name, grad in grads.items()}
            squares = {name: tf.minimum(each, limit**2) for name, each in squares.items()}
        if limit := settings.gradient_clip_global_norm:
            factor = _factor(tf.add_n(list(squares.values())), limit)
            grads = {name: grad * factor for name, grad in grads.items()}
        return grads


def _load(variables: Variables, stored: Weights) -> bool:
    if {name: tuple(each.shape) for name, each in variables.items()} != {name: x.shape for name, x in stored.items()}:
        return False
    for name, variable in variables.items():
        variable.assign(stored[name])
    return True


def _factor(squares: Tensor, limit: float) -> Tensor:
    """The factor that scales a norm down to `limit`, or 1 if it is within that limit."""
    return limit / tf.maximum(tf.sqrt(squares), limit)
