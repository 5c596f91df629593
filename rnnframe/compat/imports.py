"""What `import` gives in a config, and in the modules of the user's that it imports. Other code is not affected."""

from __future__ import annotations

import builtins
import functools
import importlib.machinery
import importlib.util
import itertools
import site
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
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
    """One of RETURNN's modules, or something in one that rnnframe lacks, which objects only when it is used.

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
        """A module may derive a class from it that the config never uses."""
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


def preload_own_modules(
    name: str, fromlist: Sequence[str] | None, own_builtins: Mapping[str, Any], folder: str
) -> None:
    """Import, as Python would but with `own_builtins`, those of the named modules that are the user's own files.

    One that Python does not find may lie in the config's `folder`.
    """
    for prefix in itertools.accumulate(name.split("."), lambda package, word: f"{package}.{word}"):
        if not _preloaded(prefix, own_builtins, folder):
            return
    for word in fromlist or ():
        if hasattr(sys.modules[name], "__path__") and not hasattr(sys.modules[name], word):
            _preloaded(f"{name}.{word}", own_builtins, folder)


def _preloaded(name: str, own_builtins: Mapping[str, Any], folder: str) -> bool:
    if name in sys.modules:
        return _is_own(getattr(sys.modules[name], "__spec__", None))
    package, _, word = name.rpartition(".")
    find = importlib.machinery.PathFinder.find_spec
    if package:
        spec = find(name, getattr(sys.modules[package], "__path__", []))
    else:
        spec = find(name) if importlib.util.find_spec(name) else find(name, [folder])
    if spec is None or name in sys.builtin_module_names or not _is_own(spec):
        return False
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        _execute(module, own_builtins)
    except BaseException:
        del sys.modules[name]
        raise
    if package:
        setattr(sys.modules[package], word, module)
    return True


def module_from_file(path: str, own_builtins: Mapping[str, Any]) -> ModuleType:
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    if spec is None or not Path(path).is_file():
        raise ConfigError(f"there is no Python file {path}")
    return _execute(importlib.util.module_from_spec(spec), own_builtins)


def _execute(module: ModuleType, own_builtins: Mapping[str, Any]) -> ModuleType:
    vars(module)["__builtins__"] = own_builtins
    assert module.__spec__ and module.__spec__.loader
    module.__spec__.loader.exec_module(module)
    return module


def _is_own(spec: importlib.machinery.ModuleSpec | None) -> bool:
    """Whether it is Python source that is neither Python's, nor installed, nor rnnframe's."""
    if spec is None or (spec.origin and not spec.origin.endswith(".py")):
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    return place is not None and not any(map(Path(place).resolve().is_relative_to, _library_folders()))


@functools.cache
def _library_folders() -> list[Path]:
    folders = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
    return [Path(folder).resolve() for folder in folders]
