"""Reads two columns of a table, such as a lexicon or a list of recordings, however it was saved."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

from rnnframe.datasets.io.files import read_lines
from rnnframe.datasets.io.table_cells import Row, choose_separator, rows_of
from rnnframe.datasets.io.table_headings import first_row_stands_out, is_prose, is_title, named_columns
from rnnframe.errors import DataError, unknown
from rnnframe.options import Configurable, option

ROWS_SAMPLED = 500
MOST_TITLE_ROWS = 200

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
        lines = list(itertools.islice(filter(str.strip, read_lines(path, lone_returns=True)), ROWS_SAMPLED))
        self.separator = options.separator or choose_separator(lines, path, in_text)
        sample = list(itertools.islice(self._rows(), ROWS_SAMPLED))
        self._margin = min((next(n for n, cell in enumerate(row.cells) if cell) for row in sample), default=0)
        sample = [Row(row.line, row.cells[self._margin :]) for row in sample]
        body = sample[self._count_titles(sample) :]
        self._names = body[0].cells if body and self._has_header(body) else None
        self._first_line = body[0].line if body else 0
        self._columns, self._width = self._choose_columns(body)

    def __iter__(self) -> Iterator[tuple[int, str, str]]:
        first, second = self._columns
        for line, cells in self._rows():
            if self._margin and any(cells[: self._margin]):
                raise DataError(f"{self.path}, line {line}: the first column is empty in all earlier rows")
            cells = cells[self._margin :]
            if line < self._first_line or cells == self._names:
                continue
            if len(cells) > self._width:
                raise DataError(
                    f"{self.path}, line {line}: expected {self._width} columns, found {len(cells)}. Put a cell that "
                    f"holds {self.separator!r} in quotes, or choose two with the option 'columns'"
                )
            yield line, cells[first] if first < len(cells) else "", cells[second] if second < len(cells) else ""

    def _rows(self) -> Iterator[Row]:
        return rows_of(read_lines(self.path, lone_returns=True), self.separator, self.path)

    def _count_titles(self, rows: Sequence[Row]) -> int:
        """The number of title rows. A title is a leading row of one cell, followed by a header or only by full rows."""
        if self.options.header is False:
            return 0
        count = next((n for n, row in enumerate(rows[:MOST_TITLE_ROWS]) if sum(map(bool, row.cells)) > 1), 0)
        if self.separator == " ":  # Spaces split a title into cells too, so only comments count as titles.
            count = next((n for n, row in enumerate(rows) if row.cells[0] not in ("#", ";;;")), 0)
        for number, row in enumerate(rows[count : count + 5], count):
            if named_columns(row.cells) and all(len(title.cells) <= len(row.cells) for title in rows[count:number]):
                return number if number == count or is_prose(rows[:number], rows[number:]) else count
        if count and (self.options.header or is_title(rows[:count], rows[count:], self._is_entry)):
            _warn_once(f"{self.path}: taking all above line {rows[count].line}, from {rows[0].cells[0]!r}, as a title")
            return count
        return 0

    def _has_header(self, body: Sequence[Row]) -> bool:
        if self.options.header is not None:
            return self.options.header
        if named_columns(body[0].cells) or any(isinstance(column, str) for column in self.options.columns or ()):
            return True
        if found := first_row_stands_out(body):
            _warn_once(f"{self.path}: taking line {body[0].line} as a header")
        return found

    def _choose_columns(self, body: Sequence[Row]) -> tuple[tuple[int, ...], float]:
        """The positions to read, and the most cells that a row may have."""
        names = self._names or []
        if not self.options.columns:
            return (named_columns(names) or (0, 1)), len(names) if named_columns(names) else 2
        folded = [name.casefold() for name in names]
        widest = max((len(row.cells) for row in body), default=2)
        for column in self.options.columns:
            if isinstance(column, str) and column.casefold() not in folded:
                raise DataError(f"{self.path}, line {self._first_line}: {unknown('column', column, names)}")
            if isinstance(column, int) and column > max(widest, 2):
                raise DataError(f"{self.path}, line {self._first_line}: there is no column {column}")
        chosen = [folded.index(c.casefold()) if isinstance(c, str) else c - 1 for c in self.options.columns]
        return tuple(chosen), len(names) or float("inf")


@functools.lru_cache(16)
def _warn_once(guess: str) -> None:
    """Warn only once, although a table is read again for each vocabulary that is built from it."""
    log.warning("%s; if it is data, set the dataset's option header=False", guess)
