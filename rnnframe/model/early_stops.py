"""A model with time stamps may stop before the end of what it hears, and expects the rest to be decoded again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rnnframe.datasets.audio.resampling import signal_of
from rnnframe.datasets.vocabularies.whisper_tokenizer import WhisperTokenizer
from rnnframe.engine.decoding.hypotheses import Beam
from rnnframe.model.long_recordings import Piece

SHORTEST_REST = 0.3
"""In seconds. Less holds no word, and the model would make one up."""


def completed(
    beams: Sequence[Beam],
    pieces: Sequence[Piece],
    vocabulary: WhisperTokenizer,
    rate: int | None,
    search: Callable[[list[int], list[object]], list[Beam]],
) -> list[Beam]:
    """Each hypothesis that stopped early goes on with the best one for the rest of its piece, and keeps its score.

    `search` takes the rows of the pieces and their rests.
    """
    done = [list(beam) for beam in beams]
    while stops := _stops(done, pieces, vocabulary):
        rests: list[object] = []
        for row, seconds in stops:
            signal, own_rate = signal_of(pieces[row].given, rate)
            rests.append((signal[round(seconds * own_rate) :], own_rate))
        found = search([row for row, _ in stops], rests)
        for ((row, _), places), (rest, *_) in zip(stops.items(), found, strict=True):
            for place in places:
                first = done[row][place]
                labels = vocabulary.continued(first.labels, rest.labels)
                log_prob = (first.log_prob or 0.0) + (rest.log_prob or 0.0) if rest.is_alive else first.log_prob
                done[row][place] = first._replace(labels=labels, log_prob=log_prob, finished=rest.finished)
    return done


def _stops(
    beams: Sequence[Beam], pieces: Sequence[Piece], vocabulary: WhisperTokenizer
) -> dict[tuple[int, float], list[int]]:
    """The places of the hypotheses that stopped early, by their row and the second at which they did."""
    stops: dict[tuple[int, float], list[int]] = {}
    for row, (beam, piece) in enumerate(zip(beams, pieces, strict=True)):
        for place, each in enumerate(beam):
            seconds = vocabulary.stopped_at(each.labels) if each.finished else None
            if seconds and piece.start + seconds + SHORTEST_REST <= (piece.end or 0.0):
                stops.setdefault((row, seconds), []).append(place)
    return stops
