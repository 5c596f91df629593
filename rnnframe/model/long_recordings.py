"""Decodes a long recording piece by piece, and joins the answers."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rnnframe.datasets.audio.blockwise import Recording
from rnnframe.datasets.audio.pauses import SHORTEST_PAUSE, pieces_between_pauses
from rnnframe.deploy.alignment import Word
from rnnframe.errors import ConfigError, DataError
from rnnframe.model.hypothesis import Hypothesis
from rnnframe.options import Configurable, option
from rnnframe.search.options import SearchOptions

LONGEST_UTTERANCE = 40.0
"""In seconds. Corpora have no longer sentences, so these are decoded whole, as the task `search` decodes them."""
LONGEST_PIECE = 20.0
SECONDS_AT_ONCE = 120.0
"""Pieces are batched until they last so long together. This bounds the memory."""


class Piece(NamedTuple):
    """An input of the encoder and, if it is audio, its place in its recording in seconds."""

    given: Any
    start: float = 0.0
    end: float | None = None


class CuttingOptions(Configurable):
    """docs/long-recordings.md has the defaults."""

    max_piece_seconds: float | None = option(None, "A longer recording is cut into pieces.", minimum=1, maximum=1e9)
    min_pause_seconds: float | None = option(None, "A pause of this length ends a piece.", minimum=0.02)

    @classmethod
    def split(cls, options: Mapping[str, Any]) -> tuple[CuttingOptions, dict[str, Any]]:
        """These options, and the others."""
        own = {name: value for name, value in options.items() if name in cls.options()}
        return cls(own), {name: value for name, value in options.items() if name not in own}


class Cutter:
    """A model that states its `longest_input` always computes as much, so it gets pieces that are nearly as long."""

    def __init__(self, options: CuttingOptions, longest_input: float | None, margin: float) -> None:
        longest = options.max_piece_seconds or longest_input
        if longest and longest_input and longest > longest_input:
            raise ConfigError(f"'max_piece_seconds' is {longest:g}, but the model takes at most {longest_input:g}")
        self.longest_whole, self._longest = longest or LONGEST_UTTERANCE, longest or LONGEST_PIECE
        self._min_pause = options.min_pause_seconds or (math.inf if longest_input else SHORTEST_PAUSE)
        self._margin = margin

    def pieces(self, recording: Recording) -> Iterator[Piece]:
        rate, blocks = recording.rate, recording.blocks()
        for start, samples in pieces_between_pauses(blocks, rate, self._longest, self._min_pause, self._margin):
            yield Piece((samples, rate), start / rate, (start + len(samples)) / rate)

    def answers(
        self, recording: Recording, options: SearchOptions, answer: Callable[[list[Piece], SearchOptions], list[Any]]
    ) -> Iterator[Any]:
        """The answer for each piece. Only the first one begins with the option `prefix`."""
        pieces = self.pieces(recording)
        if options.prefix is not None:
            yield from answer(list(itertools.islice(pieces, 1)), options)
            options = options.changed({"prefix": None})
        group: list[Piece] = []
        seconds = 0.0
        for piece in pieces:
            group.append(piece)
            seconds += len(piece.given[0]) / recording.rate
            if seconds >= SECONDS_AT_ONCE:
                yield from answer(group, options)
                group, seconds = [], 0.0
        yield from answer(group, options)

    def words(
        self, recording: Recording, labels: Sequence[list[int]], align: Callable[[Any, list[int]], list[Word]]
    ) -> list[Word]:
        """The words for each piece's labels. The recording is read again, since keeping it would take memory."""
        words = []
        for piece, own in itertools.zip_longest(self.pieces(recording), labels):
            if piece is None or piece.end is None or own is None:
                raise DataError("cannot align words: the recording has changed since it was decoded")
            for word in align(piece.given, own):
                start, end = (round(min(piece.start + time, piece.end), 6) for time in (word.start, word.end))
                words.append(dataclasses.replace(word, start=start, end=end))
        return words


def joined_texts(texts: Iterable[str]) -> str:
    return " ".join(filter(None, map(str.strip, texts)))


def joined_hypotheses(
    beams: Iterable[list[Hypothesis]], find_words: Callable[[list[list[int]]], list[Word] | None]
) -> list[Hypothesis]:
    """The best ways to take one hypothesis for each piece, as many as the largest beam has."""
    paths: list[tuple[float, Any]] = [(0.0, None)]  # Each is a score and a linked list, so time stays linear.
    for beam in beams:
        beam = [dataclasses.replace(each, find_words=lambda: None) for each in beam]  # This frees the piece's features.
        longer = ((score + (each.score or 0.0), (each, path)) for score, path in paths for each in beam)
        paths = heapq.nlargest(max(len(paths), len(beam)), longer, key=operator.itemgetter(0))
    return [_joined(path, find_words) for _, path in paths]


def _joined(path: Any, find_words: Callable[[list[list[int]]], list[Word] | None]) -> Hypothesis:
    parts: list[Hypothesis] = []
    while path:
        part, path = path
        parts.append(part)
    parts.reverse()
    labels = [part.labels for part in parts]

    def total(values: list[Any], combine: Callable[[list[Any]], Any]) -> Any:
        return None if None in values else combine(values)

    return Hypothesis(
        joined_texts(part.text for part in parts),
        [label for own in labels for label in own],
        total([part.score for part in parts], math.fsum),
        total([part.log_prob for part in parts], math.fsum),
        total([part.finished for part in parts], all),
        lambda: find_words(labels),
        segments=[segment for part in parts for segment in part.segments or ()],
    )
