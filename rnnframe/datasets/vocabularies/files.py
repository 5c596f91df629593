"""Reads and writes vocabulary files in their several formats."""

from __future__ import annotations

import io
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from rnnframe.datasets.io.files import decode_lines, is_pickle, parse_literal, read_lines, read_literal
from rnnframe.datasets.io.table_header import is_column_name
from rnnframe.datasets.io.table_rows import rows_of
from rnnframe.errors import DataError

MOST_UNUSED_IDS = 1_000_000
LARGEST_SPREAD = 100
"""The most that the highest of unsorted ids may exceed their number, as a factor."""

Numbers = Literal["ids", "counts"]
"""What the numbers beside the labels are."""

_LITERAL = re.compile(r"""\s*(#.*\n\s*)*[{\[]\s*(#.*\n\s*)*[ub]?("(\\.|[^"\n])*"|'(\\.|[^'\n])*')\s*[:,\]]""")
_LABEL_AND_NUMBER = re.compile(r"\s*(\S+|\s)\s+(-?[0-9]{1,18}(\.[0-9]+)?([eE][-+][0-9]{2})?)( #fairseq:overwrite)?\s*")
_SPREADSHEET_ROWS = {each: re.compile(rf'\S*[^\s{each}] *{each}[ "]*[0-9.]*[ "{each}]*') for each in ",;"}
_SPREADSHEET_ROWS["\t"] = re.compile(r'"\S+"(\t.*)?')

log = logging.getLogger(__name__)


def read_entries(path: Path, numbers: Numbers | None = None) -> dict[str, int]:
    """The id of each label. Several labels may share one. With counts, a label's id is its position in the file."""
    if is_pickle(path):
        entries = _checked(read_literal(path), path)
    elif _LITERAL.match(text := "\n".join(read_lines(path))):
        entries = _checked(parse_literal(text, str(path)), path)
    else:
        entries = _checked(_from_lines(_without_csv(text.split("\n") if text else []), path), path)
    if numbers == "counts" or (numbers is None and _are_counts(list(entries.values()), path)):
        return {label: position for position, label in enumerate(entries)}
    last = max(entries, key=entries.__getitem__)
    if entries[last] >= len(entries) + MOST_UNUSED_IDS:
        raise DataError(
            f"{path}: {last!r} has the id {entries[last]:,}, but there are only {len(entries):,} labels, and at most "
            f"{MOST_UNUSED_IDS:,} ids may be unused"
        )
    if unused := entries[last] + 1 - len(set(entries.values())) - (0 not in entries.values()):
        log.warning("%s: %d of the ids below that of %r are unused", path, unused, last)
    return entries


def format_entries(labels: Sequence[str]) -> bytes:
    """A dict with an entry a line, which is both JSON and the Python literal that RETURNN reads."""
    return json.dumps({label: number for number, label in enumerate(labels)}, ensure_ascii=False, indent=0).encode()


def parse_entries(content: bytes, name: str) -> list[str]:
    """The inverse of `format_entries`."""
    ids = _checked(parse_literal("\n".join(decode_lines(io.BytesIO(content), name)), name), Path(name))
    if sorted(ids.values()) != list(range(len(ids))):
        raise DataError(f"{name} has been changed: its ids must count from 0 without a gap")
    return sorted(ids, key=ids.__getitem__)


def _are_counts(numbers: list[int], path: Path) -> bool:
    """Ids fill their range or rise. Counts, as fairseq and OpenNMT write them, fall, repeat and leave gaps."""
    distinct, ordered = set(numbers), sorted(numbers)
    repeats, spread = len(numbers) - len(distinct), ordered[-1] / len(distinct)
    if len(numbers) == 1 or (spread <= 1 and not repeats) or (0 in distinct and 0 < spread <= 2):
        return False
    if numbers == ordered[::-1]:
        log.warning("%s: taking the numbers as counts, so the ids follow the file's order, from 0", path)
        return True
    has_usual_gaps = spread <= LARGEST_SPREAD if 0 in distinct else spread <= 2 and not repeats
    if repeats > 1 or not (numbers == ordered or has_usual_gaps):
        raise DataError(f"{path}: the numbers may be ids or counts; say which by the option 'vocab_numbers'")
    return False


def _without_csv(lines: list[str]) -> list[str]:
    """The lines of a spreadsheet's export, with a tab between label and number. Any other lines stay as they are."""
    while lines and lines[-1].strip(" \t") == "" and lines[-1] != " ":
        lines.pop()
    for separator, row in _SPREADSHEET_ROWS.items():
        inner_ids = set(re.findall(f"(?m)(?:^|(?<={separator}))[0-9]+(?={separator})", "\n".join(lines)))
        if 2 * max(sum(bool(row.fullmatch(line)) for line in lines), len(inner_ids)) > max(sum(map(bool, lines)), 2):
            rows = {row.line: "\t".join(filter(None, row.cells)) for row in rows_of(lines, separator)}
            return [rows.get(number, "") for number in range(1, max(rows, default=0) + 1)]
    return lines


def _from_lines(lines: list[str], path: Path) -> dict[str, float]:
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if len(filled) > 1 and is_column_name((names := filled[0][1].split())[0]):
        if len(names) == 2 and names[1].isalpha() and _LABEL_AND_NUMBER.fullmatch(filled[1][1]):
            log.info("%s, line %d: taking %s as the header", path, filled.pop(0)[0], names)
        elif len(names) == 1:
            log.warning("%s, line %d: %r may be a header, but is read as a label", path, filled[0][0], names[0])
    is_numbered = bool(filled and _LABEL_AND_NUMBER.fullmatch(filled[0][1]))
    numbers: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    for line, text in filled if is_numbered else enumerate(lines, 1):
        place = f"{path}, line {line}"
        if not is_numbered:
            label, number = text.strip(" \t") or text[:1], str(line - 1)  # A line of one space is the space label.
            if not label or "\t" in label or " " in label.strip():
                raise DataError(f"{place}: expected one label, as a line's number is its id, found {text!r}")
        elif match := _LABEL_AND_NUMBER.fullmatch(text):
            label, number = match[1], match[2]
        else:
            raise DataError(f"{place}: expected a label and its id, as in the first line, found {text!r}")
        if numbers.setdefault(label, number) != number:
            raise DataError(f"{place}: {label!r} already stands in line {first_lines[label]}")
        first_lines.setdefault(label, line)
    if 2 * sum(number[0] == "-" for number in numbers.values()) > len(numbers):  # These are SentencePiece's scores.
        return {label: position for position, label in enumerate(numbers)}
    return {label: int(value) if (value := float(number)).is_integer() else value for label, number in numbers.items()}


def _checked(entries: Any, path: Path) -> dict[str, int]:
    if isinstance(entries, list | tuple) and all(isinstance(label, str) for label in entries):
        entries = {label: number for number, label in enumerate(entries)}
    if not isinstance(entries, Mapping) or not entries:
        raise DataError(f"{path} holds no labels")
    ids = {}
    for label, number in entries.items():
        if not isinstance(label, str | bytes) or not isinstance(number, int) or number < 0:
            raise DataError(f"{path}: expected a label and an id from 0, found {label!r}: {number!r}")
        ids[label if isinstance(label, str) else label.decode("utf-8", "replace")] = number
    return ids
