"""Tells a config, which is run, from a data file, which never is."""

from __future__ import annotations

import ast
import re
import warnings

from rnnframe.engine.config.settings import Settings
from rnnframe.storage import has_config_suffix

LARGEST_UNNAMED_CONFIG = 1 << 22
"""The most bytes that are parsed to recognise a config whose name does not give it away."""
_SHEBANG = re.compile(rb"#!.*(rnn\.py|rnnframe|returnn|crnn)")


def is_config_file(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return is_config(path, file.read(LARGEST_UNNAMED_CONFIG + 1))
    except OSError:
        return is_config(path, b"")


def is_config(path: str, source: bytes) -> bool:
    """Whether the name or the first line says so, or else the file is Python that makes settings."""
    if has_config_suffix(path) or _SHEBANG.match(source):
        return True
    if len(source) > LARGEST_UNNAMED_CONFIG:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    settings = assigned & Settings.spellings().keys()
    # A word list may hold one line such as `train = 1`, but no dict or import beside it.
    has_code = any(isinstance(node, ast.Dict | ast.Import | ast.ImportFrom | ast.FunctionDef) for node in nodes)
    inherits = any(isinstance(node, ast.alias) and node.name == "*" for node in nodes)
    return inherits or len(settings) + has_code >= 2
