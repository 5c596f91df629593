"""Reads the ARPA format of back-off language models."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnframe.datasets.io.files import opened, read_lines
from rnnframe.errors import DataError
from rnnframe.search.perfect_hash import extended

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
UNKNOWN_ID = 0
MISSING_UNKNOWN_LOG10 = -100.0
"""What KenLM gives an unknown word if the file has no `<unk>`."""
MAX_ORDER = 32
MAX_NGRAMS = 1_500_000_000
"""The slots of a hash table are numbered with 31 bits."""
LINES_AT_ONCE = 4096

_COUNT = re.compile(r"ngram\s*([0-9]{1,9})\s*=\s*([0-9]{1,30})", re.IGNORECASE)
_KENLM_BINARY = b"mmap lm "

Line = tuple[int, str]


class Ngrams(NamedTuple):
    """Some n-grams. Their numbers are logarithms to the base 10, as in the file."""

    hashes: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray
    line_numbers: np.ndarray


class Arpa(NamedTuple):
    order: int
    words: list[str]
    """By their ids."""
    ngrams: Ngrams
    """The first ones are the words, in the order of their ids."""


def read_arpa(path: Path) -> Arpa:
    with opened(path) as file:
        if file.read(len(_KENLM_BINARY)) == _KENLM_BINARY:
            raise DataError(f"{path} is in KenLM's binary format; give the ARPA file that it was built from")
    return _Reader(path).read()


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = enumerate(read_lines(path), 1)
        self.heading: Line = (0, "")
        """The line that ended the last section. Its text is empty at the end of the file."""
        self.ids = {UNKNOWN.encode(): UNKNOWN_ID}

    def read(self) -> Arpa:
        counts = self._counts()
        parts = []
        for order, count in enumerate(counts, 1):
            self._expect(f"\\{order}-grams:")
            start, rows = self.heading[0], self._section()
            section = []
            while batch := list(itertools.islice(rows, LINES_AT_ONCE)):
                section.append(self._parsed(batch, order))
            if (found := sum(len(part.hashes) for part in section)) != count:
                cut = "" if self.heading[1] else "; the file is cut short"
                raise self._error(start, f"the header announces {count:,} {order}-grams, but {found:,} follow{cut}")
            parts += [self._in_id_order(section)] if order == 1 else section
        self._expect("\\end\\")
        ngrams = _joined(parts)
        self._check_distinct(ngrams)
        return Arpa(len(counts), [word.decode() for word in self.ids if word != b"<UNK>"], ngrams)

    def _counts(self) -> list[int]:
        if not any(line.strip().lower() == "\\data\\" for _, line in self.lines):
            raise DataError(f"{self.path} is no ARPA file: it has no line \\data\\")
        counts: list[int] = []
        for number, line in self._section():
            match = _COUNT.fullmatch(line.strip())
            if not match or int(match[1]) != len(counts) + 1:
                raise self._error(number, f"expected 'ngram {len(counts) + 1}=COUNT', found {_shown(line)}")
            counts.append(int(match[2]))
            if len(counts) > MAX_ORDER or sum(counts) > MAX_NGRAMS:
                raise self._error(number, f"the limits are the order {MAX_ORDER} and {MAX_NGRAMS:,} n-grams")
        if not counts or not counts[0]:
            raise self._error(self.heading[0], "expected a line 'ngram 1=COUNT', with a count above 0, before this")
        return counts

    def _section(self) -> Iterator[Line]:
        """The lines with text, up to the next heading."""
        number = self.heading[0]
        for number, line in self.lines:
            if first := line.lstrip(" \t")[:1]:
                if first == "\\":
                    self.heading = number, line.strip()
                    return
                yield number, line
        self.heading = number, ""

    def _expect(self, heading: str) -> None:
        number, line = self.heading
        if line.lower() != heading:
            raise self._error(number, f"expected {heading}, found {_shown(line) if line else 'the end of the file'}")

    def _parsed(self, batch: list[Line], order: int) -> Ngrams:
        # Bytes split only at ASCII white space, so a word may hold a no-break space.
        rows = [line.encode().split() for _, line in batch]
        try:
            return Ngrams(*self._columns(rows, order), np.array([number for number, _ in batch], np.uint32))
        except (ValueError, KeyError):
            for (number, line), row in zip(batch, rows, strict=True):
                if problem := self._problem(row, order):
                    raise self._error(number, f"{problem}, found {_shown(line)}") from None
            raise

    def _columns(self, rows: list[list[bytes]], order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not set(map(len, rows)) <= {order + 1, order + 2}:
            raise ValueError
        first, *words = itertools.islice(zip(*rows, strict=False), order + 1)
        with np.errstate(over="ignore"):
            log_probs = np.array([*map(float, first)], np.float32)
            backoffs = np.array([float(row[-1]) if len(row) > order + 1 else 0.0 for row in rows], np.float32)
        if not ((log_probs <= 0).all() and (backoffs < math.inf).all()):
            raise ValueError
        if order == 1:
            for word in words[0]:
                self._add(word)
        hashes = np.zeros(len(rows), np.int64)
        for column in words:
            hashes = extended(hashes, np.fromiter(map(self.ids.__getitem__, column), np.int64, len(rows)))
        return hashes, log_probs, backoffs

    def _add(self, word: bytes) -> None:
        # As in KenLM, <UNK> is another spelling of <unk>.
        self.ids.setdefault(word, UNKNOWN_ID if word == b"<UNK>" else len(self.ids) - (b"<UNK>" in self.ids))

    def _problem(self, row: list[bytes], order: int) -> str | None:
        if len(row) not in (order + 1, order + 2):
            return f"expected a log-probability, {order} word{'s' * (order > 1)} and perhaps a back-off weight"
        if not _number(row[0]) <= 0:
            return "expected a log-probability of at most 0 first"
        if len(row) > order + 1 and not _number(row[-1]) <= float(np.finfo(np.float32).max):
            return f"expected only a back-off weight after {order} word{'s' * (order > 1)}"
        stray = next((word for word in row[1 : order + 1] if word not in self.ids and order > 1), None)
        return f"expected words that are among the 1-grams, which {_shown(stray.decode())} is not" if stray else None

    def _in_id_order(self, section: list[Ngrams]) -> Ngrams:
        """The 1-grams, with the unknown word first."""
        for word in (START, END):
            if word.encode() not in self.ids:
                raise DataError(f"{self.path}: expected {word} among the 1-grams")
        unknown = extended(np.zeros(1, np.int64), UNKNOWN_ID)
        if not any((part.hashes == unknown).any() for part in section):
            numbers = np.array([[MISSING_UNKNOWN_LOG10], [0]], np.float32)
            section = [*section, Ngrams(unknown, numbers[0], numbers[1], np.zeros(1, np.uint32))]
        unigrams = _joined(section)
        order = np.argsort(unigrams.hashes != unknown, kind="stable")
        return Ngrams(*(column[order] for column in unigrams))

    def _check_distinct(self, ngrams: Ngrams) -> None:
        ordered = np.sort(ngrams.hashes)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            first, second = sorted(ngrams.line_numbers[ngrams.hashes == repeated[0]])[:2]
            raise self._error(second, f"this n-gram is already in line {first}")

    def _error(self, number: int, message: str) -> DataError:
        return DataError(f"{self.path}, line {number}: {message}")


def _joined(parts: list[Ngrams]) -> Ngrams:
    return Ngrams(*map(np.concatenate, zip(*parts, strict=True)))


def _number(field: bytes) -> float:
    try:
        return float(field)
    except ValueError:
        return math.nan


def _shown(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:80] + "...")
