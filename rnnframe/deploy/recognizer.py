"""`Recognizer`: speech recognition on samples that arrive in pieces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.incremental import IncrementalFeatures, IncrementalResampler, mono_piece
from rnnframe.deploy.flat import State, Tensors
from rnnframe.deploy.stream import Stream
from rnnframe.deploy.streaming_search import SCORES, StreamingSearch
from rnnframe.search.beam import is_alive

_RECENT_LABELS = 64
Spell = Callable[[Sequence[int]], str]


class Transcript(NamedTuple):
    """A hypothesis's text. Only its latest labels are kept as labels, so a longer text takes no longer to spell."""

    earlier: str = ""
    recent: tuple[int, ...] = ()
    length: int = 0

    def extended(self, label: int, spell: Spell) -> Transcript:
        earlier, recent = self.earlier, (*self.recent, label)
        if len(recent) % _RECENT_LABELS == 0:
            whole = spell(recent)
            # The labels are cut only where both parts spell the same on their own, and so never within a character.
            for cut in range(len(recent) // 2, len(recent) * 3 // 4):
                left, right = spell(recent[:cut]), spell(recent[cut:])
                if right and whole in (left + right, f"{left} {right}"):
                    earlier, recent = earlier + whole.removesuffix(right), recent[cut:]
                    break
        return Transcript(earlier, recent, self.length + 1)


class Recognizer:
    """Holds the state of one recording. Several recognizers of a model share its traced functions."""

    def __init__(
        self,
        features: AudioFeatures,
        rate: int,
        encoder: Stream,
        search: StreamingSearch,
        numbers: Mapping[str, np.ndarray],
        spell: Spell,
    ) -> None:
        self._audio, self._rate, self._encoder, self._search = features, rate, encoder, search
        self._numbers, self._spell = numbers, spell
        self._begin()

    def push(self, samples: Any) -> str:
        """Take the recording's next samples, and give the best text so far. Later samples may still change it."""
        self._take(mono_piece(samples), is_last=False)
        return self._text(0.0)

    def finish(self) -> str:
        """End the recording, and give the text that `decode` gives for the whole of it. The next `push` begins anew."""
        self._take(np.zeros(0), is_last=True)
        text = self._text(float(self._numbers.get("length_penalty", self._search.normalizes_length)))
        self._begin()
        return text

    def _begin(self) -> None:
        rate = self._audio.sample_rate or self._rate
        self._resampler, self._features = IncrementalResampler(self._rate, rate), IncrementalFeatures(self._audio, rate)
        self._encoder_state: State | None = None
        self._search_state: Tensors | None = None
        self._beam = [Transcript()] * int(self._numbers["beam_size"])

    def _take(self, signal: np.ndarray, is_last: bool) -> None:
        features = self._features.push(self._resampler.push(signal, is_last), is_last)
        if not (len(features) or is_last):
            return
        piece = {"data": (np.pad(features, [(0, 1), (0, 0)])[None], [len(features)])}
        results, self._encoder_state = self._encoder.push(piece, self._encoder_state, is_last)
        (result,) = results.values()
        frames = result.values[0, : result.lengths[0]]
        if not (len(frames) or is_last):
            return
        moves, self._search_state = self._search.push(frames, is_last, self._search_state, self._numbers)
        blank = self._search.decoder.blank
        for step in moves.tolist():
            self._beam = [
                self._beam[place] if label == blank else self._beam[place].extended(label, self._spell)
                for place, label in step
            ]

    def _text(self, length_penalty: float) -> str:
        if self._search_state is None:
            return ""
        scores = np.asarray(self._search_state[SCORES])
        ranking = scores / np.maximum([each.length for each in self._beam], 1).astype(float) ** length_penalty
        place = int(np.where(is_alive(scores), ranking, -np.inf).argmax())
        best = self._beam[place] if is_alive(scores[place]) else Transcript()
        return best.earlier + self._spell(best.recent)
