"""Patterns of parameter names, and the setting `freeze`."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Collection, Iterable, Mapping, Sequence

from rnnframe.core.params import Param
from rnnframe.errors import ConfigError, nearest

Patterns = str | Sequence[str]


def matching(patterns: Patterns, names: Collection[str], what: str = "parameter") -> list[str]:
    """The names that the patterns choose. A layer's name stands for all within it, and `!` takes names out again."""
    chosen: set[str] = set()
    for given in [patterns] if isinstance(patterns, str) else patterns:
        pattern = given.removeprefix("!")
        found = _matches(pattern, names)
        if not found:
            raise ConfigError(f"{given!r:.80} matches no {what}{_advice(pattern, names)}")
        if pattern != given and not found & chosen:
            raise ConfigError(
                f"{given!r:.80} takes out nothing: it must follow a pattern that matches more, such as '*'"
            )
        chosen = chosen | found if pattern == given else chosen - found
    return [name for name in names if name in chosen]


def with_frozen(params: Mapping[str, Param], names: Iterable[str]) -> dict[str, Param]:
    frozen = (params[name] for name in names if params[name].trainable)
    return {**params, **{x.name: dataclasses.replace(x, trainable=False, is_frozen=True) for x in frozen}}


def _matches(pattern: str, names: Iterable[str]) -> set[str]:
    forms = (pattern, f"{pattern.removesuffix('/')}/*")
    return {name for name in names if any(fnmatch.fnmatchcase(name, form) for form in forms)}


def _advice(pattern: str, names: Collection[str]) -> str:
    for wider in (f"{pattern}*", f"*{pattern}", f"*{pattern}*"):
        if _matches(wider, names):
            return f". Did you mean {wider!r}?"
    return f". The nearest of {len(names)} is {nearest(pattern, names, cutoff=0)!r}" if names else "; there is none"
