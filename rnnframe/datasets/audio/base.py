"""What the datasets of speech share: recordings become `data`, and their transcripts `classes`."""

from __future__ import annotations

import array
import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.recordings import Segment
from rnnframe.datasets.dataset import Dataset, InputEncoder
from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.ragged import Padded, Strings, pad
from rnnframe.datasets.templates import feature_template, label_template
from rnnframe.datasets.text.base import TextColumn
from rnnframe.datasets.vocabularies.building import VocabularySpec, vocabulary_for
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.options import option

FEATURE_BYTES_REMEMBERED = 1 << 25
HEADERS_REMEMBERED = 1 << 16


class Utterance(NamedTuple):
    segment: Segment
    tag: str
    text: str
    listed_in: str
    """The file that names the utterance, and the `line` that does."""
    line: int
    seconds: float | None = None
    """The duration of a whole recording, if the corpus states it. That spares reading the recording's header."""


class SegmentList:
    """Many segments in little memory: append them, `finish`, then read."""

    def __init__(self) -> None:
        self._archives: list[Archive] = []
        self._files = Strings()
        self._starts, self._ends, self._channels = array.array("d"), array.array("d"), array.array("i")

    def append(self, segment: Segment) -> None:
        self._archives.append(segment.archive)
        self._files.append(segment.file)
        self._starts.append(segment.start)
        self._ends.append(math.inf if segment.end is None else segment.end)
        self._channels.append(-1 if segment.channel is None else segment.channel)

    def finish(self) -> None:
        self._files.finish()

    def __len__(self) -> int:
        return len(self._archives)

    def __getitem__(self, index: int) -> Segment:
        end = None if self._ends[index] == math.inf else self._ends[index]
        channel = None if self._channels[index] < 0 else self._channels[index]
        return Segment(self._archives[index], self._files[index], self._starts[index], end, channel)


