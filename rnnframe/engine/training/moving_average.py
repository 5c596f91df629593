"""The exponential moving average (EMA) of the weights, which the optimizer's option `use_ema` asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.lazy import tf
from rnnframe.options import Configurable, option

STATE_PREFIX = "ema/"


class EmaOptions(Configurable):
    """The keys of `optimizer` that every class takes. They have Keras's names and defaults."""

    use_ema: bool = option(False, "Score and write checkpoints with a moving average of the trained weights.")
    ema_momentum: float = option(0.99, "The share of the average that an update keeps.", minimum=0, maximum=1)
    ema_overwrite_frequency: int | None = option(
        None, "Replace the weights by the average after every so many updates.", minimum=1
    )


def holds_average(optimizer_state: Mapping[str, Any]) -> bool:
    return any(name.startswith(STATE_PREFIX) for name in optimizer_state)


class MovingAverage:
    """The first update sets the average to the weights, so that their initial values have no part in it."""

    def __init__(self, options: EmaOptions, variables: Mapping[str, Any]) -> None:
        self._options, self._variables = options, variables
        self._averages = {name: tf.Variable(tf.identity(each), trainable=False) for name, each in variables.items()}
        self._count = tf.Variable(0, dtype="int64", trainable=False)
        self.state = {f"{STATE_PREFIX}average/{name}": each for name, each in self._averages.items()}
        self.state[f"{STATE_PREFIX}count"] = self._count

    def update(self) -> None:
        count, period = self._count.assign_add(1), self._options.ema_overwrite_frequency
        momentum = tf.where(count > 1, self._options.ema_momentum, 0.0)
        for name, variable in self._variables.items():
            kept = tf.cast(momentum, variable.dtype)
            average = kept * self._averages[name] + (1 - kept) * variable
            self._averages[name].assign(average, read_value=False)
            if period:
                variable.assign(tf.where(count % period == 0, average, variable), read_value=False)

    def swap(self) -> None:
        """Exchange the weights and their averages, one at a time to save memory."""
        for name, variable in self._variables.items():
            weights = tf.identity(variable)
            variable.assign(self._averages[name])
            self._averages[name].assign(weights)
