"""Reads what the options `lexicon` and `hotwords` name, and checks that the labels can spell it."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rnnframe.datasets.io.files import FileVersion, path_of, read_lines
from rnnframe.errors import ConfigError, DataError, UserError
from rnnframe.search.words.label_texts import SPECIAL, LabelTexts

DEFAULT_BONUS = 10.0
MAX_BONUS = 1e6
MAX_PHRASE_WORDS = 32
MAX_ENTRY_LENGTH = 1000

_NO_WORD = re.compile(rf"{SPECIAL.pattern}|!SIL|#\d+")
"""What Kaldi's lexicons list beside their words."""
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_COMMENT = re.compile(r"\s*(#(\s|$)|;;;)")
_QUOTED = re.compile(r'"([^"]*)"')
_BETWEEN_COLUMNS = re.compile(r"\s+|(?<=\D)[,;](?=\w)")
_WITH_BONUS = re.compile(r"(.*?)\s*(?:\t(?=[^\t]*$)|(?<=\D)[,;:](?=\s*[-+]?\d[\d.]*$))\s*(.*)")


@dataclasses.dataclass(frozen=True)
class WordList:
    """A file, or entries with their bonuses. Equal ones give equal words."""

    file: FileVersion | None = None
    entries: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, given: Any, with_bonuses: bool = False) -> WordList:
        if isinstance(given, str | os.PathLike):
            if not (path := path_of(given)).suffix and len(path.parts) < 2 and not os.path.exists(path):
                raise DataError(f"the file {path} does not exist; to give words, put them in a list")
            return cls(FileVersion.of(given))
        if not isinstance(given, Collection) or not all(isinstance(x, str) for x in given):
            kinds = "a list of words" + ", a dict from words to bonuses" * with_bonuses
            raise ConfigError(f"expected {kinds} or the name of a file, found {given!r:.80}")
        if not (with_bonuses and isinstance(given, Mapping)):
            return cls(None, tuple((text, DEFAULT_BONUS) for text in given))
        for text, bonus in given.items():
            if not _is_bonus(bonus):
                raise ConfigError(f"expected a number within ±{MAX_BONUS:g} for {text!r}, found {bonus!r:.80}")
        return cls(None, tuple(given.items()))

    def lines(self) -> Iterator[tuple[int, str]]:
        assert self.file is not None
        lines = enumerate((_QUOTED.sub(r"\1", line).strip() for line in read_lines(self.file.path)), 1)
        return ((number, line) for number, line in lines if line and not _COMMENT.match(line))

    def error(self, line: int, message: str) -> UserError:
        return DataError(f"{self.file.path}, line {line}: {message}") if self.file else ConfigError(message)

    def forms(self, line: int, text: str, texts: LabelTexts) -> list[bytes]:
        if len(text) > MAX_ENTRY_LENGTH:
            raise self.error(line, f"{text[:40]!r}... is longer than the limit of {MAX_ENTRY_LENGTH} characters")
        if not (forms := texts.forms(texts.recased(text))):
            raise self.error(line, texts.problem_with(text))
        return forms


def lexicon_words(source: WordList, texts: LabelTexts) -> list[bytes]:
    rows = [(number, _BETWEEN_COLUMNS.split(line)) for number, line in source.lines()] if source.file else []
    has_pronunciations = 2 * sum(len(fields) > 1 for _, fields in rows) > len(rows)
    words = []
    for line, fields in rows or [(0, text.split()) for text, _ in source.entries]:
        if has_pronunciations and len(fields) == 1:
            raise source.error(
                line, f"expected a word and its pronunciation, as in most lines, found {fields[0]!r:.80}"
            )
        if not has_pronunciations and len(fields) != 1:
            raise source.error(line, f"expected one word, found {' '.join(fields)!r:.80}")
        word = _VARIANT.sub("", fields[0]) if has_pronunciations else fields[0]
        words += texts.forms(word) if _NO_WORD.fullmatch(word) else source.forms(line, word, texts)
    if not words:
        raise DataError(f"{source.file.path} holds no words") if source.file else ConfigError("it holds no words")
    return words


@functools.lru_cache(8)
def hot_phrases(source: WordList, texts: LabelTexts) -> dict[bytes, float]:
    """Each phrase's bonus. Where labels do not separate words, each character is a word of `texts.spaced`."""
    bonuses: dict[bytes, float] = {}
    for line, text, bonus in _with_bonuses(source) if source.file else [(0, *entry) for entry in source.entries]:
        words = text.split() if texts.separates_words else list("".join(text.split()))
        if not 0 < len(words) <= MAX_PHRASE_WORDS:
            raise source.error(line, f"expected 1 to {MAX_PHRASE_WORDS} words, found {text!r:.80}")
        bonuses |= dict.fromkeys(source.forms(line, " ".join(words), texts.spaced), float(bonus))
    return bonuses


def _with_bonuses(source: WordList) -> Iterator[tuple[int, str, float]]:
    for line, text in source.lines():
        bonus: float | None = DEFAULT_BONUS
        if match := _WITH_BONUS.fullmatch(text):
            text, bonus = match[1], _number(match[2])
        if bonus is None or not _is_bonus(bonus):
            assert match is not None
            raise source.error(line, f"expected a number within ±{MAX_BONUS:g} for {text!r}, found {match[2]!r:.80}")
        yield line, text, bonus


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _is_bonus(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(float(value)) <= MAX_BONUS
