"""What the code in a net dict sees of the network. The config's object may bring a richer `dialect` than this one."""

from __future__ import annotations

import builtins
import contextlib
import re
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.tf_proxy import TensorFlow, seeing
from rnnframe.errors import ConfigError, UserError
from rnnframe.tensor.data import Data


class Dialect:
    def __init__(self) -> None:
        self.tf = TensorFlow()
        self.builtins = {**vars(builtins), "__import__": self.imported}

    def imported(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """What an `import` statement in such code gives."""
        if name == "tensorflow" and not level:
            return self.tf
        return builtins.__import__(name, globals, locals, fromlist, level)

    def names(self) -> dict[str, Any]:
        """The globals of an expression."""
        return {"__builtins__": self.builtins, "tf": self.tf, "numpy": np, "np": np, "safe_log": safe_log}

    def function(self, function: Callable) -> Callable:
        """A function from the net dict, ready to be called."""
        return seeing(function, self.tf, self.builtins)

    def link(self, layer: Layer, code: str | Callable) -> None:
        """Add to the layer's links what its code reads besides the sources."""

    def data(self, value: Data) -> Data:
        return value

    def layer(self, layer: Layer, run: Call | None = None, output: Data | None = None) -> Any:
        """A layer as such code knows it. `run` is that of the layer whose code asks, unless it is being planned."""
        return SimpleNamespace(**{"network": None, **vars(layer), **({"output": output} if output else {})})


_PLAIN = Dialect()


def dialect_of(layer: Layer) -> Dialect:
    return getattr(layer.scope.config, "dialect", _PLAIN)


def names_in(code: Any) -> set[str]:
    """The variables and attributes that an expression or a function mentions."""
    if isinstance(code, str):
        return set(re.findall(r"\w+", code))
    code = getattr(code, "__code__", code)
    if not isinstance(code, CodeType):
        return set()
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


@contextlib.contextmanager
def config_code(what: str) -> Iterator[None]:
    """The config's own code can raise anything. That becomes one message, with the last line of the user's in it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        own = [(x.f_code.co_filename, line) for x, line in frames if x.f_builtins is not vars(builtins)]
        place = next((f" in {file}, line {line}" for file, line in reversed(own) if file != "<string>"), "")
        raise ConfigError(f"{what} raised {type(error).__name__}{place}: {str(error).strip():.300}") from error
