"""The part of `Model` that takes texts and recordings, and answers with text."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnframe.datasets import Vocabulary
from rnnframe.engine.experiment import output_layers
from rnnframe.engine.input_pipeline import MOST_INPUTS_AT_ONCE, Encoder, encoded
from rnnframe.engine.tasks.hypotheses import Transcriber
from rnnframe.errors import ConfigError, DataError
from rnnframe.model.running import Inputs, RunnableModel
from rnnframe.network import Mode


class DecodingModel(RunnableModel):
    """Encodes plain inputs with the vocabularies and features of the model."""

    def decode(self, inputs: Any, layer: str | None = None) -> Any:
        """The best hypothesis, as plain text, for a string, an audio file or samples. A list of them gives a list.

        Vocabularies and features are the config's. `layer` defaults to `search_output_layer`.
        """
        are_samples = isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind in "fi"
        if are_samples or isinstance(inputs, str | os.PathLike):
            return self.decode([inputs], layer)[0]
        layer = layer or output_layers(self._settings, Mode.SEARCH)[0]
        if layer not in self._transcribers:
            plan = self._network.plan(Mode.SEARCH, (layer,))
            self._transcribers[layer] = Transcriber(self._experiment, self._stage, plan, layer, None)
        transcriber, numbered, texts = self._transcribers[layer], enumerate(inputs), []
        while group := {f"input {n}": given for n, given in itertools.islice(numbered, MOST_INPUTS_AT_ONCE)}:
            result = self.search(encoded(self._encoder, group).inputs, (layer,))[layer]
            texts += [transcriber.plain(beam[0].labels) for beam in transcriber.beams(result)]
        return texts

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
    def _transcribers(self) -> dict[str, Transcriber]:
        return {}
