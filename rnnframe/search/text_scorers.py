"""Turns the search options `lm`, `lm_scale`, `word_bonus`, `lexicon` and `hotwords` into scorers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from rnnframe.datasets.io.files import path_of
from rnnframe.errors import ConfigError, blame
from rnnframe.search.labels import LabelSet
from rnnframe.search.ngram.model import NgramModel
from rnnframe.search.ngram.scorers import ngram_scorer
from rnnframe.search.options import SearchOptions
from rnnframe.search.scorer import Scorer
from rnnframe.search.words.label_texts import LabelTexts
from rnnframe.search.words.scorers import HotWords, Lexicon, WordBonus

DEFAULT_LM_SCALE = 0.5
CONFIG_SUFFIXES = (".py", ".config")

_OF_ONE_OPTION: dict[str, Callable[[Any, LabelTexts], Scorer]] = {
    "word_bonus": WordBonus,
    "lexicon": Lexicon,
    "hotwords": HotWords,
}


def text_scorers(options: SearchOptions, labels: LabelSet) -> Iterator[Scorer]:
    scorers = {}
    for name, make in _OF_ONE_OPTION.items():
        if name in options.given:
            with blame(f"search option {name!r}"):
                scorers[name] = make(options.given[name], LabelTexts.of(labels))
    yield from scorers.values()
    if options.lm is None:
        if options.lm_scale is not None:
            raise ConfigError("search option 'lm_scale' needs an 'lm'")
        return
    scale = DEFAULT_LM_SCALE if options.lm_scale is None else options.lm_scale
    with blame("search option 'lm'"):
        if not names_ngram_model(options.lm):
            raise ConfigError(f"expected the name of an ARPA file, found {options.lm!r:.200}")
        texts = LabelTexts.of(labels)
        scorer = ngram_scorer(NgramModel.load(options.lm), scale, texts, _expected_words(scorers))
    yield scorer


def names_ngram_model(lm: Any) -> bool:
    """Anything else, such as a config or a model folder, stands for a neural language model."""
    return isinstance(lm, str | os.PathLike) and path_of(lm).suffix not in CONFIG_SUFFIXES and not path_of(lm).is_dir()


def _expected_words(scorers: dict[str, Scorer]) -> list[bytes] | None:
    """The words that the user has named. With a lexicon that is every word that can occur, for which None stands."""
    if "lexicon" in scorers:
        return None
    hot = scorers.get("hotwords")
    return [word for phrase in hot.bonuses for word in phrase.split()] if isinstance(hot, HotWords) else []
