"""`Parameters`: a model's variables, which outlive any one plan."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.params import Param
from rnnframe.errors import ConfigError, blame
from rnnframe.lazy import tf


class Parameters:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.variables: dict[str, Any] = {}

    def ensure(self, params: Mapping[str, Param], values: Mapping[str, np.ndarray] | None = None) -> None:
        """Create the variables that are missing or have another shape, from `values` or else from the seed."""
        for name, param in params.items():
            if name not in self.variables or self.variables[name].shape != param.shape:
                with blame(f"parameter {name!r}"):
                    value = values[name] if values and name in values else param.initial_value(self.seed)
                with _placed(param):
                    self.variables[name] = tf.Variable(np.asarray(value, param.dtype), trainable=False)

    def assign(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.variables[name].assign(tf.cast(value, self.variables[name].dtype))

    def numpy(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self.variables.items()}


def _placed(param: Param) -> contextlib.AbstractContextManager[Any]:
    if param.device is None:
        return contextlib.nullcontext()
    present = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices()]
    if param.device not in present:  # TensorFlow would silently take another device.
        raise ConfigError(f"parameter {param.name!r}: there is no device {param.device}, only {', '.join(present)}")
    return tf.device(param.device)
