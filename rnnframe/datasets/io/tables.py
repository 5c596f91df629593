"""Reads the columns of a table, such as a lexicon or a list of recordings, however it was saved."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

from rnnframe.datasets.io.files import read_lines
from rnnframe.datasets.io.table_header import count_titles, doubtful_row, has_foreign_header, named_columns
from rnnframe.datasets.io.table_rows import Row, choose_separator, rows_of
from rnnframe.errors import DataError, unknown
from rnnframe.options import Configurable, option

ROWS_SAMPLED = 500
_COMMENT = re.compile(r";;;(\s.*)?|```\w*")
_IF_DATA = "if it is data, set the dataset's option header=False"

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
        self.path = path
        self._notes: dict[tuple[int, str], set[int]] = {}
        lines = list(itertools.islice(filter(str.strip, self._lines()), ROWS_SAMPLED))
        self.separator = options.separator or choose_separator(lines, path, in_text)
        rows = list(itertools.islice(rows_of(self._lines(), self.separator), ROWS_SAMPLED))
        self._margin = min((next(n for n, cell in enumerate(row.cells) if cell) for row in rows), default=0)
        rows = [row._replace(cells=row.cells[self._margin :]) for row in rows]
        titles = 0 if options.header is False else count_titles(rows, self.separator, bool(options.header), is_entry)
        for row in rows[:titles]:
            self.note(row.line, f"taking {' '.join(rows[0].cells).strip()!r} as a title; {_IF_DATA}")
        rows = rows[titles:]
        self.first_line = rows[0].line if rows else 0
        self.names = rows[0].cells if rows and self._has_header(rows, options) else []
        self.width = max([2, *(len(row.cells) for row in rows)])
        chosen = tuple(map(self.position, options.columns or ())) or named_columns(self.names)
        self.columns = chosen or (0, 1)
        self._most_cells = (len(self.names) or float("inf")) if chosen else 2

    def __iter__(self) -> Iterator[tuple[int, str, str]]:
        return ((line, first, second) for line, (first, second) in self.read(self.columns))

    def read(self, positions: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        """The line number of each row of data, with its cells at these positions."""
        for line, cells, _ in rows_of(self._lines(), self.separator, self.note):
            if self._margin and any(cells[: self._margin]):
                raise DataError(f"{self.path}, line {line}: the first column is empty in all earlier rows")
            cells = cells[self._margin :]
            if line < self.first_line + bool(self.names):
                continue
            if cells == self.names and len(cells) > 1:
                self.note(line, "leaving out a row that repeats the header")
            elif len(cells) > self._most_cells:
                raise DataError(
                    f"{self.path}, line {line}: expected {self._most_cells} columns, found {len(cells)}. Put a cell "
                    f"that holds {self.separator!r} in quotes, or choose two with the option 'columns'"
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
            if column > self.width:
                raise DataError(f"{self.path}, line {self.first_line}: there is no column {column}")
            return column - 1
        folded = [name.casefold() for name in self.names]
        if column.casefold() not in folded:
            raise DataError(f"{self.path}, line {self.first_line}: {unknown('column', column, self.names)}")
        return folded.index(column.casefold())

    def note(self, line: int, text: str, level: int = logging.WARNING) -> None:
        """Keep a remark for the log. Equal remarks become one."""
        self._notes.setdefault((level, text), set()).add(line)

    def _lines(self) -> Iterator[str]:
        """The file's lines, with CMUdict's comments and Markdown's code fences made blank."""
        for number, line in enumerate(read_lines(self.path, lone_returns=True), 1):
            is_comment = line.startswith((";;;", "```")) and _COMMENT.fullmatch(line)
            if is_comment:
                self.note(number, "leaving out a comment", logging.INFO)
            yield "" if is_comment else line

    def _has_header(self, rows: Sequence[Row], options: TableOptions) -> bool:
        if options.header is not None:
            return options.header
        is_named = named_columns(rows[0].cells) or any(isinstance(column, str) for column in options.columns or ())
        if is_named or has_foreign_header(rows):
            level = logging.INFO if is_named else logging.WARNING
            self.note(rows[0].line, f"taking {rows[0].cells} as the header; {_IF_DATA}", level)
            return True
        if row := doubtful_row(rows):
            self.note(row.line, f"{row.cells} may be a header or title, but is read as data; set the option 'header'")
        return False
