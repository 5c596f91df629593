"""`SpeechTools`: what a model of recordings offers beside its search, for one output layer."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Hashable, Sequence
from typing import Any

from rnnframe.datasets.audio.blockwise import Recording
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.incremental import check_incremental
from rnnframe.datasets.audio.resampling import signal_of
from rnnframe.deploy.alignment import Aligner, Word, find_emissions
from rnnframe.deploy.recognizer import Recognizer
from rnnframe.deploy.runtime import Runtime
from rnnframe.deploy.stream import Stream
from rnnframe.deploy.streaming_search import StreamingSearch, decoder_of
from rnnframe.engine.decoding.searcher import MOST_TRACES, Searcher
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.model.hypothesis import TimedText
from rnnframe.model.long_recordings import Cutter, Piece
from rnnframe.model.running import Inputs
from rnnframe.network import Mode, Plan
from rnnframe.search.options import SAMPLING_OPTIONS, SearchOptions


class SpeechTools:
    """Each is planned and traced when it is first asked for."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher, self._search = searcher, searcher.search
        self._streaming_searches: dict[Hashable, StreamingSearch] = {}

    @functools.cached_property
    def features(self) -> AudioFeatures | None:
        """None if the inputs are not recordings."""
        found = self._search.experiment.input_encoder()
        return found if isinstance(found, AudioFeatures) else None

    @functools.cached_property
    def _aligner(self) -> Aligner | str:
        """A text says why the model cannot align words."""
        transcriber, network = self._searcher.transcriber, self._search.stage.network
        if self.features is None:
            return "its inputs are not recordings"
        if transcriber.vocabulary is None:
            return f"it has no vocabulary for {transcriber.target!r}"
        if (emissions := find_emissions(network, self._search.site, transcriber.target)) is None:
            return f"it has no CTC or transducer output for {transcriber.target!r}"
        return Aligner(
            emissions, self._forward(emissions.layer), self.features, transcriber.vocabulary, transcriber.target
        )

    def words(self, given: Any, batch: Inputs, row: int, labels: Sequence[int]) -> list[Word] | None:
        """Those of a hypothesis for the input `given`, whose features are this row of the batch."""
        if self.features is None or isinstance(self._aligner, str):
            return None
        (frames, lengths), rate = batch["data"], self.features.sample_rate or signal_of(given, None)[1]
        return self._aligner.words(frames[row, : lengths[row]], rate, labels, must_fit=False)

    @property
    def longest_input(self) -> float | None:
        """The seconds that the model takes at once, if its input encoder states them."""
        return getattr(self.features, "longest_input", None)

    def segments(self, piece: Piece, labels: Sequence[int]) -> list[TimedText] | None:
        """A vocabulary with time stamps has `timed_texts`, which gives the text, start and end of each stretch."""
        if piece.end is None:
            return None
        transcriber = self._searcher.transcriber
        timed_texts = getattr(transcriber.vocabulary, "timed_texts", lambda _: [(transcriber.plain(labels), 0, None)])
        segments = []
        for text, *times in timed_texts(labels):
            start, end = (round(piece.end if x is None else min(piece.start + x, piece.end), 6) for x in times)
            segments += [TimedText(text.strip(), start, end)] if text.strip() else []
        return segments

    def words_in_pieces(self, cutter: Cutter, recording: Recording, labels: list[list[int]]) -> list[Word] | None:
        """Those of a hypothesis for a long recording, from the labels of each piece."""
        features, aligner = self.features, self._aligner
        if features is None or isinstance(aligner, str):
            return None
        rate = features.sample_rate or recording.rate
        return cutter.words(
            recording, labels, lambda given, own: aligner.words(features.encode_input(given), rate, own, must_fit=False)
        )

    def align(self, number: int, given: Any, target: str | Sequence[int]) -> list[Word]:
        """`number` names the pair in messages."""
        if self.features is None or isinstance(self._aligner, str):
            raise ConfigError(f"this model cannot align words: {self._aligner}")
        with blame(f"input {number}"):
            signal, rate = signal_of(given, self.features.sample_rate)
            frames = self.features.extract(signal, rate)
        with blame(f"target {number}"):
            labels = self._search.site.labels.encode(" ".join(target.split()) if isinstance(target, str) else target)
            words = self._aligner.words(frames, rate, labels, must_fit=True)
        if isinstance(target, str) and len(target.split()) == len(words):  # Labels may spell a word differently.
            return [dataclasses.replace(word, text=text) for word, text in zip(words, target.split(), strict=True)]
        return words

    def recognizer(self, rate: int | None, options: SearchOptions) -> Recognizer:
        if self.features is None:
            raise ConfigError("cannot recognize in pieces: the model's inputs are not recordings")
        if (rate := self.features.sample_rate if rate is None else rate) is None:
            raise ConfigError("the model has no 'sample_rate' of its own, so the recognizer needs a 'rate'")
        if not (isinstance(rate, numbers.Real) and rate >= 1 and rate % 1 == 0):
            raise DataError(f"a sample rate must be a whole number of hertz, not {rate!r}")
        for name in options.given.keys() & SAMPLING_OPTIONS:
            raise ConfigError(f"search option {name!r} cannot be used in pieces: samples depend on the whole recording")
        if options.ensemble:
            raise ConfigError("search option 'ensemble' cannot be used in pieces; give the recognizer ensemble=None")
        for name in options.for_each_input:
            raise ConfigError(f"a recognizer takes one text as search option {name!r}, not a list")
        check_incremental(self.features)
        encoder, request = self._encoder, self._search.request(options)
        search = self._streaming_searches.pop(request.key, None) or StreamingSearch(
            self._runtime(self._search.plan(request)), self._search.layers[0], request.numbers
        )
        self._streaming_searches = dict([*self._streaming_searches.items(), (request.key, search)][-MOST_TRACES:])
        return Recognizer(self.features, int(rate), encoder, search, request.numbers, self._searcher.transcriber.plain)

    @functools.cached_property
    def _encoder(self) -> Stream:
        return Stream(self._forward(decoder_of(self._search.site).frames.path))

    def _forward(self, layer: str) -> Runtime:
        return self._runtime(self._search.stage.network.plan(Mode.FORWARD, [layer]))

    def _runtime(self, plan: Plan) -> Runtime:
        program = self._searcher.program_for(plan)
        return Runtime(plan, program.parameters, self._search.stage.settings, self._searcher.global_step)
