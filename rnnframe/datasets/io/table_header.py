"""Recognises a table's title and header."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence

from rnnframe.datasets.io.table_rows import Row

MOST_TITLE_ROWS = 200
HEADER_CANDIDATES = 5
SHARE_OF_FULL_ROWS = 0.75
LONGEST_SYMBOL = 3

_SOURCE = (
    r"(words?|headword|term|entry|lemma|spelling|orth(ography)?|graphemes?|letters|source|src|input|"
    r"audio|wav|recording|file|path)( ?(file|name|filename|path|filepath|text|sentence|words?))*"
)
_TARGET = (
    r"(pronunciations?|pron|phones?|phonemes?|phonetics?|ipa|arpabet|target|tgt|trg|output|reference|translation|"
    r"transcripts?|transcriptions?|labels?)( ?(text|sentence|ipa|transcription))*"
)
_TEXT = r"text|sentence|utterance|words"
_START = r"(start|begin|onset|offset)( ?(time|s|ms|sec|seconds))*"
_LIST = r"tokens?|symbols?|names?|items?|vocab(ulary)?|(test )?word ?(s|list)|wort|wörter|mots?|palabras?|column ?1"
_AUDIO_FILE = re.compile(r"\.(wav|flac|og[ga]|mp3|opus|sph|aiff?|au|caf|w64)$", re.IGNORECASE)


def _positions(pattern: str, cells: Sequence[str]) -> list[int]:
    names = (re.sub(r"[\W_]+", " ", re.sub(r"(?<=.)(\(.*\)|\[.*\])", "", cell)).strip().lower() for cell in cells)
    return [position for position, name in enumerate(names) if re.fullmatch(pattern, name)]


def is_column_name(cell: str) -> bool:
    return not cell.startswith(("<", "[")) and bool(_positions("|".join((_SOURCE, _TARGET, _TEXT, _LIST)), [cell]))


def named_columns(cells: Sequence[str]) -> tuple[int, int] | None:
    """The positions of the source and target columns, if these cells are usual column names.

    A table of segments may lack the target, whose position is then past the last column.
    """
    sources, targets, texts = (_positions(pattern, cells) for pattern in (_SOURCE, _TARGET, _TEXT))
    absent = [len(cells)] if len(cells) > 2 and _positions(_START, cells) else []
    sides = ((sources, targets), (sources, texts), (texts, targets), (sources, absent))
    return next((pair for side in sides for pair in itertools.product(*side) if pair[0] != pair[1]), None)


def count_titles(rows: Sequence[Row], separator: str, has_header: bool, is_entry: Callable[[str], bool]) -> int:
    """The number of rows above the header or, if there is none, above the data."""
    if separator == " ":  # Spaces split a title into cells too, so only comments count as titles.
        count = next((n for n, row in enumerate(rows) if not re.fullmatch("#+|;;;.*", row.cells[0])), 0)
    else:
        count = next((n for n, row in enumerate(rows[:MOST_TITLE_ROWS]) if sum(map(bool, row.cells)) > 1), 0)
    for number, row in enumerate(rows[count : count + HEADER_CANDIDATES], count):
        above, table = rows[count:number], rows[number:]
        if named_columns(row.cells) and (not above or _are_unlike(above, table) or has_foreign_header(table)):
            return number
    if not count or has_header or separator == " ":
        return count
    # Rows of one cell above the data may also be words that have no reference.
    cells, body = [" ".join(row.cells) for row in rows[:count]], rows[count:]
    full = sum(len(row.cells) > 1 for row in body)
    if _is_set_apart(rows[:count], body) or len(cells[0].split()) > max(len(row.cells[0].split()) for row in body):
        return count * (full >= max(SHARE_OF_FULL_ROWS * len(body), min(count, 10)))
    are_words = any(map(is_entry, cells)) or (count > 1 and all(map(str.isalpha, cells)))
    return count * (full == len(body) > count + 1 and not are_words)


def has_foreign_header(rows: Sequence[Row]) -> bool:
    """Whether the first row is a header in any language: it has a word above file names or above phones."""
    if len(rows) > 1 and all(_AUDIO_FILE.search(row.cells[0]) for row in rows[1:]):
        return "." not in rows[0].cells[0]
    if len(rows) < 4 or any(len(row.cells) < 2 for row in rows[:4]) or rows[0].cells[0][:1] in ("<", "[", "!"):
        return False
    first, *others = (longest_token(row.cells[1].partition(" #")[0]) for row in rows if len(row.cells) > 1)
    return max(others) <= LONGEST_SYMBOL and first > max(others) + 1


def doubtful_row(rows: Sequence[Row]) -> Row | None:
    """A row at the top of a table without a header that might be one, or a title, but might also be data."""
    for number, row in enumerate(rows[: min(HEADER_CANDIDATES, len(rows) - 1)], 1):
        if all(map(is_column_name, row.cells[:1] if number == 1 else row.cells)) or named_columns(row.cells):
            return row
        if len(rows) > number + 3 and _are_unlike(rows[:number], rows[number:]):
            return rows[0]
    first, *sentences = [sum(" " in cell for cell in row.cells) for row in rows]
    return rows[0] if not first and sentences.count(2) > max(SHARE_OF_FULL_ROWS * len(sentences), 2) else None


def longest_token(text: str) -> int:
    """The most letters in a token. A pronunciation has only short ones."""
    letters = (sum(unicodedata.category(each) in ("Lu", "Ll", "Lo") for each in token) for token in text.split())
    return max(letters, default=0)


def _are_unlike(leading: Sequence[Row], body: Sequence[Row]) -> bool:
    """Whether the leading rows are set apart, have letters in other columns, or alone are prose."""
    above, below = ({tuple(any(map(str.isalpha, c)) for c in row.cells) for row in part} for part in (leading, body))
    is_prose = all(row.is_prose for row in leading) and not body[0].is_prose
    return _is_set_apart(leading, body) or above.isdisjoint(below) or is_prose


def _is_set_apart(leading: Sequence[Row], body: Sequence[Row]) -> bool:
    """Whether the table's only blank lines follow the leading rows."""
    return body[0].line > leading[-1].line + 1 and body[-1].line - body[0].line < len(body)
