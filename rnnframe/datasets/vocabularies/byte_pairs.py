"""`BytePairEncoding`: subwords from a file of merges, as subword-nmt and fastBPE write it."""

from __future__ import annotations

import functools
import itertools
import logging
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.files import FileName, path_of, read_lines
from rnnframe.datasets.savable import SavedFile
from rnnframe.datasets.vocabularies.sampling import merged_with_dropout
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary, spellings_of
from rnnframe.errors import DataError
from rnnframe.options import option

WORDS_REMEMBERED = 1 << 16
_WORD_END = "</w>"

log = logging.getLogger(__name__)


class BytePairEncoding(Vocabulary):
    """Byte-pair encoding as in subword-nmt and fastBPE: every piece but a word's last ends in `@@`."""

    bpe_file: FileName = option(help="The merges, a pair a line, the most frequent first.")
    protected_symbols: list[str] = option([], "Words that are never split, such as `<2fr>`. Each must be a label.")
    dropout: float = option(0.0, "BPE-dropout: the chance that training skips a merge.", minimum=0, maximum=1)

    def __init__(self, given: Any = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        self.is_random = self.dropout > 0
        self.check_labels(self.protected_symbols)

    def _entries(self) -> dict[str, int]:
        merges, self._end_is_attached = read_merges(path_of(self.bpe_file))
        self._ranks = {pair: rank for rank, pair in enumerate(merges)}
        self._parts = {left + right: (left, right) for left, right in reversed(self._ranks)}
        self._pieces = functools.lru_cache(WORDS_REMEMBERED)(self._split)
        return super()._entries()

    def saved(self) -> dict[str, Any]:
        lines = [f"#version: {0.2 if self._end_is_attached else 0.1}", *map(" ".join, self._ranks)]
        return super().saved() | {"bpe_file": SavedFile("merges.txt", "\n".join([*lines, ""]).encode())}

    def tokens(self, text: str) -> list[str]:
        """As in RETURNN, a category such as `$number` stays whole, and so do the words of a `{ ... }` after it."""
        pieces: list[str] = []
        after_category = in_braces = False
        for word in text.split():
            in_braces = in_braces or (after_category and word[0] == "{")
            after_category = word[0] == "$" and len(word) > 1
            pieces += [word] if after_category or in_braces else self._pieces(word)
            in_braces = in_braces and word != "}"
        return pieces

    def sampled(self, ids: Sequence[int], generator: random.Random) -> list[int]:
        """A word keeps its pieces if the new ones are not all labels."""
        end = len(ids) - len(self.postfix)
        result: list[int] = []
        start = 0
        for place in range(1, end + 1):
            if place == end or not self.labels[ids[place - 1]].endswith("@@"):
                result += self._sampled_word(ids[start:place], generator)
                start = place
        return [*result, *ids[end:]]

    def _sampled_word(self, ids: Sequence[int], generator: random.Random) -> Sequence[int]:
        word = self.merged(self.spell(ids))
        is_whole = word in self.protected_symbols or word.startswith("$") or self.end_ids.intersection(ids)
        if is_whole or not word or self.unknown_id in ids:
            return ids
        symbols = merged_with_dropout(self._letters(word), lambda *pair: self._ranks.get(pair), self.dropout, generator)
        pieces = self._as_labels(symbols)
        return [self.ids[piece] for piece in pieces] if all(piece in self.ids for piece in pieces) else ids

    def _split(self, word: str) -> list[str]:
        if word in self.protected_symbols:
            return [word]
        pieces = self._known_pieces(word)
        if word.isascii() or all(piece in self.ids for piece in pieces):
            return pieces
        spellings = [pieces, *map(self._known_pieces, spellings_of(word))]
        return min(spellings, key=lambda each: sum(self.find(piece) is None for piece in each))

    def _letters(self, word: str) -> list[str]:
        return [*word[:-1], word[-1] + _WORD_END] if self._end_is_attached else [*word, _WORD_END]

    def _known_pieces(self, word: str) -> list[str]:
        symbols = self._letters(word)
        while pairs := [pair for pair in itertools.pairwise(symbols) if pair in self._ranks]:
            symbols = _merged(symbols, min(pairs, key=self._ranks.__getitem__))
        return self._as_labels(symbols)

    def _as_labels(self, symbols: list[str]) -> list[str]:
        if symbols[-1] == _WORD_END:
            symbols.pop()
        *inner, last = symbols
        pieces = [piece for symbol in inner for piece in self._unmerged(symbol, False)]
        return pieces + self._unmerged(last.removesuffix(_WORD_END), True)

    def _unmerged(self, symbol: str, is_last: bool) -> list[str]:
        """The pieces of a symbol. One that the vocabulary lacks is split into the parts that it was merged from."""
        piece = symbol if is_last else symbol + "@@"
        parts = self._parts.get(symbol + _WORD_END if is_last else symbol)
        if piece in self.ids or parts is None:
            return [piece]
        return self._unmerged(parts[0], False) + self._unmerged(parts[1].removesuffix(_WORD_END), is_last)


def read_merges(path: Path) -> tuple[list[tuple[str, str]], bool]:
    """The distinct merges of a codes file, and whether `</w>` is attached to a word's last letter before any merge.

    That is so in subword-nmt's version 0.2, and in fastBPE, which writes counts and no version.
    """
    merges: dict[tuple[str, str], None] = {}
    version, has_counts = None, False
    for number, line in enumerate(read_lines(path), 1):
        symbols = re.findall(r"[^ \t]+", line)  # A no-break space may be a symbol.
        if not merges and (match := re.match(r"\s*#\s*version:\s*([\d.]*)", line, re.IGNORECASE)):
            version = match[1]
        elif len(symbols) == 2 or (len(symbols) == 3 and symbols[2].isdecimal()):
            merges[symbols[0], symbols[1]] = None
            has_counts = len(symbols) == 3
        elif line.strip():
            raise DataError(f"{path}, line {number}: expected two symbols to merge, found {line!r}")
    if not merges:
        raise DataError(f"{path} holds no merges")
    word_ends = {right for _, right in merges if right.endswith(_WORD_END)}
    if not word_ends and any(left.startswith(("Ġ", "▁")) or right.startswith("##") for left, right in merges):
        raise DataError(f"{path} holds the merges of a Hugging Face tokenizer, not those of subword-nmt or fastBPE")
    if version is not None:
        return list(merges), version not in ("0.1", "0.1.0")
    is_attached = _WORD_END not in word_ends and (has_counts or bool(word_ends))
    if is_attached and not has_counts:
        log.warning("%s names no version, and is read as 0.2; subword-nmt and RETURNN would take it as 0.1", path)
    return list(merges), is_attached


def _merged(symbols: Sequence[str], pair: tuple[str, str]) -> list[str]:
    merged: list[str] = []
    for symbol in symbols:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] += symbol
        else:
            merged.append(symbol)
    return merged
