"""Tells a failed write to standard output from other errors of the system."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any


class OutputFailed(OSError):
    """Standard output cannot take more, as on a full disk."""


class _Watched:
    """A stream whose failures are `OutputFailed`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        if name == "buffer":
            return _Watched(found)
        return _watching(found) if name in ("write", "writelines", "flush") else found


def _watching(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OutputFailed(*error.args) from error

    return call


@contextlib.contextmanager
def watched_output() -> Iterator[None]:
    """Write out all that the block prints. If that fails, the rest is dropped, or Python would complain at exit."""
    if (stream := sys.stdout) is None:
        yield
        return
    watched: Any = _Watched(stream)
    try:
        with contextlib.redirect_stdout(watched):
            yield
        watched.flush()
    finally:
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
