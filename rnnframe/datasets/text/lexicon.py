"""Removes what pronunciation lexicons write beside a word and its phones."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterator

from rnnframe.datasets.io.table_header import LONGEST_SYMBOL, longest_token
from rnnframe.datasets.io.tables import ROWS_SAMPLED, Table

_VARIANT_NUMBER = re.compile(r"(?<=[^\s(])\(\d{1,2}\)$")
_PROBABILITIES = re.compile(r"^[01](\.\d+)?(e-\d+)? (\d+\.\d+ )*(?=\D)")
_KEEP = "to keep it, set the dataset's option lexicon_marks=False"


def entries_of(table: Table, has_marks: bool | None) -> Iterator[tuple[int, str, str]]:
    """The rows of a table. Those of a lexicon lose CMUdict's variant numbers and comments, and Kaldi's probabilities.

    With `has_marks` None, a table counts as a lexicon if most rows have a single word beside short symbols. In any
    other table, only a word that follows its plain form loses its number.
    """
    rows: Iterator[tuple[int, str, str]]
    rows = ((line, " ".join(source.split()), " ".join(target.split())) for line, source, target in table)
    sample = list(itertools.islice(rows, ROWS_SAMPLED))
    rows = itertools.chain(sample, rows)
    is_lexicon = has_marks
    if has_marks is None:
        is_lexicon = 2 * sum(_is_entry(word, phones) for _, word, phones in sample) > len(sample)
    weighted = [phones for _, _, phones in sample if _PROBABILITIES.match(phones)]
    has_probabilities = 2 * len(weighted) > len(sample) and any("." in phones.split()[0] for phones in weighted)
    previous = None
    for line, word, phones in rows:
        bare = _VARIANT_NUMBER.sub("", word) if word.endswith(")") else word
        if bare != word and (is_lexicon or (has_marks is None and bare == previous)):
            word = bare
            table.note(line, f"leaving out the variant number after a word; {_KEEP}", logging.INFO)
        previous = word
        if is_lexicon and has_probabilities and _PROBABILITIES.match(phones):
            phones = _PROBABILITIES.sub("", phones)
            table.note(line, f"leaving out the probability before the phones; {_KEEP}", logging.INFO)
        if is_lexicon and " #" in phones and (plain := _without_comment(phones)) != phones:
            phones = plain
            table.note(line, f"leaving out the comment after the phones; {_KEEP}", logging.INFO)
        yield line, word, phones


def _is_entry(word: str, phones: str) -> bool:
    symbols = _without_comment(phones)
    is_word = not re.search(r"[ ()]", _VARIANT_NUMBER.sub("", word))
    return is_word and _are_symbols(symbols) and (not symbols or any(map(str.isalpha, symbols)))


def _without_comment(phones: str) -> str:
    """A `#` may also be a boundary between phones, so a comment must hold something that is unlike them."""
    before, _, after = phones.partition(" #")
    is_comment = (before.isupper() and after != after.upper()) or (_are_symbols(before) and not _are_symbols(after))
    return before if is_comment else phones


def _are_symbols(text: str) -> bool:
    return longest_token(text) <= LONGEST_SYMBOL
