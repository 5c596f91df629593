"""Turns search options into scorers, apart from those that need a network, which `SearchRequest` adds."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rnnframe.search.constraints import ForcedPrefix, MaxLength, MinLength, NoRepeatedNgram, Suppress, SuppressFirst
from rnnframe.search.labels import LabelSet
from rnnframe.search.options import SearchOptions
from rnnframe.search.scorer import Scorer
from rnnframe.search.text_scorers import text_scorers
from rnnframe.search.whisper_rules import TimestampRules, whisper_labels

_OF_ONE_OPTION: dict[str, Callable[..., Scorer]] = {
    "min_length": MinLength,
    "prefix": ForcedPrefix,
    "suppress": Suppress,
    "suppress_first": SuppressFirst,
    "no_repeat_ngram": NoRepeatedNgram,
}


def scorers_for(options: SearchOptions, labels: LabelSet) -> Iterator[Scorer]:
    """It runs for every call, so a scorer must be cheap to make, and leave the reading of files to its `tables`."""
    yield from (make(options.given[name]) for name, make in _OF_ONE_OPTION.items() if name in options.given)
    if options.max_length is not None and labels.blank is not None:
        yield MaxLength(options.max_length)
    if options.timestamps and (vocabulary := whisper_labels(labels)):
        yield TimestampRules(vocabulary)
    yield from text_scorers(options, labels)
    yield from options.scorers or ()
