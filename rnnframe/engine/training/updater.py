"""From a step's gradient to new weights: accumulation, noise, clipping and the update rule."""

from __future__ import annotations

import copy
import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.tracing import scalar, traced
from rnnframe.engine.training.moving_average import STATE_PREFIX, MovingAverage
from rnnframe.engine.training.optimizers import Rule, Variables, ema_options, update_rule, zeros_like
from rnnframe.engine.training.state_migration import without_keras_ema
from rnnframe.errors import ConfigError, blame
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


OwnOptions = Mapping[str, Mapping[str, Any]]


class _Group(NamedTuple):
    """Parameters that one rule updates in the same steps."""

    prefix: str
    """Goes before the names of the rule's state."""
    rule: Rule
    rate_factor: float
    names: list[str]


def _overridden(settings: Settings, options: Mapping[str, Any]) -> Settings:
    result = copy.copy(settings) if options else settings
    vars(result).update({key: value for key, value in options.items() if key in Settings.options()})
    return result


def _groups(settings_of: Mapping[str, Settings], own: OwnOptions, usual: Rule) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for name, settings in settings_of.items():
        key = repr([own.get(name, {}).get(option) for option in ("optimizer", "accum_grad_multiple_step")])
        if key == repr([None, None]):
            groups.setdefault(key, _Group("", usual, 1.0, []))
        elif key not in groups:
            factor, optimizer = 1.0, settings.optimizer
            if isinstance(optimizer, Mapping):
                optimizer = dict(optimizer)
                factor = optimizer.pop("learning_rate_multiplier", 1.0)
            with blame(f"the 'updater_opts' of {name!r}"):
                groups[key] = _Group(
                    f"with {name}/", update_rule(_overridden(settings, {"optimizer": optimizer})), factor, []
                )
        groups[key].names.append(name)
    return list(groups.values())


class Updater:
    """Updates one device's copy of the weights. Every copy gets the same summed gradient, and so stays the same."""

    def __init__(
        self, settings: Settings, variables: Variables, trainable: list[str], device: str, own: OwnOptions | None = None
    ) -> None:
        """`own` holds the `updater_opts` of the parameters that have any."""
        self.settings, self.variables, self.device = settings, variables, device
        self._rule = update_rule(settings)
        self._own = own or {}
        self._settings_of = {name: _overridden(settings, self._own.get(name, {})) for name in trainable}
        self._periods = {name: max(each.accum_grad_multiple_step, 1) for name, each in self._settings_of.items()}
        self._groups = _groups(self._settings_of, self._own, self._rule)
        with tf.device(device):
            self._sums = {name: zeros_like(variables[name]) for name in trainable if self._periods[name] > 1}
            trained, ema = {name: variables[name] for name in trainable}, ema_options(settings)
            self._rule_state: dict[str, Any] = {}
            for group in self._groups:
                state = group.rule.build({name: trained[name] for name in group.names})
                self._rule_state |= {group.prefix + name: variable for name, variable in state.items()}
            self.average = MovingAverage(ema, trained) if ema.use_ema else None
        self._trainable = trainable
        self._rule_state |= {f"accumulated/{name}": variable for name, variable in self._sums.items()}
        self.state = self._rule_state | (self.average.state if self.average else {})
        self._functions: dict[frozenset[int], Callable[..., Any]] = {}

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
        due = frozenset(period for period in self._periods.values() if (step + 1) % period == 0)
        if due not in self._functions:
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, changes)
            function = functools.partial(self._update, due)
            self._functions[due] = traced(function, [specs, scalar("float32"), scalar("int64")], self.settings.eager)
        self._functions[due](changes, rate, step)

    def _update(self, due: frozenset[int], changes: Changes, rate: Tensor, step: Tensor) -> None:
        """`due` holds the periods of accumulation that end with this step."""
        with tf.device(self.device):
            for name, value in changes.statistics.items():
                self.variables[name].assign(value, read_value=False)
            grads = {name: self._accumulated(name, x, self._periods[name] in due) for name, x in changes.grads.items()}
            if not due:
                return
            grads = {name: self._with_noise(name, grad, step) for name, grad in grads.items()}
            lookup_counts = {name: each.counts for name, each in changes.lookups.items()}
            grads = self._clipped(grads, changes)
            for group in (group for group in self._groups if self._periods[group.names[0]] in due):
                own = {name: grads[name] for name in group.names}
                group.rule.apply(own, rate * group.rate_factor, {x: y for x, y in lookup_counts.items() if x in own})
            if self.average:
                self.average.update()

    def _accumulated(self, name: str, grad: Tensor, is_due: bool) -> Tensor:
        if self._settings_of[name].gradient_nan_inf_filter:
            grad = tf.where(tf.math.is_finite(grad), grad, 0.0)
        if name in self._sums:
            grad = self._sums[name] + grad
            self._sums[name].assign(tf.zeros_like(grad) if is_due else grad, read_value=False)
        return grad

    def _with_noise(self, name: str, grad: Tensor, step: Tensor) -> Tensor:
        deviation = self._settings_of[name].gradient_noise
        if not deviation:
            return grad
        stream = (self.settings.random_seed % 2**31) << 32 | zlib.crc32(f"gradient noise/{name}".encode())
        seed = tf.stack([tf.constant(stream, "int64"), step])
        return grad + tf.random.stateless_truncated_normal(grad.shape, seed, stddev=deviation, alg="philox")

    def _clipped(self, grads: dict[str, Tensor], changes: Changes) -> dict[str, Tensor]:
        grads, lookups, settings_of = dict(grads), changes.lookups, self._settings_of
        for name in grads:
            if (limit := settings_of[name].gradient_clip) and name not in lookups:
                grads[name] = tf.clip_by_value(grads[name], -limit, limit)
        if not any(each.gradient_clip_norm or each.gradient_clip_global_norm for each in settings_of.values()):
            return grads
        have_changed = any(each.gradient_clip or _changes_before_clipping(each) for each in settings_of.values())
        squares = squared_norms(grads) if have_changed else changes.squared_norms
        squares = squares | {name: each.squared_norm for name, each in lookups.items()}
        for name in grads:
            if limit := settings_of[name].gradient_clip_norm:
                grads[name] *= _factor(squares[name], limit)
                squares[name] = tf.minimum(squares[name], limit**2)

        @functools.cache
        def global_factor(limit: float, tag: str | None) -> Tensor:
            counted = [x for name, x in squares.items() if not tag or tag in self._own.get(name, {}).get("tags", ())]
            if not counted:
                raise ConfigError(f"no trained layer lists the 'global_norm_tag' {tag!r} in its 'tags'")
            return _factor(tf.add_n(counted), limit)

        for name in grads:
            if limit := settings_of[name].gradient_clip_global_norm:
                grads[name] *= global_factor(limit, self._own.get(name, {}).get("global_norm_tag"))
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
