"""Distinguishes a table's title and header from its data."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence

from rnnframe.datasets.io.table_cells import Row

MOST_ROWS_OF_EVIDENCE = 10
SHARE_OF_FULL_ROWS = 0.75
LONGEST_SYMBOL = 3

_SOURCE_NAMES = re.compile(
    r"(words?|headword|term|entry|lemma|spelling|orth(ography)?|graphemes?|letters|source|src|input|"
    r"audio|wav|recording|file|path)( ?(file|name|filename|path|filepath|text|sentence|words?))*"
)
_TARGET_NAMES = re.compile(
    r"(pronunciations?|pron|phones?|phonemes?|phonetics?|ipa|arpabet|target|tgt|trg|output|reference|translation|"
    r"transcripts?|transcriptions?|labels?)( ?(text|sentence|ipa|transcription))*"
)
_TEXT_NAMES = re.compile(r"text|sentence|utterance|words")


def named_columns(cells: Sequence[str]) -> tuple[int, int] | None:
    """The positions of the source and target columns, if these cells are typical column names."""
    names = [re.sub(r"[\W_]+", " ", re.sub(r"\(.*\)|\[.*\]", "", cell)).strip().lower() for cell in cells]
    targets = [n for n, name in enumerate(names) if _TARGET_NAMES.fullmatch(name)]
    sources = [n for n, name in enumerate(names) if _SOURCE_NAMES.fullmatch(name)]
    texts = [n for n, name in enumerate(names) if _TEXT_NAMES.fullmatch(name)]
    pairs = itertools.chain(
        *(itertools.product(*sides) for sides in ((sources, targets), (sources, texts), (texts, targets)))
    )
    return next(((source, target) for source, target in pairs if source != target), None)


def is_title(leading: Sequence[Row], body: Sequence[Row], is_entry: Callable[[str], bool]) -> bool:
    """Whether the leading rows of one cell are a title.

    They may also be data: in a word list, only some words may have a reference in the second column.
    """
    full = sum(len(row.cells) > 1 for row in body)
    if is_prose(leading, body):
        return full >= max(SHARE_OF_FULL_ROWS * len(body), min(len(leading), MOST_ROWS_OF_EVIDENCE))
    cells = [row.cells[0] for row in leading]
    are_words = any(map(is_entry, cells)) or (len(cells) > 1 and all(map(str.isalpha, cells)))
    return full == len(body) > len(leading) + 1 and not are_words


def is_prose(titles: Sequence[Row], body: Sequence[Row]) -> bool:
    """Whether the first title has more words than any first cell of the body, or a blank line follows the titles."""
    words = len(" ".join(titles[0].cells).split())
    set_apart = bool(body) and body[0].line > titles[-1].line + 1 and body[-1].line - body[0].line < len(body)
    return set_apart or words > max((len(row.cells[0].split()) for row in body), default=words)


def first_row_stands_out(rows: Sequence[Row]) -> bool:
    """Whether the first row looks like a header in any language: it has a word above phones or above file names."""
    if len(rows) < 4 or len(rows[0].cells) < 2 or any(len(row.cells) < 2 for row in rows[:4]):
        return False
    has_suffix = [bool(re.search(r"\.(wav|flac|ogg|mp3|opus)$", row.cells[0], re.IGNORECASE)) for row in rows]
    if all(has_suffix[1:]):
        return "." not in rows[0].cells[0]
    longest = [max(map(_count_letters, row.cells[1].split()), default=0) for row in rows if len(row.cells) > 1]
    return max(longest[1:]) <= LONGEST_SYMBOL and longest[0] > max(longest[1:]) + 1


def _count_letters(token: str) -> int:
    return sum(unicodedata.category(character) in ("Lu", "Ll", "Lo") for character in token)
