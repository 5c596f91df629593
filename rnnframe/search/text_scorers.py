"""Turns the search options `lm`, `lm_scale`, `word_bonus`, `lexicon` and `hotwords` into scorers."""

from __future__ import annotations

import os
import re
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
from rnnframe.search.words.scorers import HotWords, LexiconScorer, WordBonus
from rnnframe.storage import has_config_suffix

_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
_NGRAM_SUFFIXES = {".arpa", ".lm", ".gz", ".bz2", ".xz", ".txt", ".bin", ".binary", ".klm"}

_OF_ONE_OPTION: dict[str, Callable[[Any, LabelTexts], Scorer]] = {
    "word_bonus": WordBonus,
    "lexicon": LexiconScorer,
    "hotwords": HotWords,
}


def text_scorers(options: SearchOptions, labels: LabelSet) -> Iterator[Scorer]:
    scorers = {}
    for name, make in _OF_ONE_OPTION.items():
        if name in options.given:
            with blame(f"search option {name!r}"):
                scorers[name] = make(options.given[name], LabelTexts.of(labels))
    yield from scorers.values()
    if options.lm is None and options.lm_scale is not None:
        raise ConfigError("search option 'lm_scale' needs an 'lm'")
    if names_ngram_model(options.lm):
        with blame("search option 'lm'"):
            texts = LabelTexts.of(labels)
            scorer = ngram_scorer(NgramModel.load(options.lm), options.lm_weight, texts, _expected_words(scorers))
        yield scorer


def names_ngram_model(lm: Any) -> bool:
    """Anything else stands for a neural language model: a config, a folder, a checkpoint or a name on the hub."""
    if not isinstance(lm, str | os.PathLike):
        return False
    path = path_of(lm)
    if has_config_suffix(path) or path.is_dir() or os.path.exists(f"{path}.index"):
        return False
    return path.exists() or path.suffix.lower() in _NGRAM_SUFFIXES or not _HUB_NAME.fullmatch(os.fspath(lm))


def _expected_words(scorers: dict[str, Scorer]) -> list[bytes] | None:
    """The words that the user has named. With a lexicon that is every word that can occur, for which None stands."""
    if "lexicon" in scorers:
        return None
    hot = scorers.get("hotwords")
    return [word for phrase in hot.bonuses for word in phrase.split()] if isinstance(hot, HotWords) else []
