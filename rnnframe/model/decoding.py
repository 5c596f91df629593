"""The part of `Model` that takes texts and recordings, and answers with text."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.audio.blockwise import Recording
from rnnframe.datasets.audio.resampling import is_samples_with_rate
from rnnframe.datasets.vocabularies.whisper_tokenizer import WhisperTokenizer
from rnnframe.deploy.recognizer import Recognizer
from rnnframe.deploy.runtime import device_of, policy_device
from rnnframe.engine.decoding.guided_search import GuidedSearch, configured_options
from rnnframe.engine.decoding.hypotheses import Beam
from rnnframe.engine.decoding.searcher import Searcher
from rnnframe.engine.decoding.target_scores import CONTEXT_OPTIONS, TargetScores
from rnnframe.engine.devices.strategy import batches_at_once
from rnnframe.engine.devices.tracing import in_threads
from rnnframe.engine.input_pipeline import Encoder, encoded
from rnnframe.engine.stage import output_layers
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.lazy import tf
from rnnframe.model.batching import batches_by_length, batches_of_prompts
from rnnframe.model.early_stops import completed
from rnnframe.model.hypothesis import Hypothesis
from rnnframe.model.long_recordings import Cutter, CuttingOptions, Piece, joined_hypotheses, joined_texts
from rnnframe.model.running import Inputs, RunnableModel
from rnnframe.model.speech import SpeechTools
from rnnframe.network import Mode, Plan, Program
from rnnframe.search.options import SearchOptions


class DecodingModel(RunnableModel):
    """Encodes plain inputs with the vocabularies and features of the model."""

    def decode(self, inputs: Any, layer: str | None = None, **options: Any) -> Any:
        """The best hypothesis, as plain text, for a string, an audio file or samples. A list of them gives a list.

        Vocabularies and features are the config's. `layer` defaults to `search_output_layer`. docs/search.md lists
        the options. A long recording is cut at its pauses.
        """
        if _is_one(inputs):
            return self.decode([inputs], layer, **options)[0]
        searcher = self._searcher(layer)
        transcriber = searcher.transcriber

        def best(batch: Inputs, own: SearchOptions, pieces: Sequence[Piece]) -> list[str]:
            if own.given or searcher.samples:
                beams = self._beams(searcher, batch, own, pieces, 1)
            else:
                beams = transcriber.beams(self.search(batch, [transcriber.layer])[transcriber.layer])
            return [transcriber.plain(beam[0].labels) for beam in beams]

        return self._in_pieces(best, lambda texts, *_: joined_texts(texts), layer, list(inputs), options)

    def hypotheses(self, inputs: Any, layer: str | None = None, **options: Any) -> Any:
        """Like `decode`, but for each input a list of its hypotheses, best first."""
        if _is_one(inputs):
            return self.hypotheses([inputs], layer, **options)[0]
        searcher, speech = self._searcher(layer), self._speech_tools(layer)

        def lists(batch: Inputs, own: SearchOptions, pieces: Sequence[Piece]) -> list[list[Hypothesis]]:
            def hypothesis(row: int, found: Any) -> Hypothesis:
                text, piece = searcher.transcriber.plain(found.labels), pieces[row]
                find_words = functools.partial(speech.words, piece.given, batch, row, found.labels)
                values = found.labels, found.score, found.log_prob, found.finished
                return Hypothesis(text, *values, find_words, segments=speech.segments(piece, found.labels))

            beams = enumerate(self._beams(searcher, batch, own, pieces, own.n_best))
            return [[hypothesis(row, each) for each in beam if each.is_alive] for row, beam in beams]

        def join(beams: Iterable[list[Hypothesis]], cutter: Cutter, recording: Recording) -> list[Hypothesis]:
            return joined_hypotheses(beams, functools.partial(speech.words_in_pieces, cutter, recording))

        return self._in_pieces(lists, join, layer, list(inputs), options)

    def align(self, inputs: Any, targets: Any, layer: str | None = None) -> Any:
        """The words of each recording's transcript, with their times in seconds and their confidences."""
        if _is_one(inputs):
            return self.align([inputs], [targets], layer)[0]
        speech = self._speech_tools(layer)
        return [speech.align(n, *pair) for n, pair in enumerate(zip(*_paired(inputs, targets), strict=True))]

    def recognizer(self, rate: int | None = None, layer: str | None = None, **options: Any) -> Recognizer:
        """`decode` for a recording that arrives in pieces. `rate` is its sample rate, by default the model's."""
        return self._speech_tools(layer).recognizer(rate, self._search_options.changed(options))

    def score(self, inputs: Any, targets: Any, layer: str | None = None, **options: Any) -> Any:
        """The log-probability of each input's target, with its end label. A target is a text or a list of labels."""
        if _is_one(inputs):
            return self.score([inputs], [targets], layer, **options)[0]
        inputs, targets = _paired(inputs, targets)
        searcher, chosen = self._searcher(layer), self._search_options.changed(options)
        for name in options.keys() - CONTEXT_OPTIONS:
            raise ConfigError(f"search option {name!r} cannot change a target's probability")
        if searcher not in self._target_scores:
            self._target_scores[searcher] = TargetScores(searcher)
        scores, labels = self._target_scores[searcher], []
        for number, target in enumerate(targets):
            with blame(f"target {number}"):
                labels.append(scores.labels_of(target))
        chosen = SearchOptions({name: value for name, value in chosen.given.items() if name in CONTEXT_OPTIONS})
        return self._in_batches(
            lambda batch, own, numbers: scores(batch, [labels[n] for n in numbers], own), searcher, inputs, chosen
        )

    @property
    def takes_audio(self) -> bool:
        """Whether an input is a recording, and not a text."""
        return self._speech_tools(None).features is not None

    def batch_of(self, inputs: Sequence[Any]) -> Inputs:
        """The batch that `decode` makes of a list of strings, audio files or arrays of samples."""
        if isinstance(inputs, str | os.PathLike) or not len(inputs):
            raise DataError(f"expected a list of one or more inputs, found {inputs!r}")
        return encoded(self._encoder, {f"input {n}": given for n, given in enumerate(inputs)}).inputs

    def vocabulary(self, key: str = "classes") -> Vocabulary:
        """What turns the labels of a data key into text, and back."""
        if (found := self._experiment.vocabulary(key)) is None:
            raise ConfigError(f"neither 'extern_data' nor a dataset that can be opened has a vocabulary for {key!r}")
        return found

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return self._experiment.encoder()

    @functools.cached_property
    def _search_options(self) -> SearchOptions:
        """The defaults."""
        return configured_options(self._experiment, self._settings)

    @functools.cached_property
    def _searchers(self) -> dict[str, Searcher]:
        return {}

    @functools.cached_property
    def _target_scores(self) -> dict[Searcher, TargetScores]:
        return {}

    @functools.cached_property
    def _speech(self) -> dict[Searcher, SpeechTools]:
        return {}

    def _speech_tools(self, layer: str | None) -> SpeechTools:
        searcher = self._searcher(layer)
        return self._speech.setdefault(searcher, SpeechTools(searcher))

    def _searcher(self, layer: str | None) -> Searcher:
        layer = layer or output_layers(self._settings, Mode.SEARCH)[0]
        if layer not in self._searchers:
            search = GuidedSearch(self._experiment, self._stage, [layer])
            self._searchers[layer] = Searcher(search, self._program_for, self._global_step)
        return self._searchers[layer]

    def _program_for(self, plan: Plan) -> Program:
        self._create_variables(plan)
        with tf.device(device_of(self._settings)):
            return Program(plan, self._parameters, self._settings, policy_device(self._settings))

    def _beams(
        self, searcher: Searcher, batch: Inputs, options: SearchOptions, pieces: Sequence[Piece], most: int | None
    ) -> list[Beam]:
        """The best `most` hypotheses for each piece, decoded to its end."""
        beams = [beam[:most] for beam in searcher.beams(batch, options)]
        vocabulary, features = searcher.transcriber.vocabulary, self._speech[searcher].features
        if not (options.timestamps and features and isinstance(vocabulary, WhisperTokenizer)):
            return beams

        def search(rows: list[int], rests: list[object]) -> list[Beam]:
            own = options.for_inputs(rows).changed({"prefix": None, "min_length": None})
            return self._in_batches(lambda batch, own, _: searcher.beams(batch, own), searcher, rests, own)

        return completed(beams, pieces, vocabulary, features.sample_rate, search)

    def _in_pieces(
        self,
        answer: Callable[[Inputs, SearchOptions, Sequence[Piece]], list[Any]],
        join: Callable[[Iterable[Any], Cutter, Recording], Any],
        layer: str | None,
        inputs: list[Any],
        given_options: dict[str, Any],
    ) -> list[Any]:
        """Each input's answer. For a long recording, `join` makes it from those of the pieces."""
        searcher, speech = self._searcher(layer), self._speech_tools(layer)
        cutting, given_options = CuttingOptions.split(given_options)
        options = self._search_options.changed(given_options)
        cutter = Cutter(cutting, speech.longest_input, self._settings.pause_margin_seconds)
        _check_counts(options, len(inputs))
        if options.given and not inputs:
            with tf.device(device_of(self._settings)):
                searcher.prepare(options)

        def of_pieces(numbers: list[int], pieces: list[Piece], own: SearchOptions) -> list[Any]:
            def of_batch(batch: Inputs, chosen: SearchOptions, rows: Sequence[int]) -> list[Any]:
                return answer(batch, chosen, [pieces[row] for row in rows])

            return self._in_batches(of_batch, searcher, [piece.given for piece in pieces], own, numbers)

        def of_part(number: int, pieces: list[Piece], own: SearchOptions) -> list[Any]:
            return of_pieces([number] * len(pieces), pieces, own.for_inputs([number] * len(pieces)))

        if speech.features is None:
            for name in cutting.given_options:
                raise ConfigError(f"option {name!r} does not fit this model: its inputs are not recordings")
            return of_pieces(list(range(len(inputs))), [Piece(given) for given in inputs], options)
        recordings = []
        for number, given in enumerate(inputs):
            with blame(f"input {number}"):
                is_open = isinstance(given, Recording)
                recordings.append(given if is_open else Recording(given, speech.features.sample_rate))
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

    def _in_batches(
        self,
        answer: Callable[[Inputs, SearchOptions, Sequence[int]], list[Any]],
        searcher: Searcher,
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
        reads_data = bool(searcher.search.plain.inputs)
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


def _check_counts(options: SearchOptions, inputs: int) -> None:
    for name, texts in options.for_each_input.items():
        if len(texts) != inputs:
            raise ConfigError(f"search option {name!r} has {len(texts)} texts for {inputs} inputs")


def _paired(inputs: Any, targets: Any) -> tuple[list[Any], list[Any]]:
    inputs, targets = list(inputs), [targets] if isinstance(targets, str) else list(targets)
    if len(inputs) != len(targets):
        raise DataError(f"expected a target for each of the {len(inputs)} inputs, found {len(targets)}")
    return inputs, targets


def _is_one(inputs: Any) -> bool:
    are_samples = isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind in "fi"
    return are_samples or is_samples_with_rate(inputs) or isinstance(inputs, str | os.PathLike)
