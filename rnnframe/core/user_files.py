"""Tells the user's own source files from those of Python, of installed packages and of rnnframe."""

from __future__ import annotations

import functools
import os
import site
import sysconfig
from collections.abc import Mapping
from pathlib import Path


def is_users_module(module_globals: Mapping[str, object]) -> bool:
    file = module_globals.get("__file__")
    return isinstance(file, str) and is_users_path(file)


def is_users_path(path: str) -> bool:
    return _is_outside_libraries(os.path.abspath(path))


@functools.lru_cache(maxsize=4096)
def _is_outside_libraries(path: str) -> bool:
    return not any(map(Path(path).resolve().is_relative_to, _library_folders()))


@functools.cache
def _library_folders() -> list[Path]:
    folders = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
    return [Path(folder).resolve() for folder in folders]