class AudioDataset(Dataset):
    """A subclass lists its `utterances`. They are decoded as batches ask for them."""

    audio: Mapping[str, Any] | None = option({}, "How features are computed. With None there is no key `data`.")
    targets: VocabularySpec | None = option(
        None, "The vocabulary, or how to build it. With None there is no key `classes`.", aliases=("bpe",)
    )
    targets_post_process: Callable[[str], str] | None = option(
        None, "Changes each transcript before it is encoded.", aliases=("orth_post_process",)
    )

    def utterances(self) -> Iterator[Utterance]:
        raise NotImplementedError

    def describe(self) -> None:
        if self.audio is not None:
            with blame(f"{self}, audio"):
                self.features = self._features(self.audio)
            self.templates["data"] = feature_template("data", self.features.size)
            self._rate = self.features.sample_rate or self._model_rate()
        if self.targets is not None:
            vocabulary = vocabulary_for("classes", self.targets, self.model_files, self._texts)
            self.vocabularies["classes"] = vocabulary
            self.templates["classes"] = label_template("classes", len(vocabulary))
        if not self.templates:
            raise ConfigError(f"{self} needs 'audio' or 'targets'")

    def _features(self, options: Mapping[str, Any]) -> AudioFeatures:
        """A model that has features already keeps them, in the options that the dataset does not give."""
        known = self.model_files.known_encoder
        return AudioFeatures({**known.saved(), **options} if isinstance(known, AudioFeatures) else options)

    def open(self) -> None:
        self._segments, self._tags = SegmentList(), Strings()
        self._seconds, self._text_lengths = array.array("d"), array.array("i")
        self._transcripts = TextColumn(self.vocabularies["classes"]) if self.targets is not None else None
        header_of = functools.lru_cache(HEADERS_REMEMBERED)(Segment.header)
        for utterance in self.utterances():
            segment, seconds = utterance.segment, utterance.seconds
            if self.audio is not None and not segment.is_whole:
                try:
                    header = header_of(Segment(segment.archive, segment.file))
                    self._rate = self._rate or header.rate
                    self._check_rate(segment, header.rate)
                    seconds = len(segment.span(header)) / header.rate
                except DataError as error:
                    raise DataError(f"{utterance.listed_in}, line {utterance.line}: {error.message}") from None
            self._segments.append(segment)
            self._tags.append(utterance.tag)
            self._seconds.append(np.nan if seconds is None else seconds)
            text = self._processed(utterance.text)
            self._text_lengths.append(len(text))
            if self._transcripts:
                self._transcripts.append(text, utterance.listed_in, utterance.line)
        self._segments.finish()
        self._tags.finish()
        if self._transcripts:
            self._transcripts.finish()
        self._epoch_seed: int | None = None
        self._remembered: dict[int, np.ndarray] = {}
        if self.audio is not None and self._segments and not self._rate:
            self._rate = self._segments[0].header().rate

    def __len__(self) -> int:
        return len(self._segments)

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        return {key: values[0] for key, (values, _) in self.read(np.array([index]), list(self.templates)).items()}

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        return {
            key: self._transcripts.labels.read(indices)
            if key == "classes" and self._transcripts
            else pad([self._frames(index) for index in indices.tolist()])
            for key in keys
        }

    def lengths(self, key: str) -> np.ndarray:
        return self._transcripts.labels.lengths if key == "classes" and self._transcripts else self._frame_counts

    def tag(self, index: int) -> str:
        return self._tags[index]

    def text(self, index: int, key: str) -> str | None:
        return self._transcripts.text(index) if key == "classes" and self._transcripts else None

    def at_epoch(self, epoch: int, seed: int = 0, training: bool = False) -> Dataset:
        if self.audio is None or not self.features.is_random or not training:
            return self
        self.lengths("data")  # The lengths are cached before copying, so that all epochs share them.
        perturbed = copy.copy(self)
        perturbed._epoch_seed = self.seed_at(epoch, seed)
        return perturbed

    def input_encoder(self) -> InputEncoder:
        return super().input_encoder() if self.audio is None else self.features.at_rate(self._rate)

    def _frames(self, index: int) -> np.ndarray:
        if self._epoch_seed is not None:
            random = np.random.RandomState([self._epoch_seed, index])
            return self._extract(self._segments[index], random)
        if index in self._remembered:
            return self._remembered[index]
        frames = self._extract(self._segments[index])
        if self._is_small:
            self._remembered[index] = frames
        return frames

    def _extract(self, segment: Segment, random: np.random.RandomState | None = None) -> np.ndarray:
        signal, rate = segment.samples()
        self._check_rate(segment, rate)
        return self.features.extract(signal, rate, random)

    def _check_rate(self, segment: Segment, rate: int) -> None:
        if self._rate not in (None, rate):
            raise DataError(
                f"{segment.place} has a sample rate of {rate} Hz, but the features are for {self._rate} Hz; resample it"
            )

    @functools.cached_property
    def _frame_counts(self) -> np.ndarray:
        """The number of frames of each recording, from the durations in the corpus or else from each file's header."""
        assert self._rate
        samples = np.round(np.asarray(self._seconds) * self._rate)
        for index in np.flatnonzero(np.isnan(samples)).tolist():
            segment = self._segments[index]
            header = segment.header()  # Only whole recordings are left: `open` has measured the segments.
            self._check_rate(segment, header.rate)
            samples[index] = header.samples
        return self.features.count_frames(samples.astype(np.int64), self._rate).astype(np.int32)

    @functools.cached_property
    def _is_small(self) -> bool:
        """Whether the corpus is small enough to cache all its features in memory."""
        frames = FEATURE_BYTES_REMEMBERED // (4 * self.features.size)
        return len(self) <= frames and self._frame_counts.sum() <= frames

    def _model_rate(self) -> int | None:
        """The sample rate of the training set, if that is known."""
        return None

    def _texts(self) -> Iterator[str]:
        return (self._processed(utterance.text) for utterance in self.utterances())

    def _processed(self, text: str) -> str:
        return self.targets_post_process(text) if self.targets_post_process and text else text
