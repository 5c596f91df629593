"""Splits a table into rows of cells."""

from __future__ import annotations

import collections
import copy
import csv
import itertools
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rnnframe.errors import DataError

MOST_LINES_IN_ROW = 200

# Tokenised text has a space after its opening and before its closing quote, which no spreadsheet writes.
_QUOTED = re.compile(r'(?!" .* "$)"(?:[^"]|"")*"')


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_prose: bool = False
    """Whether its first comma or semicolon has a space after it, and so may be punctuation."""


def rows_of(lines: Iterable[str], separator: str, note: Callable[[int, str], None] = lambda *_: None) -> Iterator[Row]:
    """The rows that are not blank, without trailing empty cells. `note` is told of each doubt, with its line."""
    (numbered,) = itertools.tee(enumerate(lines, 1), 1)  # A copy of this iterator reads ahead without moving it.
    for number, line in numbered:
        cells = None
        if '"' in line and len(separator) == 1 and separator not in ' "':
            following = (text for _, text in itertools.islice(copy.copy(numbered), MOST_LINES_IN_ROW))
            cells, length = _csv_row(itertools.chain([line], following), separator)
            if length > 1:
                note(number, "a quoted cell goes on in the next line" if cells else "an open quote is read as text")
            for _ in range(length - 1 if cells else 0):
                next(numbered)
        cells = cells or list(map(_unquoted, line.split(None, 1) if separator == " " else line.split(separator)))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(number, cells, separator in ",;" and line.startswith(f"{cells[0]}{separator} "))


def _csv_row(lines: Iterable[str], separator: str) -> tuple[list[str] | None, int]:
    """The first row by the rules of CSV, or None if its quotes are part of the text, and the number of lines read."""
    stripped = (line.strip(" ") + "\n" for line in lines)
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None, reader.line_num
    # Most files with tabs have no quoting. Only a spreadsheet's cell with a line break needs the rules of CSV there.
    is_text = separator == "\t" and (min(reader.line_num, len(cells)) == 1 or "\t" in "".join(cells))
    return None if is_text else [cell.strip() for cell in cells], reader.line_num


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if cell[:1] == '"' and _QUOTED.fullmatch(cell) else cell


def choose_separator(lines: Sequence[str], path: Path, in_text: Container[str]) -> str:
    """Infer the column separator from the first lines of a table. For a single column it is a tab."""
    share = {each: _share(lines, each) for each in "\t;,| "}
    if any("\t" in line.strip() for line in lines) and share["\t"] >= max(share[each] for each in ";,|") / 2:
        return "\t"
    if lines and all(line.startswith("\t") for line in lines):
        return "\t"
    is_csv = ".csv" in path.name.lower()
    shares = {each: share[each] for each in ";,|" if is_csv or each not in in_text or _is_regular(lines, each)}
    best = [each for each in shares if share[each] == max(shares.values()) > (0 if is_csv else 0.5)]
    best = [each for each in best if _is_regular(lines, each)] or best
    if len(best) > 1:
        raise DataError(
            f"{path}, line 1: both {best[0]!r} and {best[1]!r} could part the columns; set the option 'separator'"
        )
    if best:
        return best[0]
    if " " not in in_text and share[" "] > 0.5:
        return " "
    return next((each for each in ";," if all(line.rstrip(" ").endswith(each) for line in lines)), "\t")


def _share(lines: Sequence[str], separator: str) -> float:
    """The fraction of the rows that have the most common number of cells, counting only numbers above one."""
    widths = collections.Counter(len(row.cells) for row in rows_of(lines, separator))
    return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def _is_regular(lines: Sequence[str], separator: str) -> bool:
    """Whether a character looks like a separator and not punctuation: most rows have it with no space after it."""
    tight = re.compile(re.escape(separator) + r"\S")
    rows = itertools.dropwhile(lambda row: len(row.cells) < 2, rows_of(lines, separator))  # A title does not count.
    starts = [lines[row.line - 1] for row in rows]
    return sum(bool(tight.search(line)) for line in starts) > 0.8 * len(starts)
