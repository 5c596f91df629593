"""Running the code that a net dict holds, such as an `eval` expression: the names that it sees, and its errors."""

from __future__ import annotations

import builtins
import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.tf_proxy import TensorFlow, seeing
from rnnframe.errors import ConfigError, UserError
from rnnframe.tensor.data import Data


class Dialect:
    """The names and objects that such code sees. A config brings a subclass, which adds those of RETURNN."""

    def __init__(self) -> None:
        self.tf = TensorFlow()
        self.builtins = {**vars(builtins), "__import__": self.imported}

    def imported(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> object:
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

    def options_before_planning(self, layer: Layer) -> Mapping[str, object]:
        """Values for options that an `eval` layer leaves out, as far as they are known without templates."""
        return {}

    def options_in_planning(self, layer: Layer) -> Mapping[str, object]:
        """Values for its further options, once the templates of its sources are known."""
        return {}

    def confirms_whole_sequences(self, layer: Layer) -> bool:
        """Whether the code really uses the `whole_sequences` that was filled in. It is asked when the layer runs."""
        return True

    def data(self, value: Data) -> Data:
        """A value as such code sees it."""
        return value

    def layer(self, layer: Layer, run: Call | None = None, output: Data | None = None) -> Any:
        """A layer as such code sees it. `run` belongs to the layer that runs the code, and is None during planning."""
        output = output or (layer.output if layer.is_planned else None)
        return SimpleNamespace(name=layer.name, network=None, output=output)


_PLAIN = Dialect()


def dialect_of(layer: Layer) -> Dialect:
    return getattr(layer.scope.config, "dialect", _PLAIN)


def sub_output_link(source: Layer, name: str) -> str:
    """The key in `Layer.links` of a source's sub-output that the code reads."""
    return f"{name} of {source.path}"


@contextlib.contextmanager
def config_code(what: str) -> Iterator[None]:
    """Turn any exception from the config's code into one message, which names the innermost line of that code."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        own = [(x.f_code.co_filename, line) for x, line in frames if x.f_builtins is not vars(builtins)]
        place = next((f" in {file}, line {line}" for file, line in reversed(own) if file != "<string>"), "")
        raise ConfigError(f"{what} raised {type(error).__name__}{place}: {str(error).strip():.300}") from error
