"""Reads and writes vocabulary files in their several formats."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.files import decode_lines, is_pickle, parse_literal, read_lines, read_literal
from rnnframe.errors import DataError

MAX_LABELS = 50_000_000

_LITERAL = re.compile(r"""\s*(#.*\n\s*)*[{\[]\s*(#.*\n\s*)*[ub]?("(\\.|[^"\n])*"|'(\\.|[^'\n])*')\s*[:,\]]""")
_LABEL_AND_ID = re.compile(r"\s*(\S+)\s+([0-9]+)\s*")


def read_entries(path: Path) -> dict[str, int]:
    """The id of each label. Several labels may share one."""
    if is_pickle(path):
        return _checked(read_literal(path), path)
    lines = list(read_lines(path))
    if _LITERAL.match(text := "\n".join(lines)):
        return _checked(parse_literal(text, str(path)), path)
    first = next((line for line in lines if line.strip()), "")
    return _checked(_from_lines(lines, path, numbered=bool(_LABEL_AND_ID.fullmatch(first))), path)


def format_entries(labels: Sequence[str]) -> bytes:
    """A dict with an entry a line, which is both JSON and the Python literal that RETURNN reads."""
    return json.dumps({label: number for number, label in enumerate(labels)}, ensure_ascii=False, indent=0).encode()


def parse_entries(content: bytes, name: str) -> list[str]:
    """The inverse of `format_entries`."""
    ids = _checked(parse_literal("\n".join(decode_lines(io.BytesIO(content), name)), name), Path(name))
    if sorted(ids.values()) != list(range(len(ids))):
        raise DataError(f"{name} has been changed: its ids must count from 0 without a gap")
    return sorted(ids, key=ids.__getitem__)


def _from_lines(lines: list[str], path: Path, numbered: bool) -> dict[str, int]:
    ids: dict[str, int] = {}
    for position, line in enumerate(lines):
        place = f"{path}, line {position + 1}"
        if numbered and not line.strip():
            continue
        if numbered:
            if not (match := _LABEL_AND_ID.fullmatch(line)):
                raise DataError(f"{place}: expected a label and its id, as in the first line, found {line!r}")
            label, number = match[1], int(match[2])
        else:
            label, number = line.strip(" \t") or line[:1], position  # A line of one space is the space label.
            if not label or "\t" in label or " " in label.strip():
                raise DataError(f"{place}: expected one label, as a line's number is its id, found {line!r}")
        if ids.setdefault(label, number) != number:
            raise DataError(f"{place}: {label!r} already has the id {ids[label]}")
    return ids


def _checked(entries: Any, path: Path) -> dict[str, int]:
    if isinstance(entries, list | tuple) and all(isinstance(label, str) for label in entries):
        entries = {label: number for number, label in enumerate(entries)}
    if not isinstance(entries, Mapping) or not entries:
        raise DataError(f"{path} holds no labels")
    ids = {}
    for label, number in entries.items():
        if not isinstance(label, str | bytes) or not isinstance(number, int) or not 0 <= number < MAX_LABELS:
            raise DataError(f"{path}: expected a label and an id from 0 to {MAX_LABELS:,}, found {label!r}: {number!r}")
        ids[label if isinstance(label, str) else label.decode("utf-8", "replace")] = number
    return ids
