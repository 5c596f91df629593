"""Reads the columns of a table, such as a lexicon or a list of recordings, however it was saved."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

from rnnframe.datasets.io.files import read_lines
from rnnframe.datasets.io.table_header import (
    first_row_stands_out,
    is_column_name,
    is_set_apart,
    is_title,
    may_be_header,
    named_columns,
)
from rnnframe.datasets.io.table_rows import Row, choose_separator, rows_of
from rnnframe.errors import DataError, unknown
from rnnframe.options import Configurable, option

ROWS_SAMPLED = 500
MOST_TITLE_ROWS = 200
MOST_FULL_TITLE_ROWS = 4

_COMMENT = re.compile(r";;;(\s.*)?|```\w*")
_IF_DATA = "if it is data, set the dataset's option header=False"
_MAY_BE_HEADER = "may be a header, but is read as data; set the dataset's option header to True or False"

log = logging.getLogger(__name__)


class TableOptions(Configurable):
    """The options for a table whose format cannot be inferred from its content."""

    separator: str | None = option(None, "What parts the columns. By default a tab, `;`, `,` or `|`, as the file has.")
    header: bool | None = option(None, "Whether the table begins with the names of its columns. By default it is seen.")
    columns: tuple[int | str, int | str] | None = option(
        None, "The two columns to read, by name or by number from 1. Needed only if there are more.", minimum=1
    )


class Table:
    """Iterating gives `(line number, first cell, second cell)`. A cell that a row lacks is empty.

    `in_text` holds the characters that first cells are known to contain, which are therefore unlikely separators.
    `is_entry` says whether a row of one cell at the top of the file is data and not a title.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        in_text: Container[str] = " ",
        is_entry: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.path, self.options, self._is_entry = path, options, is_entry
        self._notes: dict[tuple[int, str], set[int]] = {}
        lines = list(itertools.islice(filter(str.strip, self._lines()), ROWS_SAMPLED))
        self.separator = options.separator or choose_separator(lines, path, in_text)
        sample = list(itertools.islice(rows_of(self._lines(), self.separator), ROWS_SAMPLED))
        self._margin = min((next(n for n, cell in enumerate(row.cells) if cell) for row in sample), default=0)
        sample = [Row(row.line, row.cells[self._margin :]) for row in sample]
        titles = 0 if options.header is False else self._count_titles(sample)
        body = sample[titles:]
        self.first_line = body[0].line if body else 0
        for row in sample[:titles]:
            self.note(row.line, f"taking {' '.join(sample[0].cells).strip()!r} as a title; {_IF_DATA}")
        self.names = body[0].cells if body and self._has_header(body) else []
        self._widest = max([2, *(len(row.cells) for row in body)])
        self.has_other_columns = self._widest > 2
        named = named_columns(self.names)
        self.columns = tuple(map(self.position, options.columns)) if options.columns else named or (0, 1)
        self._width = (len(self.names) or float("inf")) if options.columns or named else 2

    def __iter__(self) -> Iterator[tuple[int, str, str]]:
        return ((line, first, second) for line, (first, second) in self.read(self.columns))

    def read(self, positions: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        """The line number of each row of data, with its cells at these positions."""
        for line, cells in rows_of(self._lines(), self.separator, self.note):
            if self._margin and any(cells[: self._margin]):
                raise DataError(f"{self.path}, line {line}: the first column is empty in all earlier rows")
            cells = cells[self._margin :]
            if line < self.first_line + bool(self.names):
                continue
            if cells == self.names and len(cells) > 1:
                self.note(line, "leaving out a row that repeats the header")
            elif len(cells) > self._width:
                raise DataError(
                    f"{self.path}, line {line}: expected {self._width} columns, found {len(cells)}. Put a cell that "
                    f"holds {self.separator!r} in quotes, or choose two with the option 'columns'"
                )
            else:
                yield line, [cells[position] if position < len(cells) else "" for position in positions]

    def report(self) -> None:
        """Log the rows that were left out, and every doubt. Call it once, after the pass whose rows are used."""
        for (level, text), lines in self._notes.items():
            others = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
            log.log(level, "%s, line %d%s: %s", self.path, min(lines), others, text)

    def position(self, column: int | str) -> int:
        """Where a column is, given its name or its number from 1."""
        if isinstance(column, int):
            if column > self._widest:
                raise DataError(f"{self.path}, line {self.first_line}: there is no column {column}")
            return column - 1
        folded = [name.casefold() for name in self.names]
        if column.casefold() not in folded:
            raise DataError(f"{self.path}, line {self.first_line}: {unknown('column', column, self.names)}")
        return folded.index(column.casefold())

    def note(self, line: int, text: str, level: int = logging.WARNING, settles: bool = False) -> None:
        """Keep a remark for the log. Equal remarks become one. One that `settles` a line replaces those before it."""
        if settles:
            self._notes = {key: lines for key, lines in self._notes.items() if lines != {line}}
        self._notes.setdefault((level, text), set()).add(line)

    def _lines(self) -> Iterator[str]:
        """The file's lines, with CMUdict's comments and Markdown's code fences made blank."""
        for number, line in enumerate(read_lines(self.path, lone_returns=True), 1):
            is_comment = line.startswith((";;;", "```")) and _COMMENT.fullmatch(line)
            if is_comment:
                self.note(number, "leaving out a comment", logging.INFO)
            yield "" if is_comment else line

    def _count_titles(self, rows: Sequence[Row]) -> int:
        """The number of rows above the header or, if there is none, above the data."""
        if self.separator == " ":  # Spaces split a title into cells too, so only comments count as titles.
            count = next((n for n, row in enumerate(rows) if not re.fullmatch("#+|;;;.*", row.cells[0])), 0)
        else:
            count = next((n for n, row in enumerate(rows[:MOST_TITLE_ROWS]) if sum(map(bool, row.cells)) > 1), 0)
        for number, (line, cells) in enumerate(rows[count : count + MOST_FULL_TITLE_ROWS + 1], count):
            above, table = rows[count:number], rows[number:]
            if named_columns(cells) and (not above or self._cannot_be_data(above, table)):
                return number
            follows_title = above and (" " in above[-1].cells[0] or is_set_apart(above, table))
            if named_columns(cells) or (follows_title and all(map(is_column_name, cells))):
                if self.options.header and (len(above) == 1 or is_set_apart(above, table)):
                    return number
                self.note(line, f"{cells} {_MAY_BE_HEADER}")
        is_certain = self.options.header or self.separator == " "
        return count if count and (is_certain or is_title(rows[:count], rows[count:], self._is_entry)) else 0

    def _cannot_be_data(self, above: Sequence[Row], table: Sequence[Row]) -> bool:
        """Whether rows of several cells, above what may be a header, differ in form from the rows of the table."""
        lines = list(itertools.islice(self._lines(), table[0].line))
        *prose_above, prose = (f"{self.separator} " in lines[row.line - 1] for row in (*above, table[0]))
        is_prose = self.separator in ",;" and all(prose_above) and not prose
        has_other_cells = set(map(_form, above)).isdisjoint(map(_form, table))
        return is_prose or has_other_cells or is_set_apart(above, table) or first_row_stands_out(table)

    def _has_header(self, body: Sequence[Row]) -> bool:
        line, cells = body[0]
        if self.options.header is not None:
            return self.options.header
        if named_columns(cells) or any(isinstance(column, str) for column in self.options.columns or ()):
            self.note(line, f"taking {cells} as the header", logging.INFO)
        elif first_row_stands_out(body):
            self.note(line, f"taking {cells} as the header; {_IF_DATA}")
        else:
            if may_be_header(body):
                self.note(line, f"{cells} {_MAY_BE_HEADER}")
            return False
        return True


def _form(row: Row) -> tuple[bool, ...]:
    """Which of a row's cells have letters."""
    return tuple(any(map(str.isalpha, cell)) for cell in row.cells)
