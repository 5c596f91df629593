"""`Parameters`: a model's variables, which outlive any one plan."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.params import Param
from rnnframe.errors import ConfigError, blame
from rnnframe.lazy import tf
from rnnframe.limits import memory_shortage

BYTES_WORTH_A_COLLECTION = 2**23


class Parameters:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.variables: dict[str, Any] = {}

    def ensure(self, params: Mapping[str, Param], values: Mapping[str, np.ndarray] | None = None) -> None:
        """Create the variables that are missing or have another shape, from `values` or else from the seed."""
        check_memory(params)
        variables = self.variables
        missing = {name: x for name, x in params.items() if name not in variables or variables[name].shape != x.shape}
        if sum(map(_bytes, missing.values())) > BYTES_WORTH_A_COLLECTION:
            gc.collect()  # An earlier model's traced graphs are reference cycles, and they hold its weights.
        for name, param in missing.items():
            with blame(f"parameter {name!r}"):
                value = values[name] if values and name in values else param.initial_value(self.seed)
            with _placed(param):
                variables[name] = tf.Variable(np.asarray(value, param.dtype), trainable=False)

    def assign(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.variables[name].assign(tf.cast(value, self.variables[name].dtype))

    def numpy(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self.variables.items()}


def check_memory(params: Mapping[str, Param], trained_copies: int = 0) -> None:
    """Refuse weights that cannot fit the host, before any of them is drawn.

    Training keeps `trained_copies` more arrays for each trainable one, such as its gradient.
    """
    if not params:
        return
    largest = max(params.values(), key=_bytes)
    trained = sum(_bytes(param) for param in params.values() if param.trainable)
    # On its way into a variable, a value is held twice more: by NumPy and as a tensor.
    needed = sum(map(_bytes, params.values())) + max(trained_copies * trained, 2 * _bytes(largest))
    if shortage := memory_shortage(needed):
        count = sum(param.size for param in params.values())
        raise ConfigError(
            f"the network is too large: its {count:,} parameters need {shortage}. "
            f"The largest is {largest.name!r}, of shape {list(largest.shape)}; check that layer's 'n_out' and its input"
        )


def _bytes(param: Param) -> int:
    return param.size * np.dtype(param.dtype).itemsize


def _placed(param: Param) -> contextlib.AbstractContextManager[Any]:
    if param.device is None:
        return contextlib.nullcontext()
    present = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices()]
    if param.device not in present:  # TensorFlow would silently take another device.
        raise ConfigError(f"parameter {param.name!r}: there is no device {param.device}, only {', '.join(present)}")
    return tf.device(param.device)
