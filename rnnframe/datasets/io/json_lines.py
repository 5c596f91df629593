"""Reads manifests: a JSON object in each line, or one JSON list of them."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from rnnframe.datasets.io.files import opened, read_lines
from rnnframe.errors import DataError

Entry = TypeVar("Entry")

_BYTES_SAMPLED = 1 << 16
_START = re.compile(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"')
_KEY = re.compile(rb'"(\w+)"\s*:')
_BETWEEN_ENTRIES = re.compile(r"[\s,]*")


def first_keys(path: Path) -> set[str]:
    """The keys, at any depth, of a manifest's first entries. A file that is no manifest has none."""
    if not path.is_file():
        return set()
    with opened(path) as file:
        start = file.read(_BYTES_SAMPLED)
    return {key.decode() for key in _KEY.findall(start)} if _START.match(start) else set()


def read_entries(path: Path, kind: type[Entry]) -> Iterator[tuple[int, Entry]]:
    """Each entry with its line. `kind` is a `msgspec.Struct`, and keys that it does not declare are skipped."""
    decode = msgspec.json.Decoder(kind, strict=False).decode
    for number, text in _objects(path):
        try:
            yield number, decode(text)
        except (msgspec.MsgspecError, RecursionError) as error:
            if not text.strip():
                continue
            hint = "" if isinstance(error, msgspec.ValidationError) else "; expected one JSON object in each line"
            raise DataError(f"{path}, line {number}: {error}{hint}") from None


def _objects(path: Path) -> Iterable[tuple[int, str]]:
    lines = enumerate(read_lines(path), 1)
    for first in (each for each in lines if each[1].strip()):
        if not first[1].lstrip().startswith("["):
            return itertools.chain([first], lines)
        return _objects_of_list("\n".join(read_lines(path)).rstrip(), path)
    return ()


def _objects_of_list(text: str, path: Path) -> Iterator[tuple[int, str]]:
    scan = json.JSONDecoder().raw_decode
    line, start, end = 1, 0, text.index("[") + 1
    while True:
        gap = _BETWEEN_ENTRIES.match(text, end)
        assert gap
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        if start == len(text) - 1 and text[start] == "]":
            return
        try:
            end = scan(text, start)[1]
        except (ValueError, RecursionError):
            raise DataError(f"{path}, line {line}: expected a complete JSON list of objects") from None
        yield line, text[start:end]
