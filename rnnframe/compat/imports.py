"""What importing RETURNN or TensorFlow gives in a config and its helper modules. Other code is not affected."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rnnframe.core.refused import Unsupported
from rnnframe.core.tf_proxy import TensorFlow
from rnnframe.errors import ConfigError, nearest

FLAT_MODULES = frozenset(
    {"TFUtil", "TFCompat", "TFNetwork", "TFNetworkLayer", "TFNetworkRecLayer", "TFNativeOp", "TFHorovod", "Pretrain"}
    | {"Util", "LmDataset", "GeneratingDataset", "HyperParamTuning"}
)
_PACKAGES = ("returnn", "extern.HawkAaronWarpTransducer")


class OldName:
    """Stands for one of RETURNN's modules, or for a name that rnnframe lacks, which raises an error only when called.

    RETURNN has moved its names from module to module over the years, so here every module holds them all.
    """

    def __init__(self, name: str, offered: Mapping[str, Any], refused: Mapping[str, str]) -> None:
        self.__name__, self._offered, self._refused = name, offered, refused

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return list(self._offered)
        if name.startswith("__"):
            raise AttributeError(name)
        if name in self._offered:
            return self._offered[name]
        return OldName(f"{self.__name__}.{name}", self._offered, self._refused)

    def __call__(self, *arguments: Any, **named: Any) -> NoReturn:
        words = self.__name__.split(".")
        if reason := next((self._refused[word] for word in words if word in self._refused), None):
            raise Unsupported(f"{self.__name__} is not supported: {reason}")
        match = nearest(words[-1], self._offered, cutoff=0.8)
        raise ConfigError(f"rnnframe does not have {self.__name__}" + (f". Did you mean {match!r}?" if match else ""))

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        """Deriving a class from it succeeds, since the config may never use that class. Making an instance fails."""
        return (type(self.__name__, (), {"__new__": staticmethod(self)}),)

    def __repr__(self) -> str:
        return f"<{self.__name__}>"


def is_old_module(name: str) -> bool:
    return name.partition(".")[0] in FLAT_MODULES or any(f"{name}.".startswith(f"{old}.") for old in _PACKAGES)


def within(top: Any, name: str, fromlist: Sequence[str] | None) -> Any:
    """What `__import__` must return: the named module for `from a.b import c`, and `a` for `import a.b`."""
    return functools.reduce(getattr, name.split(".")[1:], top) if fromlist else top


def import_tensorflow(stand_in: TensorFlow, name: str, fromlist: Sequence[str] | None) -> Any:
    if name == "tensorflow" or name.removeprefix("tensorflow.") in stand_in.submodules:
        return within(stand_in, name, fromlist)
    module = builtins.__import__(name, fromlist=fromlist or ())
    return module if fromlist else stand_in
