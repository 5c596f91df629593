"""`LayerSearch`: runs the search of one output layer on plain inputs, in batches, and on long recordings in pieces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets.audio.blockwise import Recording
from rnnframe.datasets.vocabularies.whisper_tokenizer import WhisperTokenizer
from rnnframe.deploy.runtime import device_of
from rnnframe.engine.decoding.hypotheses import Beam
from rnnframe.engine.decoding.searcher import Searcher
from rnnframe.engine.decoding.target_scores import TargetScores
from rnnframe.engine.devices.strategy import batches_at_once
from rnnframe.engine.devices.tracing import in_threads
from rnnframe.engine.input_pipeline import Encoder
from rnnframe.errors import ConfigError, blame
from rnnframe.lazy import tf
from rnnframe.model.batching import batches_by_length, batches_of_prompts
from rnnframe.model.early_stops import completed
from rnnframe.model.long_recordings import Cutter, CuttingOptions, Piece
from rnnframe.model.running import Inputs
from rnnframe.model.speech import SpeechTools
from rnnframe.search.options import SearchOptions


class LayerSearch:
    def __init__(self, searcher: Searcher) -> None:
        self.searcher, self.speech = searcher, SpeechTools(searcher)
        self._settings = searcher.search.stage.settings

    @functools.cached_property
    def target_scores(self) -> TargetScores:
        return TargetScores(self.searcher)

    def beams(self, batch: Inputs, options: SearchOptions, pieces: Sequence[Piece], most: int | None) -> list[Beam]:
        """The best `most` hypotheses for each piece, decoded to its end."""
        beams = [beam[:most] for beam in self.searcher.beams(batch, options)]
        vocabulary, features = self.searcher.transcriber.vocabulary, self.speech.features
        if not (options.timestamps and features and isinstance(vocabulary, WhisperTokenizer)):
            return beams

        def search(rows: list[int], rests: list[object]) -> list[Beam]:
            own = options.for_inputs(rows).changed({"prefix": None, "min_length": None})
            return self.in_batches(lambda batch, own, _: self.searcher.beams(batch, own), rests, own)

        return completed(beams, pieces, vocabulary, features.sample_rate, search)

    def in_pieces(
        self,
        answer: Callable[[Inputs, SearchOptions, Sequence[Piece]], list[Any]],
        join: Callable[[Iterable[Any], Cutter, Recording], Any],
        inputs: list[Any],
        defaults: SearchOptions,
        given_options: dict[str, Any],
    ) -> list[Any]:
        """Each input's answer. For a long recording, `join` makes it from those of the pieces."""
        cutting, given_options = CuttingOptions.split(given_options)
        options = defaults.changed(given_options)
        cutter = Cutter(cutting, self.speech.longest_input, self._settings.pause_margin_seconds)
        _check_counts(options, len(inputs))
        if options.given and not inputs:
            with tf.device(device_of(self._settings)):
                self.searcher.prepare(options)

        def of_pieces(numbers: list[int], pieces: list[Piece], own: SearchOptions) -> list[Any]:
            def of_batch(batch: Inputs, chosen: SearchOptions, rows: Sequence[int]) -> list[Any]:
                return answer(batch, chosen, [pieces[row] for row in rows])

            return self.in_batches(of_batch, [piece.given for piece in pieces], own, numbers)

        def of_part(number: int, pieces: list[Piece], own: SearchOptions) -> list[Any]:
            return of_pieces([number] * len(pieces), pieces, own.for_inputs([number] * len(pieces)))

        if self.speech.features is None:
            for name in cutting.given_options:
                raise ConfigError(f"option {name!r} does not fit this model: its inputs are not recordings")
            return of_pieces(list(range(len(inputs))), [Piece(given) for given in inputs], options)
        recordings = []
        for number, given in enumerate(inputs):
            with blame(f"input {number}"):
                is_open = isinstance(given, Recording)
                recordings.append(given if is_open else Recording(given, self.speech.features.sample_rate))
        short = {
            n: Piece(x.given, 0.0, x.seconds) for n, x in enumerate(recordings) if x.seconds <= cutter.longest_whole
        }
        answers = dict(zip(short, of_pieces([*short], [*short.values()], options.for_inputs([*short])), strict=True))
        for number, recording in enumerate(recordings):
            if number not in short:
                with blame(f"input {number}"):
                    parts = cutter.answers(recording, options, functools.partial(of_part, number))
                    answers[number] = join(parts, cutter, recording)
        return [answers[number] for number in range(len(inputs))]

    def in_batches(
        self,
        answer: Callable[[Inputs, SearchOptions, Sequence[int]], list[Any]],
        inputs: list[Any],
        options: SearchOptions,
        places: Sequence[int] | None = None,
    ) -> list[Any]:
        """Each input's answer. A network that reads no data, such as a language model, gets its inputs as prompts.

        `places` are the numbers by which messages name the inputs.
        """

        def encode(number: int) -> np.ndarray:
            with blame(f"input {places[number] if places else number}"):
                return self._encoder(inputs[number])

        if not inputs:
            return []
        reads_data = bool(self.searcher.search.plain.inputs)
        if not reads_data:
            if options.prompt is not None:
                raise ConfigError("search option 'prompt' does not fit this model: its inputs are its prompts")
            options = options.changed({"prompt": inputs})
        _check_counts(options, len(inputs))
        at_once = 1 if len(inputs) == 1 else batches_at_once(self._settings, splits_batches=True)
        if reads_data:
            batches = batches_by_length(range(len(inputs)), encode, self._settings, at_once)
        else:
            batches = batches_of_prompts(inputs, self._settings, at_once)

        def of_batch(numbered: tuple[list[int], Inputs]) -> list[Any]:
            numbers, batch = numbered
            with tf.device(device_of(self._settings)):
                return answer(batch, options.for_inputs(numbers), numbers)

        answers: dict[int, Any] = {}
        for (numbers, _), found in in_threads(of_batch, batches, at_once):
            answers.update(zip(numbers, found, strict=True))
        return [answers[number] for number in range(len(inputs))]

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return self.searcher.search.experiment.encoder()


def _check_counts(options: SearchOptions, inputs: int) -> None:
    for name, texts in options.for_each_input.items():
        if len(texts) != inputs:
            raise ConfigError(f"search option {name!r} has {len(texts)} texts for {inputs} inputs")
