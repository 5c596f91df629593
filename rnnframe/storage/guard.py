"""Keeps an output from replacing an input or another output, whichever of the two a command comes to first.

Files are compared by identity, so links and other spellings of a path count as the file itself. Within `guarded`,
Python's audit events report every file that is opened, renamed or deleted, also by a config's own code. Only a file
that a library opens in native code, or that is opened much later, needs a call of `note_input`.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from rnnframe.errors import ConfigError

PathLike = str | os.PathLike[str]

INPUT = "is also the input of this command"
MODEL = "belongs to the model"
HISTORY = "is the learning-rate file"
"""A role says what a file is to the command. It ends the sentence "..., which"."""


class OutputConflict(ConfigError):
    """An output would replace an input or another output."""

    def __init__(self, what: str, path: PathLike, role: str) -> None:
        super().__init__(f"{what} is {path}, which {role}; choose another name for the output")


class _Ledger:
    """The files of one command."""

    def __init__(self) -> None:
        self.inputs: dict[str, set[int]] = collections.defaultdict(set)
        self.outputs: dict[str, tuple[str, str, str]] = {}
        """By real path: what messages call the output, its path as it was given, and its role."""
        self.at_stake: dict[tuple[int, int], str] = {}
        """The real paths of the outputs that still have their earlier content, by device and inode."""
        self.own: set[str] = set()
        """The real paths whose content is this command's own, to read and to write again. Some are folders."""
        self.rewritten_roles: set[str] = set()

    def read(self, status: os.stat_result, role: str) -> None:
        self.inputs[role].add(_version(status))
        if real := self.at_stake.get((status.st_dev, status.st_ino)):
            what, path, own_role = self.outputs[real]
            if role != own_role:
                raise OutputConflict(what, path, role)

    def check(self, path: PathLike, what: str, allowed: set[str]) -> None:
        real = Path(os.path.realpath(path))
        if not self.own.isdisjoint(map(str, (real, *real.parents))):
            return
        for file in Path(path).rglob("*") if os.path.isdir(path) else [path]:
            if status := _status(file):
                for role in sorted(self.inputs.keys() - allowed, key=lambda role: (role == INPUT, role)):
                    if _version(status) in self.inputs[role]:
                        raise OutputConflict(what, file, role)


_ledger: contextvars.ContextVar[_Ledger | None] = contextvars.ContextVar("ledger", default=None)
_role: contextvars.ContextVar[str] = contextvars.ContextVar("role", default=INPUT)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Guard the files of one command. A nested block belongs to the outer one. It is also a decorator."""
    _listen()
    token = _ledger.set(_ledger.get() or _Ledger())
    try:
        note_input(0, "is standard input")
        yield
    finally:
        _ledger.reset(token)


def note_input(path: PathLike | int, role: str | None = None) -> None:
    """Record a file that the command reads or will read. It is an error if an output is claimed for it."""
    if (ledger := _ledger.get()) and (status := _status(path)):
        ledger.read(status, role or _role.get())


@contextlib.contextmanager
def reading_as(role: str) -> Iterator[None]:
    """Give a role to the files that are opened inside. The output of the same role may replace them."""
    token = _role.set(role)
    try:
        yield
    finally:
        _role.reset(token)


def allow_rewriting(role: str) -> None:
    """Let the command replace the files that it reads in this role, as training does with its model."""
    if ledger := _ledger.get():
        ledger.rewritten_roles.add(role)


def claim_output(path: PathLike, what: str = "the output", role: str | None = None, is_own: bool = False) -> None:
    """Announce an output, so that a conflict is found before the work. `is_own` lets the command also read it."""
    ledger, real, status = _ledger.get(), os.path.realpath(path), _status(path)
    if ledger is None or (status is None and os.path.exists(path) and not os.path.isdir(path)):
        return  # Several outputs may share a pipe or a device.
    role = role or f"is also {what}"
    other = ledger.outputs.get(ledger.at_stake.get((status.st_dev, status.st_ino), real) if status else real)
    if other and other[2] != role:
        raise OutputConflict(what, path, other[2])
    ledger.outputs[real] = what, os.fspath(path), role
    if is_own or not os.path.exists(path):
        ledger.own.add(real)
    ledger.check(path, what, {role})
    if status and real not in ledger.own:
        ledger.at_stake[status.st_dev, status.st_ino] = real


def check_write(path: PathLike) -> None:
    """Refuse to change a file, or a folder that holds one, if the command reads it."""
    if ledger := _ledger.get():
        what, _, role = ledger.outputs.get(os.path.realpath(path), ("the output", "", ""))
        ledger.check(path, what, {role, *ledger.rewritten_roles})


def note_replaced(path: PathLike) -> None:
    """Record that a file's content is now the command's own, so that reading it back is no conflict."""
    if ledger := _ledger.get():
        ledger.own.add(real := os.path.realpath(path))
        ledger.at_stake = {identity: name for identity, name in ledger.at_stake.items() if name != real}


def is_input(path: PathLike) -> bool:
    """Whether the command reads this file, and so must leave it as it is."""
    try:
        check_write(path)
    except OutputConflict:
        return True
    return False


def _status(path: PathLike | int) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _version(status: os.stat_result) -> int:
    """A file's identity. It includes the time, because a new file may get the inode of a deleted one."""
    return hash((status.st_dev, status.st_ino, status.st_mtime_ns))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "exec", "os.rename", "os.remove") or _ledger.get() is None:
        return
    if event == "exec":  # A module that is loaded from its cached bytecode never opens its source.
        note_input(getattr(arguments[0], "co_filename", ""), INPUT)
    elif isinstance(arguments[0], int) or (event == "open" and os.path.isdir(arguments[0])):
        return
    elif event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        note_input(arguments[0])
    elif _is_our_call(sys._getframe(1)):
        for path in arguments[: 2 if event == "os.rename" else 1]:
            # A name that is relative to an open folder, as `rmtree` uses, does not lead to its file from here.
            if event == "open" or arguments[-1] in (None, -1):
                check_write(os.fsdecode(path))


def _is_our_call(frame: FrameType | None) -> bool:
    """Whether rnnframe itself is writing. A config or a library may rewrite a file of its own, such as a cache."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names or "importlib" in package:
            return package == "rnnframe"
        frame = frame.f_back
    return False
