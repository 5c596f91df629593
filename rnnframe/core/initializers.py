"""Initial values of parameters. They are drawn in NumPy, so they depend on nothing but a seed and a name."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from rnnframe.errors import ConfigError, unknown

Initializer = Callable[[tuple[int, ...], np.random.Generator], Any]
"""(shape, random numbers) -> values that broadcast to the shape"""

TRUNCATED_DEVIATION = 0.87962566103423978
"""Of a unit normal distribution that is cut off at 2."""


def constant(value: Any = 0) -> Initializer:
    values = np.asarray(value)
    return lambda shape, random: values.reshape(shape) if values.size == math.prod(shape) else values


def random_normal(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    return lambda shape, random: random.normal(mean, stddev, shape)


def random_uniform(minval: float = 0.0, maxval: float = 1.0) -> Initializer:
    return lambda shape, random: random.uniform(minval, maxval, shape)


def truncated_normal(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        values = np.array(random.standard_normal(shape))
        while (outside := np.abs(values) > 2).any():
            values[outside] = random.standard_normal(outside.sum())
        return mean + stddev * values

    return draw


def variance_scaling(scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal") -> Initializer:
    draws: dict[str, Callable[[float], Initializer]] = {
        "uniform": lambda deviation: random_uniform(-deviation * math.sqrt(3), deviation * math.sqrt(3)),
        "normal": lambda deviation: truncated_normal(0, deviation / TRUNCATED_DEVIATION),
        "truncated_normal": lambda deviation: truncated_normal(0, deviation / TRUNCATED_DEVIATION),
        "untruncated_normal": lambda deviation: random_normal(0, deviation),
    }
    input_shares = {"fan_in": 1.0, "fan_out": 0.0, "fan_avg": 0.5}
    for what, name, table in (("mode", mode, input_shares), ("distribution", distribution, draws)):
        if name not in table:
            raise ConfigError(unknown(what, name, table))

    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        fan = math.prod(window) * (input_shares[mode] * inputs + (1 - input_shares[mode]) * outputs)
        return draws[distribution](math.sqrt(scale / max(fan, 1)))(shape, random)

    return draw


def orthogonal(gain: float = 1.0) -> Initializer:
    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))
        return gain * (q.T if rows < columns else q).reshape(shape)

    return draw


def identity(gain: float = 1.0) -> Initializer:
    return lambda shape, random: gain * np.eye(shape[-2:][0], shape[-1])


INITIALIZERS: dict[str, Callable[..., Initializer]] = {
    "zeros": partial(constant, 0),
    "ones": partial(constant, 1),
    "constant": constant,
    "random_normal": random_normal,
    "random_uniform": random_uniform,
    "truncated_normal": truncated_normal,
    "variance_scaling": variance_scaling,
    "orthogonal": orthogonal,
    "identity": identity,
    "xavier": partial(variance_scaling, mode="fan_avg", distribution="uniform"),
    "glorot_uniform": partial(variance_scaling, mode="fan_avg", distribution="uniform"),
    "glorot_normal": partial(variance_scaling, mode="fan_avg"),
    "he_uniform": partial(variance_scaling, scale=2.0, distribution="uniform"),
    "he_normal": partial(variance_scaling, scale=2.0),
    "lecun_uniform": partial(variance_scaling, distribution="uniform"),
    "lecun_normal": variance_scaling,
}


def initializer(spec: Any) -> Initializer:
    """From a number, an array, a name, a call such as "random_normal(stddev=0.1)", or a dict with a "class"."""
    if callable(spec):
        return spec
    if not isinstance(spec, str | Mapping):
        return constant(spec)
    try:
        if isinstance(spec, Mapping):
            return _factory(spec.get("class"))(**{key: value for key, value in spec.items() if key != "class"})
        result = eval(spec, {}, _Names())
    except (TypeError, SyntaxError, AttributeError) as error:
        raise ConfigError(f"cannot read the initializer {spec!r}: {error}") from error
    return result() if result in INITIALIZERS.values() else initializer(result)


def _key_of(name: Any) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower().removesuffix("_initializer")


def _factory(name: Any) -> Callable[..., Initializer]:
    if (key := _key_of(name)) not in INITIALIZERS:
        raise ConfigError(unknown("initializer", name, INITIALIZERS))
    return INITIALIZERS[key]


_LIBRARY_NAMES = {"numpy": np, "np": np, "math": math, "sqrt": math.sqrt, "log": math.log, "float": float, "int": int}


class _Names(dict[str, Any]):
    """What an initializer string can name."""

    def __missing__(self, name: str) -> Any:
        return _LIBRARY_NAMES[name] if name in _LIBRARY_NAMES else _factory(name)


def is_known_to_initializers(name: str) -> bool:
    return name in _LIBRARY_NAMES or _key_of(name) in INITIALIZERS
