"""Sequence models for speech and language, written as a dict of layers and run on TensorFlow.

docs/api.md names the public API. Each name is imported on first use, so that tools which only plan start fast.
"""

import importlib
from typing import Any

from rnnframe.version import __version__

_MODULES = {
    "Model": "model",
    "Result": "network",
    "ConfigError": "errors",
    "DataError": "errors",
    "Data": "tensor",
    "Dim": "tensor",
    "Shape": "tensor.shape",
    "get_concat_sources_data_template": "tensor.align",
    "option": "options",
    "Layer": "core.layer",
    "Ref": "core.common_options",
    "register_layer_class": "core.registry",
    "Loss": "losses",
    "register_loss_class": "losses",
    "frames_of": "losses.base",
    "Cell": "cells",
    "Weights": "cells.base",
    "Matrix": "kernels.matrix",
    "register_cell_class": "cells",
    "StateVar": "core.state",
    "RecLayer": "rec",
    "Scorer": "search.scorer",
    "Dataset": "datasets",
    "open_dataset": "datasets",
}
__all__ = ["__version__", "blocks", *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "blocks":
        return importlib.import_module(f"{__name__}.blocks")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
