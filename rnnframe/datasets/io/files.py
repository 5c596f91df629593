"""Reads users' files. They are data, so nothing in them is ever executed."""

from __future__ import annotations

import ast
import bz2
import contextlib
import gzip
import json
import lzma
import os
import pickle
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from rnnframe.errors import DataError, nearest
from rnnframe.limits import MAX_SEQUENCE_LENGTH
from rnnframe.storage.guard import note_input

FileName = str | os.PathLike | Callable[[], Any]
"""A path, or a function that gives it when the dataset is opened."""
Files = list[FileName] | FileName

PICKLE_SUFFIXES = (".pkl", ".pickle", ".pkl.gz")
TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".dict")
_BYTES_AT_ONCE = 1 << 16
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".tgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def path_of(name: FileName) -> Path:
    return Path(name() if callable(name) else name).expanduser()


def existing(name: FileName) -> Path:
    """The path of a file or folder that must be there."""
    path = path_of(name)
    if not path.exists():
        match = nearest(path.name, os.listdir(path.parent), cutoff=0.8) if path.parent.is_dir() else None
        raise DataError(f"{path} does not exist" + (f". Did you mean {match!r}?" if match else ""))
    note_input(path)
    return path


def paths_of(names: Files | None) -> list[Path]:
    """The paths of an option that names one file or several. All must be there."""
    given = names() if callable(names) else names
    return [existing(name) for name in (given if isinstance(given, list | tuple) else [given] if given else [])]


class FileVersion(NamedTuple):
    """A key for what was read from a file. It changes when the file does."""

    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def of(cls, name: FileName) -> FileVersion:
        path = existing(name)
        status = path.stat()
        return cls(path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


@contextlib.contextmanager
def opened(name: FileName) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked if its name ends in `.gz`, `.bz2` or `.xz`."""
    path = existing(name)
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_lines(name: FileName, *, final_empty: bool = False, lone_returns: bool = False) -> Iterator[str]:
    """The lines of a UTF-8 file, without byte-order mark, line ends and, unless asked for, final empty lines.

    With `lone_returns`, a carriage return ends a line even in a file that has line feeds.
    """
    path = path_of(name)
    with opened(path) as file:
        yield from decode_lines(file, str(path), final_empty, lone_returns)


def decode_lines(file: IO[bytes], name: str, final_empty: bool = False, lone_returns: bool = False) -> Iterator[str]:
    count = empty_lines = 0
    for block in _blocks(file, lone_returns):
        lines = _lines_of(block, name, count + 1)
        count, kept = count + len(lines), len(lines)
        while kept and not lines[kept - 1] and not final_empty:
            kept -= 1
        if kept:
            yield from [""] * empty_lines + lines[:kept]
            empty_lines = 0
        empty_lines += len(lines) - kept


def _blocks(file: IO[bytes], lone_returns: bool) -> Iterator[bytes]:
    """Many whole lines at a time, which is faster. They are parted by line feeds, as `split_lines` would part them."""
    is_first = True
    while block := file.read(_BYTES_AT_ONCE):
        block += file.readline(MAX_SEQUENCE_LENGTH + 1)
        if is_first and b"\n" not in block:
            block = block.replace(b"\r", b"\n")
        block, is_first = block.removesuffix(b"\n"), False
        if lone_returns and b"\r" in block:
            block = b"\n".join(line.rstrip(b"\r") for line in block.split(b"\n")).replace(b"\r", b"\n")
        yield block


def _lines_of(block: bytes, name: str, first_line: int) -> list[str]:
    if len(block) > MAX_SEQUENCE_LENGTH:
        for number, raw in enumerate(block.split(b"\n"), first_line):
            if len(raw) > MAX_SEQUENCE_LENGTH:
                raise DataError(f"{name}, line {number}: longer than the limit of {MAX_SEQUENCE_LENGTH:,} bytes")
    try:
        text = block.decode("utf-8")
    except UnicodeDecodeError as error:
        raise _not_text(name, first_line + block.count(b"\n", 0, error.start)) from None
    if (null := block.find(b"\0")) >= 0:  # A null byte is valid UTF-8, but means that this is no text file.
        raise _not_text(name, first_line + block.count(b"\n", 0, null))
    lines = text.split("\n")
    return [line.removeprefix("\ufeff").rstrip("\r") for line in lines] if "\r" in text or "\ufeff" in text else lines


def _not_text(name: str, line: int) -> DataError:
    if re.search(r"\.(zip|7z|zst|tgz|tar(\.\w+)?)$", name, re.IGNORECASE):
        return DataError(f"{name} is an archive, but a text file is expected; unpack it")
    return DataError(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8")


def split_lines(file: IO[bytes]) -> Iterable[bytes]:
    # A carriage return ends a line only in a file without line feeds. Otherwise a stray one would misalign the lines of
    # a parallel corpus.
    first = file.readline(MAX_SEQUENCE_LENGTH + 1)
    yield from [first] if first.endswith(b"\n") else first.splitlines()
    while line := file.readline(MAX_SEQUENCE_LENGTH + 1):
        yield line


def is_pickle(path: Path) -> bool:
    return path.name.endswith(PICKLE_SUFFIXES)


def is_named_like_text(name: str) -> bool:
    return re.sub(r"\.(gz|bz2|xz)$", "", name.lower()).endswith(TEXT_SUFFIXES)


def read_literal(name: FileName) -> Any:
    """The lists, dicts, strings and numbers in a pickle, a JSON file or a file of Python literals."""
    path = path_of(name)
    if not is_pickle(path):
        return parse_literal("\n".join(read_lines(path)), str(path))
    with opened(path) as file:
        try:
            return _PlainUnpickler(file, encoding="utf-8").load()
        except Exception as error:  # A damaged pickle can raise nearly any exception.
            raise DataError(f"{path} is no pickle of plain data: {error}") from None


def parse_literal(text: str, name: str, first_line: int = 1) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        return ast.literal_eval(text.lstrip(" \t"))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError) as error:
        line = first_line - 1 + (getattr(error, "lineno", None) or _first_line_of_code(text))
        raise DataError(f"{name}, line {line}: expected only lists, dicts, strings and numbers") from None


def _first_line_of_code(text: str) -> int:
    with contextlib.suppress(SyntaxError, MemoryError, RecursionError):
        nodes = ast.walk(ast.parse(text, mode="eval"))
        return min((node.lineno for node in nodes if isinstance(node, ast.Call | ast.Name | ast.BinOp)), default=1)
    return 1


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_names(name: FileName) -> list[str]:
    """A list of sequence tags: one a line, or pickled."""
    path = path_of(name)
    if not is_pickle(path):
        return [line.strip() for line in read_lines(path) if line.strip()]
    return names_in(read_literal(path), path)


def names_in(names: Any, path: Path) -> list[str]:
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise DataError(f"{path} must hold a list of sequence tags")
    return list(names)
