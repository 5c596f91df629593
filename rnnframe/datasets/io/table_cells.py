"""Splits the lines of a table into cells."""

from __future__ import annotations

import collections
import csv
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rnnframe.errors import DataError

_QUOTED = re.compile(r'"(?:[^"]|"")*"', re.DOTALL)
_CLOSING = re.compile(r'(?:[^"]|"")*"')
_CODE_FENCE = re.compile(r"```\w*")


class Row(NamedTuple):
    line: int
    cells: list[str]


def cells_of(line: str, separator: str) -> list[str]:
    """Split a line into cells, without surrounding white space and trailing empty cells.

    Quotes are removed only if they enclose a whole cell.
    """
    if separator == " ":
        cells = line.split(None, 1)
    elif '"' in line and separator != "\t" and len(separator) == 1:
        try:
            return _trimmed(next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True, strict=True)))
        except csv.Error:
            cells = line.split(separator)
    else:
        cells = line.split(separator)
    return _trimmed(map(_unquoted, cells) if '"' in line else cells)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) and not _is_quotation(cell) else cell


def _is_quotation(cell: str) -> bool:
    """Whether the quotes around a cell are part of the text.

    Tokenised text has a space after the opening and before the closing quote, which no spreadsheet writes.
    """
    return cell.startswith('" ') and cell.endswith(' "')


def _trimmed(cells: Iterable[str]) -> list[str]:
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def rows_of(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    """The rows that are not blank. A quoted cell that spans two lines is refused, as it would read as two rows."""
    open_quote = None
    for number, line in enumerate(lines, 1):
        cells = cells_of(line, separator)
        if open_quote and _closes(line, separator) and min(len(cells), len(open_quote.cells)) < 2:
            raise DataError(f"{path}, line {open_quote.line}: a quoted cell goes on in the next line; join the lines")
        if cells and not _CODE_FENCE.fullmatch(line):
            opens = cells[-1].startswith('"') and line.count('"') % 2
            open_quote = Row(number, cells) if opens else None
            yield Row(number, cells)


def _closes(line: str, separator: str) -> bool:
    return bool(line.count('"') % 2 and _CLOSING.fullmatch(line.split(separator)[0].strip()))


def choose_separator(lines: Sequence[str], path: Path, in_text: Container[str]) -> str:
    """Infer the column separator from the first lines of a table. For a single column it is a tab."""
    if any("\t" in line.strip() for line in lines) and _share(lines, "\t") >= max(_share(lines, s) for s in ";,|") / 2:
        return "\t"
    if lines and all(line.startswith("\t") for line in lines):
        return "\t"
    is_csv = ".csv" in path.name.lower()
    shares = {each: _share(lines, each) for each in ";,|" if is_csv or each not in in_text or _is_regular(lines, each)}
    best = [each for each, share in shares.items() if share == max(shares.values()) > (0 if is_csv else 0.5)]
    if len(best) > 1:
        best = [each for each in best if _is_regular(lines, each)] or best
    if len(best) > 1:
        raise DataError(
            f"{path}, line 1: both {best[0]!r} and {best[1]!r} could part the columns; set the option 'separator'"
        )
    if best:
        return best[0]
    if " " not in in_text and _share(lines, " ") > 0.5:
        return " "
    trailing = (each for each in ";," if all(line.rstrip(" ").endswith(each) for line in lines))
    return next(trailing, "\t")


def _share(lines: Sequence[str], separator: str) -> float:
    """The fraction of the lines that have the most common number of cells, counting only numbers above one."""
    widths = collections.Counter(len(cells_of(line, separator)) for line in lines)
    return max((count for width, count in widths.items() if width > 1), default=0) / max(len(lines), 1)


def _is_regular(lines: Sequence[str], separator: str) -> bool:
    """Whether a character looks like a separator and not punctuation: most lines have it with no space after it."""
    tight = re.compile(re.escape(separator) + r"\S")
    return sum(bool(tight.search(line)) for line in lines) > 0.8 * len(lines)
