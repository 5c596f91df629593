"""Stores the functions and classes of a network that needs code. Reading them runs code, and so needs trust."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle

from rnnframe.core.user_files import is_users_module
from rnnframe.engine.model_folder.values import Symbols
from rnnframe.errors import ConfigError, DataError
from rnnframe.options import REQUIRED, Configurable, Option
from rnnframe.tensor.data_options import AUTO
from rnnframe.tensor.size import Symbol

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
"""Functions are stored as bytecode, which only this version of Python can run."""

Surroundings = Mapping[str, object]
"""The objects around a config's code, by name: the config, its dialect and its `builtins`. They are not stored.
Loaded code gets those of the model that loads it."""

_SENTINELS = {"required": REQUIRED, "auto": AUTO}


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, surroundings: Surroundings, symbols: Symbols) -> None:
        super().__init__(file)
        self._names = {id(value): name for name, value in {**surroundings, **_SENTINELS}.items()}
        self._builtins, self._symbols = surroundings.get("builtins"), symbols

    def persistent_id(self, value: Any) -> Any:
        return self._symbols.key_of(value) if type(value) is Symbol else self._names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, Configurable):
            # An annotation that is a string could not be evaluated once the class is away from its module.
            own = {
                name: each.type for name, each in value.options().items() if isinstance(vars(value).get(name), Option)
            }
            vars(value).get("__annotations__", {}).update(own)
        reduced = super().reducer_override(value)
        is_function = isinstance(value, types.FunctionType) and reduced is not NotImplemented
        if not is_function or value.__builtins__ is not self._builtins:
            return reduced
        make, arguments, state, _, _, set_state = reduced
        return config_function, (self._builtins, make, arguments), (set_state, state), None, None, set_config_state


# Stored code names the next two functions, so they must stay where they are.


def config_function(own_builtins: Mapping[str, Any], make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A config's function gets the builtins of a config again, through which it imports RETURNN's names."""
    plain = make(*arguments)
    plain.__globals__["__builtins__"] = own_builtins
    return types.FunctionType(plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__)


def set_config_state(function: Any, stored: tuple[Callable[..., Any], Any]) -> None:
    set_state, state = stored
    set_state(function, state)
    function.__globals__["__builtins__"] = function.__builtins__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, surroundings: Surroundings, symbols: Symbols) -> None:
        super().__init__(file)
        self._objects, self._symbols = {**surroundings, **_SENTINELS}, symbols

    def persistent_load(self, key: Any) -> Any:
        return self._objects[key] if isinstance(key, str) else self._symbols.symbol_of(*key)


def pickled(code: list[tuple[str, Any]], surroundings: Surroundings, symbols: Symbols) -> bytes:
    """The objects, each given after its place, with all of the user's own code that they refer to."""
    file = io.BytesIO()
    pickler = _Pickler(file, surroundings, symbols)
    with _users_modules_by_value():
        for place, value in code:
            try:
                pickler.dump(value)
            except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
                raise ConfigError(f"cannot save the code of {place!r}: {error}") from error
    return file.getvalue()


def unpickled(content: bytes, surroundings: Surroundings, symbols: Symbols) -> list[Any]:
    file = io.BytesIO(content)
    unpickler, code = _Unpickler(file, surroundings, symbols), []
    try:
        while file.tell() < len(content):
            code.append(unpickler.load())
    except Exception as error:  # Stored code can raise anything.
        raise DataError(f"its code cannot be loaded: {type(error).__name__}: {error}") from error
    return code


@contextlib.contextmanager
def _users_modules_by_value() -> Iterator[None]:
    """Code from an installed package is stored by its name. The user's own files do not travel, so theirs is copied."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is types.ModuleType and module.__name__ == name and name not in registered
        if is_users_module(vars(module))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
