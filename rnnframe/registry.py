"""`Registry`: classes by the name that a config uses. A config's own classes are visible to it alone."""

from __future__ import annotations

import builtins
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from rnnframe.errors import ConfigError, unknown

Registered = TypeVar("Registered")
Classes = dict[tuple[str, str], Any]
"""Registered classes, keyed by the kind of registry (such as "loss") and by their name in lower case."""

_SHARED: Classes = {}
_OWN: ContextVar[Classes | None] = ContextVar("own_classes", default=None)


@contextmanager
def own_classes(classes: Classes) -> Iterator[None]:
    """Within the block, registries look in `classes` first.

    A `per_config` registry also adds a config file's classes only to `classes`, so that other configs do not see them.
    """
    token = _OWN.set(classes)
    try:
        yield
    finally:
        _OWN.reset(token)


def visible_classes() -> Classes:
    return _SHARED | (_OWN.get() or {})


class Registry(Generic[Registered]):
    """Classes or functions by the name that a config uses, whatever its letter case."""

    def __init__(self, what: str, refused: Mapping[str, str] | None = None, per_config: bool = False) -> None:
        self.what = what
        self.per_config = per_config
        self.entries: dict[str, Registered] = {}
        self.refused = {name.lower(): reason for name, reason in (refused or {}).items()}

    def add(self, name: str, entry: Registered) -> None:
        own = _OWN.get() if self.per_config else None
        if own is not None:
            own[self.what, name.lower()] = entry
        if own is None or _is_shared_module(entry.__module__):
            self.entries[name] = _SHARED[self.what, name.lower()] = entry

    def add_class(self, entry: Any, attribute: str) -> None:
        """Register a class under the name, or the names, in its attribute `attribute`."""
        names = getattr(entry, attribute)
        if not names:
            raise ConfigError(f"{entry.__name__} needs a name for net dicts: set its attribute {attribute!r}")
        for name in [names] if isinstance(names, str) else names:
            self.add(name, entry)

    def add_stand_in(self, name: str, entry: Registered) -> None:
        """Register a stand-in for an unsupported name.

        It can be planned, and raises the `refusal` only when it runs.
        """
        _SHARED[self.what, name.lower()] = entry

    def refusal(self, name: object) -> ConfigError:
        return ConfigError(f"{self.what} {name!r} is not supported: {self.refused[str(name).lower()]}")

    def __contains__(self, name: object) -> bool:
        return (self.what, str(name).lower()) in self._visible

    def __getitem__(self, name: object) -> Registered:
        key = str(name).lower()
        if name in self:
            return self._visible[self.what, key]
        if key in self.refused:
            raise self.refusal(name)
        spelt = {known: known for what, known in self._visible if what == self.what}
        raise ConfigError(unknown(self.what, name, (spelt | {known.lower(): known for known in self.entries}).values()))

    @property
    def _visible(self) -> Mapping[tuple[str, str], Registered]:
        return ChainMap(_OWN.get() or {}, _SHARED)


def _is_shared_module(name: str) -> bool:
    """Whether the module runs once for all configs. A config's own copy of a module has that config's builtins."""
    return name in sys.modules and vars(sys.modules[name]).get("__builtins__", builtins) in (builtins, vars(builtins))
