"""From a step's gradient to new weights: accumulation, noise, clipping and the update rule."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.tracing import scalar, traced
from rnnframe.engine.training.optimizers import Variables, update_rule, zeros_like
from rnnframe.engine.training.sparse_gradients import SparseGradients
from rnnframe.lazy import Tensor, tf


class Changes(NamedTuple):
    """What a step wants done to the weights. The tensors stay on their device."""

    grads: dict[str, Tensor]
    norm: Tensor
    statistics: dict[str, Tensor]
    """New values of running statistics."""
    lookups: Mapping[str, SparseGradients] = {}
    """For the parameters that are only embeddings."""


def global_norm(grads: Mapping[str, Tensor]) -> Tensor:
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(grad) for grad in grads.values()]))


class Updater:
    """Updates one device's copy of the weights. Every copy gets the same summed gradient, and so stays the same."""

    def __init__(self, settings: Settings, variables: Variables, trainable: list[str], device: str) -> None:
        self.settings, self.variables, self.device = settings, variables, device
        self._rule = update_rule(settings)
        self._period = max(settings.accum_grad_multiple_step, 1)
        with tf.device(device):
            self._sums = {name: zeros_like(variables[name]) for name in trainable if self._period > 1}
            self.state = self._rule.build({name: variables[name] for name in trainable})
        self.state |= {f"accumulated/{name}": variable for name, variable in self._sums.items()}
        self._functions: dict[bool, Callable[..., Any]] = {}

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
            uses = {name: each.uses for name, each in changes.lookups.items()}
            self._rule.apply(self._clipped(grads, changes), rate, uses)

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
            grads = {name: tf.clip_by_value(grad, -limit, limit) for name, grad in grads.items()}
            grads |= {name: each.clipped[0] for name, each in lookups.items()}
        if not (settings.gradient_clip_norm or settings.gradient_clip_global_norm):
            return grads
        squares = {name: lookups[name].squares if name in lookups else 2 * tf.nn.l2_loss(grads[name]) for name in grads}
        if limit := settings.gradient_clip_norm:
            grads = {name: grad * _factor(squares[name], limit) for name, grad in grads.items()}
            squares = {name: tf.minimum(each, limit**2) for name, each in squares.items()}
        if limit := settings.gradient_clip_global_norm:
            factor = _factor(tf.add_n(list(squares.values())), limit)
            grads = {name: grad * factor for name, grad in grads.items()}
        return grads


def _factor(squares: Tensor, limit: float) -> Tensor:
    """What brings a norm down to `limit`."""
    return limit / tf.maximum(tf.sqrt(squares), limit)
