"""The learning rate of each epoch, which follows the scores, and of each step."""

from __future__ import annotations

import contextlib
import itertools
import math
import statistics
import types
from collections.abc import Mapping

import numpy as np

from rnnframe.engine.checkpoints.history import History
from rnnframe.engine.checkpoints.ranking import costs_by_epoch, metric_of
from rnnframe.engine.config.callbacks import call_back
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import ConfigError


def epoch_rate(settings: Settings, history: History, key: str | None, epoch: int, pretraining_epochs: int = 0) -> float:
    """The learning rate of `epoch`, given the epochs before it and the key of the monitored score."""
    if pretraining_epochs and not settings.use_learning_rate_control_always:
        if epoch <= pretraining_epochs and settings.pretrain_learning_rate is not None:
            return settings.pretrain_learning_rate
        if epoch <= pretraining_epochs + 1:
            return settings.learning_rate
    if epoch in history and (written := history[epoch].rate) is not None:
        return written
    fixed = fixed_rates(settings)
    if epoch in fixed:
        return fixed[epoch]
    known = fixed | {number: record.rate for number, record in history.items() if record.rate is not None}
    rates = {number: known[number] for number in sorted(known) if number < epoch}
    if not rates:
        return settings.learning_rate
    last, least = rates[max(rates)], settings.learning_rate_control_min_num_epochs_per_new_lr
    is_too_new = least > 1 and list(rates.values())[-least:] != [last] * least
    if is_too_new or settings.learning_rate_control == "constant":
        return last
    scores = costs_by_epoch(history, key) if key else {}
    if key and metric_of(key):  # The control compares only the epochs that were decoded, right after each.
        if epoch - 1 not in scores:
            return last
        rates = {number: rate for number, rate in rates.items() if number in scores}
    return max(last * _factor(settings, rates, scores, epoch), settings.min_learning_rate)


def fixed_rates(settings: Settings) -> dict[int, float]:
    """The setting `learning_rates`, by epoch."""
    listed = settings.learning_rates or {}
    return dict(listed if isinstance(listed, Mapping) else enumerate(listed, 1))


def _factor(settings: Settings, rates: dict[int, float], scores: dict[int, float], epoch: int) -> float:
    control, count = settings.learning_rate_control, 1
    if control == "newbob_multi_epoch":
        count = settings.newbob_multi_num_epochs
        if (epoch - 1) % (settings.newbob_multi_update_interval or count):
            return 1.0
    pairs = [pair for pair in itertools.pairwise(list(rates)[-count - 1 :]) if scores.keys() >= set(pair)]
    if not pairs:
        return 1.0
    if control == "newbob_abs":
        change, threshold = scores[pairs[0][1]] - scores[pairs[0][0]], settings.newbob_error_threshold
    else:
        change = statistics.mean(_relative_change(settings, scores[old], scores[new], rates[new]) for old, new in pairs)
        threshold = settings.newbob_relative_error_threshold
    if math.isnan(change):
        return 1.0
    if change > threshold:
        return settings.newbob_learning_rate_decay
    needed = settings.newbob_relative_error_grow_threshold if control == "newbob_multi_epoch" else None
    return settings.newbob_learning_rate_growth if needed is None or change < needed else 1.0


def _relative_change(settings: Settings, old: float, new: float, rate: float) -> float:
    base = abs(old if settings.newbob_relative_error_div_by_old else new)
    change = (new - old) / base if base else math.copysign(new != old, new - old)
    if settings.learning_rate_control_relative_error_relative_lr and rate > 0 and settings.learning_rate > 0:
        return change * settings.learning_rate / rate
    return float(change)


class StepRate:
    """The rate of each step: the epoch's rate under warm-up, decay and `dynamic_learning_rate`."""

    def __init__(
        self, settings: Settings, rate: float, epoch: int, first_step: int, batches: int, imported_steps: int = 0
    ) -> None:
        """`imported_steps` is the global step at which the run began. Warm-up and decay count from there."""
        self.settings, self.rate, self.epoch, self.imported_steps = settings, rate, epoch, imported_steps
        # This assumes that the remaining epochs have as many batches as this one.
        self.total_steps = first_step - imported_steps + batches * (settings.num_epochs - epoch + 1)

    def __call__(self, step: int) -> float:
        rate = self.rate * self._shape(step - self.imported_steps)
        if not self.settings.dynamic_learning_rate:
            return rate
        given = call_back(
            "dynamic_learning_rate",
            self.settings.dynamic_learning_rate,
            global_train_step=np.int64(step),
            learning_rate=np.float32(rate),
            epoch=self.epoch,
            network=types.SimpleNamespace(global_train_step=np.int64(step)),
        )
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(given):
                return float(given)
        raise ConfigError(f"'dynamic_learning_rate' must give a finite number, but gave {given!r:.80} for step {step}")

    def _shape(self, step: int) -> float:
        warmup, decay = self.settings.learning_rate_warmup_steps, self.settings.learning_rate_step_decay
        if step < warmup:
            return (step + 1) / warmup
        if decay == "inverse_sqrt":
            return math.sqrt(max(warmup, 1) / (step + 1))
        passed = min((step - warmup) / max(self.total_steps - warmup, 1), 1.0)
        return {None: 1.0, "linear": 1 - passed, "cosine": (1 + math.cos(math.pi * passed)) / 2}[decay]
