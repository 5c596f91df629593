"""Options declared once, with types and defaults. Validation, suggestions and reference pages come from here.

class Pool(Configurable):
    mode: Literal["max", "avg"] = option(help="How a window is reduced.")
    padding: Literal["same", "valid"] = option("valid", "Whether windows may overhang the ends.")
"""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import numbers
import os
import reprlib
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal

import numpy as np

from rnnframe.errors import ConfigError, nearest, unknown
from rnnframe.limits import nesting_problem

REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "required"})()
_MISMATCH = object()
_Collection = Mapping | list | tuple | set


@dataclasses.dataclass(frozen=True)
class Option:
    """One declared option. `name` and `type` come from the annotated attribute that holds it."""

    default: Any
    help: str
    since: Mapping[int, Any]
    aliases: tuple[str, ...]
    minimum: float | None
    maximum: float | None
    name: str = ""
    type: Any = Any

    def default_at(self, behavior_version: int) -> Any:
        reached = [version for version in self.since if version <= behavior_version]
        return self.since[max(reached)] if reached else self.default

    def checked(self, value: Any, noun: str = "option") -> Any:
        """`value` in the declared type: an integer may stand for a float, a list for a tuple, and see `_readings`."""
        if isinstance(value, dict) and (problem := nesting_problem(value)):
            raise ConfigError(f"{noun} {self.name!r} {problem}")
        result = _convert(value, self.type)
        if result is _MISMATCH:
            converted = (_convert(each, self.type) for each in _readings(value, self.type, noun == "setting"))
            result = next((x for x in converted if x is not _MISMATCH and not self._broken_bound(x)), _MISMATCH)
        if result is _MISMATCH:
            message = f"{noun} {self.name!r} must be {describe_type(self.type)}, not {reprlib.repr(value)}"
            match = nearest(value, _choices(self.type)) if isinstance(value, str) else None
            raise ConfigError(f"{message}. Did you mean {match!r}?" if match else message)
        if bound := self._broken_bound(result):
            raise ConfigError(f"{noun} {self.name!r} must be {bound}, not {value!r}")
        return result

    def _broken_bound(self, value: Any) -> str | None:
        for number in value if isinstance(value, tuple | list) else [value]:
            if not isinstance(number, int | float):
                continue
            if self.minimum is not None and not number >= self.minimum:
                return f"at least {self.minimum}"
            if self.maximum is not None and not number <= self.maximum:
                return f"at most {self.maximum}"
        return None


def option(
    default: Any = REQUIRED,
    help: str = "",
    *,
    since: Mapping[int, Any] | None = None,
    aliases: tuple[str, ...] = (),
    minimum: float | None = None,
    maximum: float | None = None,
) -> Any:
    """Declare an option. `since` maps a `behavior_version` to the default from that version on."""
    return Option(default, help, since or {}, aliases, minimum, maximum)


class Configurable:
    """Holds each of its declared options as an attribute."""

    option_noun: ClassVar[str] = "option"
    ignored_options: ClassVar[Mapping[str, str]] = {}
    """Names that are accepted and cannot matter here, each with the reason that the reference page gives."""
    refused_options: ClassVar[Mapping[str, str]] = {}
    """Names that published configs use and that are not supported, each with the reason."""
    unrunnable_options: ClassVar[Mapping[str, str]] = {}
    """Like those, but they change no shape. A layer that has one is planned, and is refused only when it runs."""

    def __init__(self, given: Mapping[str, Any] | None = None, behavior_version: int = 0) -> None:
        spellings = self.spellings()
        values: dict[str, Any] = {}
        for name, value in (given or {}).items():
            if name in spellings:
                declared = spellings[name]
                if declared.name in values:
                    raise ConfigError(f"{self.option_noun} {declared.name!r} is given twice, once as {name!r}")
                values[declared.name] = declared.checked(value, self.option_noun)
            elif name in self.refused_options:
                raise ConfigError(f"{self.option_noun} {name!r} is not supported: {self.refused_options[name]}")
            elif name not in self.ignored_options and name not in self.unrunnable_options:
                raise ConfigError(unknown(self.option_noun, name, self.suggested_names()))
        self.given_options = frozenset(values)
        for name, declared in self.options().items():
            value = values[name] if name in values else declared.default_at(behavior_version)
            if value is REQUIRED:
                raise ConfigError(f"{self.option_noun} {name!r} is required ({describe_type(declared.type)})")
            setattr(self, name, value)

    @classmethod
    @functools.cache
    def options(cls) -> dict[str, Option]:
        """The declared options, inherited ones first."""
        found: dict[str, Option] = {}
        for base in reversed(cls.__mro__):
            for name, declared in vars(base).items():
                if isinstance(declared, Option):
                    found[name] = dataclasses.replace(declared, name=name, type=_annotation(base, name))
                else:
                    found.pop(name, None)  # A subclass replaced the option by a fixed value.
        return found

    @classmethod
    @functools.cache
    def spellings(cls) -> dict[str, Option]:
        """The declared options by name and by alias."""
        return {name: declared for declared in cls.options().values() for name in (declared.name, *declared.aliases)}

    @classmethod
    def suggested_names(cls) -> list[str]:
        return list(cls.spellings())


