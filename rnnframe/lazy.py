"""TensorFlow, imported on first use, so that planning a network never pays for it."""

from __future__ import annotations

import importlib
from typing import Any, TypeAlias


class LazyModule:
    """Stands for a module, and imports it when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # probes by copy, inspect and pytest must not trigger the import
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


tf: Any = LazyModule("tensorflow")

Tensor: TypeAlias = Any
"""A `tf.Tensor`, named without importing TensorFlow."""
