"""The part of `Model` that takes texts and recordings, and answers with text."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.audio.blockwise import Recording
from rnnframe.datasets.audio.resampling import is_samples_with_rate
from rnnframe.deploy.recognizer import Recognizer
from rnnframe.deploy.runtime import device_of, policy_device
from rnnframe.engine.decoding.guided_search import GuidedSearch, configured_options
from rnnframe.engine.decoding.searcher import Searcher
from rnnframe.engine.decoding.target_scores import CONTEXT_OPTIONS, context_of
from rnnframe.engine.input_pipeline import Encoder, encoded
from rnnframe.engine.stage import output_layers
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.lazy import tf
from rnnframe.model.hypothesis import Hypothesis
from rnnframe.model.layer_search import LayerSearch
from rnnframe.model.long_recordings import Cutter, Piece, joined_hypotheses, joined_texts
from rnnframe.model.running import Inputs, RunnableModel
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
        search = self._layer_search(layer)
        transcriber = search.searcher.transcriber

        def best(batch: Inputs, own: SearchOptions, pieces: Sequence[Piece]) -> list[str]:
            if own.given or search.searcher.samples:
                beams = search.beams(batch, own, pieces, 1)
            else:
                beams = transcriber.beams(self.search(batch, [transcriber.layer])[transcriber.layer])
            return [transcriber.plain(beam[0].labels) for beam in beams]

        return search.in_pieces(
            best, lambda texts, *_: joined_texts(texts), list(inputs), self._search_options, options
        )

    def hypotheses(self, inputs: Any, layer: str | None = None, **options: Any) -> Any:
        """Like `decode`, but for each input a list of its hypotheses, best first."""
        if _is_one(inputs):
            return self.hypotheses([inputs], layer, **options)[0]
        search = self._layer_search(layer)
        transcriber, speech = search.searcher.transcriber, search.speech

        def lists(batch: Inputs, own: SearchOptions, pieces: Sequence[Piece]) -> list[list[Hypothesis]]:
            def hypothesis(row: int, found: Any) -> Hypothesis:
                text, piece = transcriber.plain(found.labels), pieces[row]
                find_words = functools.partial(speech.words, piece.given, batch, row, found.labels)
                values = found.labels, found.score, found.log_prob, found.finished
                return Hypothesis(text, *values, find_words, segments=speech.segments(piece, found.labels))

            beams = enumerate(search.beams(batch, own, pieces, own.n_best))
            return [[hypothesis(row, each) for each in beam if each.is_alive] for row, beam in beams]

        def join(beams: Iterable[list[Hypothesis]], cutter: Cutter, recording: Recording) -> list[Hypothesis]:
            return joined_hypotheses(beams, functools.partial(speech.words_in_pieces, cutter, recording))

        return search.in_pieces(lists, join, list(inputs), self._search_options, options)

    def align(self, inputs: Any, targets: Any, layer: str | None = None) -> Any:
        """The words of each recording's transcript, with their times in seconds and their confidences."""
        if _is_one(inputs):
            return self.align([inputs], [targets], layer)[0]
        speech = self._layer_search(layer).speech
        return [speech.align(n, *pair) for n, pair in enumerate(zip(*_paired(inputs, targets), strict=True))]

    def recognizer(self, rate: int | None = None, layer: str | None = None, **options: Any) -> Recognizer:
        """`decode` for a recording that arrives in pieces. `rate` is its sample rate, by default the model's."""
        return self._layer_search(layer).speech.recognizer(rate, self._search_options.changed(options))

    def score(self, inputs: Any, targets: Any, layer: str | None = None, **options: Any) -> Any:
        """The log-probability of each input's target, with its end label. A target is a text or a list of labels."""
        if _is_one(inputs):
            return self.score([inputs], [targets], layer, **options)[0]
        inputs, targets = _paired(inputs, targets)
        search, context = self._layer_search(layer), context_of(self._search_options.changed(options))
        for name in options.keys() - CONTEXT_OPTIONS:
            raise ConfigError(f"search option {name!r} cannot change a target's probability")
        scores, labels = search.target_scores, []
        for number, target in enumerate(targets):
            with blame(f"target {number}"):
                labels.append(scores.labels_of(target))
        return search.in_batches(
            lambda batch, own, numbers: scores(batch, [labels[n] for n in numbers], own), inputs, context
        )

    @property
    def takes_audio(self) -> bool:
        """Whether an input is a recording, and not a text."""
        return self._layer_search(None).speech.features is not None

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
    def _layer_searches(self) -> dict[str, LayerSearch]:
        return {}

    def _layer_search(self, layer: str | None) -> LayerSearch:
        layer = layer or output_layers(self._settings, Mode.SEARCH)[0]
        if layer not in self._layer_searches:
            search = GuidedSearch(self._experiment, self._stage, [layer])
            self._layer_searches[layer] = LayerSearch(Searcher(search, self._program_for, self._global_step))
        return self._layer_searches[layer]

    def _program_for(self, plan: Plan) -> Program:
        self._create_variables(plan)
        with tf.device(device_of(self._settings)):
            return Program(plan, self._parameters, self._settings, policy_device(self._settings))


def _paired(inputs: Any, targets: Any) -> tuple[list[Any], list[Any]]:
    inputs, targets = list(inputs), [targets] if isinstance(targets, str) else list(targets)
    if len(inputs) != len(targets):
        raise DataError(f"expected a target for each of the {len(inputs)} inputs, found {len(targets)}")
    return inputs, targets


def _is_one(inputs: Any) -> bool:
    are_samples = isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind in "fi"
    return are_samples or is_samples_with_rate(inputs) or isinstance(inputs, str | os.PathLike)