def describe_type(kind: Any) -> str:
    """A type in words, for messages and reference pages."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(describe_type(argument) for argument in arguments))
    if origin is Literal:
        return " or ".join(repr(argument) for argument in arguments)
    if origin in (tuple, list, collections.abc.Sequence):
        return "a list" if arguments[0] is Any else f"a list ({describe_type(arguments[0])} each)"
    words = {
        Any: "anything",
        bool: "True or False",
        int: "an integer",
        float: "a number",
        str: "a string",
        type(None): "None",
        dict: "a dict",
        collections.abc.Mapping: "a dict",
        collections.abc.Callable: "a function",
    }
    return words.get(origin or kind) or getattr(kind, "in_words", f"a {(origin or kind).__name__}")


def _annotation(owner: type, name: str) -> Any:
    annotation = vars(owner).get("__annotations__", {}).get(name, Any)
    if not isinstance(annotation, str):
        return annotation
    # A class written in a config file has no importable module, but its methods know their globals.
    methods = [member for member in vars(owner).values() if isinstance(member, types.FunctionType)]
    return eval(annotation, methods[0].__globals__ if methods else vars(sys.modules[owner.__module__]))


def _choices(kind: Any) -> list[str]:
    if typing.get_origin(kind) is Literal:
        return [choice for choice in typing.get_args(kind) if isinstance(choice, str)]
    return [choice for argument in typing.get_args(kind) for choice in _choices(argument)]


def _readings(value: Any, kind: Any, is_setting: bool) -> Iterator[Any]:
    """What else a value can plainly mean if it lacks the declared type, in the order of preference.

    RETURNN tests most options only for truth, so configs write `condition and value`. The string "False" stays a
    mistake, because RETURNN would take it for true.
    """
    if is_setting and isinstance(value, list | tuple) and len(value) == 1:
        yield (value := value[0])
    if value is False:
        yield from (0, None)
    elif value is None:
        yield False
    elif isinstance(value, str | _Collection) and not value:
        yield from (False, None)
    elif kind in (bool, bool | None) and (isinstance(value, _Collection) or _convert(value, int) is not _MISMATCH):
        yield bool(value)
    elif isinstance(value, str) and value.lower() in ("true", "yes") and kind in (bool, bool | None):
        yield True
    elif isinstance(value, str) and is_setting:
        with suppress(ValueError):
            yield float(value)


def _convert(value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any or type(value) is kind:
        return value
    if origin in (typing.Union, types.UnionType):
        if type(value) in arguments:
            return value
        results = (_convert(value, argument) for argument in arguments)
        return next((result for result in results if result is not _MISMATCH), _MISMATCH)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return _convert(value.item(), kind)
    if origin is Literal:
        folded = value.lower() if isinstance(value, str) else value
        matches = (c for c in arguments if (c.lower() if isinstance(c, str) else c) == folded)
        return next(matches, _MISMATCH) if isinstance(value, str | int | float | None) else _MISMATCH
    if origin in (tuple, list, collections.abc.Sequence):
        return _convert_items(value, origin, arguments)
    if origin in (dict, collections.abc.Mapping):
        if not isinstance(value, Mapping):
            return _MISMATCH
        items = {_convert(key, arguments[0]): _convert(item, arguments[1]) for key, item in value.items()}
        return _MISMATCH if _MISMATCH in items or any(item is _MISMATCH for item in items.values()) else items
    return _convert_plain(value, origin or kind)


def _convert_items(value: Any, origin: Any, arguments: tuple[Any, ...]) -> Any:
    if not isinstance(value, list | tuple | range | set | frozenset | np.ndarray):
        return _MISMATCH
    fixed_length = origin is tuple and arguments[-1] is not Ellipsis
    if fixed_length and len(value) != len(arguments):
        return _MISMATCH
    items = [_convert(item, arguments[index if fixed_length else 0]) for index, item in enumerate(value)]
    if any(item is _MISMATCH for item in items):
        return _MISMATCH
    return items if origin is list else tuple(items)


def _convert_plain(value: Any, kind: type) -> Any:
    is_flag = isinstance(value, bool | np.bool_)
    if kind is bool:
        return bool(value) if is_flag or (isinstance(value, int) and value in (0, 1)) else _MISMATCH
    if kind is int:
        return int(value) if not is_flag and isinstance(value, numbers.Real) and value % 1 == 0 else _MISMATCH  # type: ignore[call-overload]
    if kind is float:
        return float(value) if not is_flag and isinstance(value, numbers.Real) else _MISMATCH
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if issubclass(kind, str) and isinstance(value, str):
        return kind(value)  # This is a marker type, such as a layer reference.
    return value if isinstance(value, kind) else _MISMATCH
