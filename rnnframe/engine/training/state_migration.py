"""Reads the optimizer's state of runs in which Keras kept the moving average."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.training.moving_average import STATE_PREFIX
from rnnframe.engine.training.optimizers import SGD, Adam, Rule


def without_keras_ema(stored: Weights, trainable: Sequence[str], rule: Rule) -> Weights:
    """The state under the names that `rule` and `MovingAverage` give it.

    Keras's variables are stored as `<class>/<number>`: the count of updates, the rate, an average for each parameter,
    and then the slots, parameter by parameter. The caller checks whether the result fits.
    """
    kind = next((name.removesuffix("/0") for name in stored if name.partition("/")[2] == "0"), "")
    keras = {name: value for name, value in stored.items() if name.startswith(f"{kind}/")}
    if len(keras) < 2 + len(trainable) or keras.keys() != {f"{kind}/{number}" for number in range(len(keras))}:
        return stored
    count, rate, *rest = (keras[f"{kind}/{number}"] for number in range(len(keras)))
    averages, slots = rest[: len(trainable)], rest[len(trainable) :]
    state = {name: value for name, value in stored.items() if name not in keras} | {f"{STATE_PREFIX}count": count}
    state |= {f"{STATE_PREFIX}average/{name}": value for name, value in zip(trainable, averages, strict=True)}
    if not isinstance(rule, Adam | SGD):
        return state | {f"{kind}/{number}": value for number, value in enumerate([count, rate, *slots])}
    names = [f"{slot}/{name}" for name in trainable for slot in rule.slot_names()]
    if isinstance(rule, Adam):
        return state | dict(zip(names, slots, strict=False)) | {"count": count}
    # Keras's momentum is the last update itself, and TensorFlow's is that without the rate.
    return state | {name: value / -(rate or 1) for name, value in zip(names, slots, strict=False)}
