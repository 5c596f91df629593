"""The packages that only some datasets need."""

from __future__ import annotations

import importlib
from typing import Any

from rnnframe.errors import ConfigError


def needed(package: str, extra: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise ConfigError(f"this needs the package {package}: pip install 'rnnframe[{extra}]'") from None
