"""Inputs that come as lines of text. They stay bytes until each is answered, so that a bad line spoils only itself."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from collections.abc import Iterator

from rnnframe.errors import DataError


def text_of(line: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in line:  # A null byte is valid UTF-8, but means UTF-16 or no text at all.
            return line.decode("utf-8-sig").rstrip("\r\n")
    raise DataError("the text is not UTF-8")


def lines_as_they_come(most: int) -> Iterator[list[tuple[int, bytes]]]:
    """Yield standard input in groups of up to `most` lines, numbered from 0.

    It waits for the first line of a group, and then takes only those that have already arrived.
    """
    arrived: queue.Queue[bytes | None] = queue.Queue(4 * most)

    def read() -> None:
        # The thread opens its own stream, because one that is blocked in `sys.stdin` aborts the interpreter at exit.
        with contextlib.suppress(OSError), open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            for line in stream:
                arrived.put(line)
        arrived.put(None)

    threading.Thread(target=read, name="rnnframe-input", daemon=True).start()
    group: list[tuple[int, bytes]] = []
    for number, line in enumerate(iter(arrived.get, None)):
        group.append((number, line))
        if len(group) == most or arrived.empty():
            yield group
            group = []
    if group:
        yield group
