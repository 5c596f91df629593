"""Gives each config its own copies of the user's modules that it imports, and its own additions to `sys.path`."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rnnframe.core.user_files import is_users_path
from rnnframe.errors import ConfigError
from rnnframe.options import Configurable
from rnnframe.registry import Classes, own_classes

# A process has only one `sys.modules`, so configs take turns. It holds the modules of the last entry of `_ACTIVE`.
_ACTIVE: list[HelperModules] = []
_LOCK = threading.RLock()


class HelperModules:
    """The helper modules of one config. They run with `own_builtins`, and register their classes in `classes`.

    Imports, `dataclasses` and `pickle` look modules up in `sys.modules`, so they are there during `active`.
    """

    def __init__(self, config_file: str, own_builtins: Mapping[str, Any], classes: Classes) -> None:
        self._config_file, self._folder = config_file, os.path.dirname(config_file)
        self._builtins, self._classes = own_builtins, classes
        self._modules: dict[str, ModuleType] = {}
        self._prepended: list[str] = []
        self._appended: list[str] = []
        self._outer_modules: dict[str, ModuleType] = {}
        self._outer_path: list[str] = []

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with _LOCK:
            _activate([*_ACTIVE, self])
        try:
            with own_classes(self._classes):
                yield
        finally:
            with _LOCK:
                last = max(index for index, each in enumerate(_ACTIVE) if each is self)
                _activate(_ACTIVE[:last] + _ACTIVE[last + 1 :])

    def imported(self, name: str, fromlist: Sequence[str] | None) -> ModuleType:
        """What `__import__` gives for an absolute name."""
        with _LOCK, self.active():
            names = itertools.accumulate(name.split("."), lambda package, word: f"{package}.{word}")
            if all(map(self._load, names)) and hasattr(package := sys.modules[name], "__path__"):
                for word in getattr(package, "__all__", ()) if "*" in (fromlist or ()) else fromlist or ():
                    if not hasattr(package, word) or isinstance(getattr(package, word), ModuleType):
                        self._load(f"{name}.{word}")
            return builtins.__import__(name, fromlist=fromlist or ())

    def package_above(self, level: int) -> str:
        """The name of the package that `level` dots stand for in the config, which need not lie in one."""
        folders = list(Path(self._config_file).parents)[level - 1 :]
        if not folders:
            raise ImportError("attempted relative import beyond the top folder")
        packages = list(itertools.takewhile(lambda x: (x / "__init__.py").is_file() and "." not in x.name, folders))
        with _LOCK, self.active():
            if packages:
                sys.path[:0] = {str(packages[-1].parent)} - set(sys.path)
                return ".".join(folder.name for folder in reversed(packages))
            if (name := f"_folder_{level}_above_config") not in self._modules:
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [str(folders[0])]
                self._modules[name] = sys.modules[name] = importlib.util.module_from_spec(spec)
            return name

    def from_file(self, path: str) -> ModuleType:
        spec = importlib.util.spec_from_file_location(Path(path).stem, path)
        if spec is None or not Path(path).is_file():
            raise ConfigError(f"there is no Python file {path}")
        with self.active():
            return self._execute(importlib.util.module_from_spec(spec))

    def _load(self, name: str) -> bool:
        """Import the module if it is one of the user's, and say whether it is."""
        if name in self._modules:
            return True
        present = getattr(sys.modules.get(name), "__spec__", None)
        if name in sys.modules and not _is_users(present):
            return False
        spec = self._find(name)
        if present and (spec is None or _place(spec) == _place(present)):
            return True  # The calling program has imported this very file, and shares it with the config.
        if spec is None:
            return False
        if present:
            for other in [other for other in sys.modules if other.startswith(f"{name}.")]:
                del sys.modules[other]
        module = self._modules[name] = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            self._execute(module)
        except BaseException:
            del self._modules[name], sys.modules[name]
            raise
        _bind_to_package(name)
        return True

    def _find(self, name: str) -> ModuleSpec | None:
        """A file beside the config hides the user's files elsewhere, unless the config has put those on the path."""
        if package := name.rpartition(".")[0]:
            spec = PathFinder.find_spec(name, getattr(sys.modules[package], "__path__", []))
            return spec if _is_users(spec) else None
        spec = PathFinder.find_spec(name) if name in sys.modules else importlib.util.find_spec(name)
        if spec and not (_is_users(spec) and PathFinder.find_spec(name)):
            return None
        beside = PathFinder.find_spec(name, [self._folder])
        if spec and beside and beside.origin not in (None, self._config_file):
            spec = spec if PathFinder.find_spec(name, self._added_to_path()) else beside
        return spec or beside if _is_users(spec or beside) else None

    def _execute(self, module: ModuleType) -> ModuleType:
        vars(module)["__builtins__"] = self._builtins
        assert module.__spec__ and module.__spec__.loader
        module.__spec__.loader.exec_module(module)
        for value in list(vars(module).values()):
            if isinstance(value, type) and issubclass(value, Configurable):
                with contextlib.suppress(NameError, KeyError):
                    value.options()  # This caches the types of its options while their module can be looked up.
        return module

    def _added_to_path(self) -> list[str]:
        return [entry for entry in sys.path if entry not in self._outer_path and is_users_path(entry)]

    def _install(self) -> None:
        self._outer_modules, self._outer_path = dict(sys.modules), list(sys.path)
        for name in self._outer_modules.keys() - self._modules.keys() if self._modules else ():
            if name.partition(".")[0] in self._modules:
                del sys.modules[name]
        sys.modules.update(self._modules)
        for name in self._modules:
            if name.rpartition(".")[0] not in self._modules:
                _bind_to_package(name)
        sys.path[:0] = [entry for entry in self._prepended if entry not in self._outer_path]
        sys.path += [entry for entry in self._appended if entry not in self._outer_path]

    def _uninstall(self) -> None:
        added = self._added_to_path()
        # The config may also have imported modules without an `import` statement, as `importlib` does.
        folders = [Path(folder).resolve() for folder in (self._folder, *added)]
        for name in sys.modules.keys() - self._outer_modules.keys():
            spec = getattr(sys.modules[name], "__spec__", None)
            is_helper = spec and _is_users(spec) and any(map(_place(spec).is_relative_to, folders))
            if is_helper or name.partition(".")[0] in self._modules:
                self._modules[name] = sys.modules[name]
        for name in self._modules:
            sys.modules.pop(name, None)
        hidden = self._outer_modules.keys() - sys.modules.keys()
        sys.modules.update({x: self._outer_modules[x] for x in hidden if x.partition(".")[0] in self._modules})
        self._appended = list(itertools.takewhile(added.__contains__, reversed(sys.path)))[::-1]
        self._prepended = [entry for entry in added if entry not in self._appended]
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        self._outer_modules = {}


def _activate(configs: list[HelperModules]) -> None:
    if configs[-1:] != _ACTIVE[-1:]:
        if _ACTIVE:
            _ACTIVE[-1]._uninstall()
        if configs:
            configs[-1]._install()
    _ACTIVE[:] = configs


def _bind_to_package(name: str) -> None:
    package, _, word = name.rpartition(".")
    if package in sys.modules:
        setattr(sys.modules[package], word, sys.modules[name])


def _is_users(spec: ModuleSpec | None) -> bool:
    """Whether it is a Python source file of the user's, or a folder of such files."""
    if not isinstance(spec, ModuleSpec):
        return False
    is_source = spec.origin.endswith(".py") if spec.origin else bool(list(spec.submodule_search_locations or ()))
    return is_source and is_users_path(str(_place(spec)))


def _place(spec: ModuleSpec) -> Path:
    return Path(spec.origin or next(iter(spec.submodule_search_locations or ()))).resolve()
