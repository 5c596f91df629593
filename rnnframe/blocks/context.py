"""The context in which a block is created or applied: the enclosing function blocks, clones and loop."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TextIO

from rnnframe.blocks.graph import Identity, Loop
from rnnframe.errors import ConfigError, UserError

_FOLDER = os.path.dirname(__file__) + os.sep


@dataclasses.dataclass(frozen=True)
class Context:
    function: Identity | None = None
    """The function block whose body is running."""
    made: Counter[str] | None = None
    """How many blocks of each kind that body has made."""
    clones: tuple[Identity, ...] = ()
    prefix: str = ""
    """The prefix for the names of layers."""
    loop: Loop | None = None
    trace: TextIO | None = None
    depth: int = 0

    def new_identity(self, kind: str) -> Identity:
        """The identity of a new block.

        The n-th block of a kind that a function creates gets the same identity, and so the same parameters, each time
        the function is applied.
        """
        if self.function is None or self.made is None:
            return Identity()
        self.made[kind] += 1
        return self.function.child((kind, self.made[kind]))

    def cloned(self, identity: Identity) -> Identity:
        for clone in reversed(self.clones):
            identity = identity.within(clone)
        return identity

    def print_trace(self, text: Callable[[], str]) -> None:
        if self.trace:
            print("  " * self.depth + text(), file=self.trace)


_OUTERMOST = Context()
_CURRENT = ContextVar("blocks", default=_OUTERMOST)


def current() -> Context:
    return _CURRENT.get()


@contextlib.contextmanager
def changed(**changes: Any) -> Iterator[None]:
    token = _CURRENT.set(dataclasses.replace(current(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def trace(file: TextIO | None = None) -> contextlib.AbstractContextManager[None]:
    """Within `with trace():`, each block's definition and each application is printed, with its shapes."""
    return changed(trace=file or sys.stdout, depth=0)


def users_line() -> str:
    """The file and line of the innermost caller outside this package, for error messages."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith((_FOLDER, contextlib.__file__)):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else ""


def place_of(name: str, line: str) -> str:
    return f"{line}: block {name!r}"


@contextlib.contextmanager
def blamed(name: str) -> Iterator[None]:
    """Name the block and the user's line in any user error raised inside."""
    try:
        yield
    except UserError as error:
        error.place = error.place or place_of(name, users_line())
        raise


def prefixed(name: str) -> str:
    prefix = current().prefix
    return name if prefix == name else "_".join(filter(None, (prefix, name)))


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        with blamed(str(name)):
            raise ConfigError("a name consists of letters, digits, '_', '.' and '-'")
    return name
