"""Recognises a table's title and header."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence

from rnnframe.datasets.io.table_rows import Row

MOST_ROWS_OF_EVIDENCE = 10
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


def is_title(leading: Sequence[Row], body: Sequence[Row], is_entry: Callable[[str], bool]) -> bool:
    """Whether leading rows of one cell are a title. They may also be words that have no reference."""
    full = sum(len(row.cells) > 1 for row in body)
    cells = [" ".join(row.cells) for row in leading]
    if is_set_apart(leading, body) or len(cells[0].split()) > max(len(row.cells[0].split()) for row in body):
        return full >= max(SHARE_OF_FULL_ROWS * len(body), min(len(leading), MOST_ROWS_OF_EVIDENCE))
    are_words = any(map(is_entry, cells)) or (len(cells) > 1 and all(map(str.isalpha, cells)))
    return full == len(body) > len(leading) + 1 and not are_words


def is_set_apart(leading: Sequence[Row], body: Sequence[Row]) -> bool:
    """Whether the table's only blank lines follow the leading rows."""
    return body[0].line > leading[-1].line + 1 and body[-1].line - body[0].line < len(body)


def first_row_stands_out(rows: Sequence[Row]) -> bool:
    """Whether the first row is a header in any language: it has a word above phones or above file names."""
    if len(rows) < 4 or any(len(row.cells) < 2 for row in rows[:4]) or rows[0].cells[0][:1] in ("<", "[", "!"):
        return False
    if all(re.search(r"\.(wav|flac|ogg|mp3|opus)$", row.cells[0], re.IGNORECASE) for row in rows[1:]):
        return "." not in rows[0].cells[0]
    name, *phones = (row.cells[1].partition(" #")[0] for row in rows if len(row.cells) > 1)
    longest = max(map(_longest_token, phones))
    return longest <= LONGEST_SYMBOL and _longest_token(name) > longest + 1


def may_be_header(rows: Sequence[Row]) -> bool:
    """Whether the first row has only usual column names, or only single words above a table of sentences."""
    sentences = [len(row.cells) > 1 and all(" " in cell for cell in row.cells) for row in rows[1:]]
    is_terse = sum(sentences) > max(SHARE_OF_FULL_ROWS * len(sentences), 2) and " " not in "".join(rows[0].cells)
    return len(rows) > 1 and (is_terse or all(map(is_column_name, rows[0].cells)))


def are_symbols(text: str) -> bool:
    """Whether a text has only short tokens, as a pronunciation does."""
    return _longest_token(text) <= LONGEST_SYMBOL


def _longest_token(text: str) -> int:
    letters = (sum(unicodedata.category(each) in ("Lu", "Ll", "Lo") for each in token) for token in text.split())
    return max(letters, default=0)
