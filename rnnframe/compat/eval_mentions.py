"""Collects the names that the code of an `eval` layer mentions, following it into the user's helper functions."""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType

import numpy as np

from rnnframe.compat.imports import is_old_module
from rnnframe.core.tf_proxy import TensorFlow
from rnnframe.core.user_files import is_users_module, is_users_path
from rnnframe.layers.math.eval import Eval
from rnnframe.tensor import Data, Dim

# In these libraries a function's name tells whether it draws.
_LIBRARIES = ("tensorflow", "numpy", "math", "rnnframe")
_INDIRECT_CALLS = {"get_config", "get_global_config", "getattr", "eval", "exec", "globals", "vars", "__import__"}
_PLAIN_DATA = (int, float, str, bytes, np.ndarray, np.generic, Data, Dim, type(None))


class Mentions:
    """`names` holds the variables and attributes. If not `is_complete`, the code may run more than was seen."""

    def __init__(self, layer: Eval) -> None:
        self.names: set[str] = set()
        self.is_complete = True
        self._seen: dict[int, object] = {}
        if isinstance(layer.eval, str):
            self._read(compile(layer.eval.strip(), "<string>", "eval"), layer.dialect.names())
        else:
            self._follow(layer.eval)
        self._follow(layer.eval_locals)
        self.is_complete &= self.names.isdisjoint(_INDIRECT_CALLS)

    def _read(self, code: CodeType, variables: Mapping[str, object]) -> None:
        self.names.update(code.co_names)
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                self.is_complete &= _is_library(step.argval) or is_old_module(step.argval)
                self.names.add(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in variables:
                value = variables[step.argval]
                if isinstance(value, ModuleType) and is_users_module(vars(value)):
                    self._follow_attributes(value, code)
                else:
                    self._follow(value)
            elif isinstance(step.argval, CodeType):
                self._read(step.argval, variables)

    def _follow_attributes(self, module: ModuleType, code: CodeType) -> None:
        self._follow([vars(module)[name] for name in code.co_names if name in vars(module)])

    def _follow(self, value: object) -> None:
        if isinstance(value, _PLAIN_DATA) or id(value) in self._seen:
            return
        self._seen[id(value)] = value  # Keeping the value keeps its id from being used again.
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self._follow(item)
        elif isinstance(value, functools.partial):
            self._follow([value.func, value.args, value.keywords])
        elif isinstance(value, FunctionType) and is_users_path(value.__code__.co_filename):
            self._read(value.__code__, value.__globals__)
            self._follow([value.__defaults__, value.__kwdefaults__, *_closure(value)])
        elif isinstance(value, TensorFlow):
            self.names.add(repr(value))
        elif isinstance(value, ModuleType):
            self.names.add(value.__name__)
            self.is_complete &= _is_library(value.__name__)
        elif isinstance(value, FunctionType | type) and _is_library(value.__module__):
            self.names.add(f"{value.__module__}.{value.__name__}")
        else:
            self.is_complete = False


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # Reading an empty cell raises this.
            yield cell.cell_contents
