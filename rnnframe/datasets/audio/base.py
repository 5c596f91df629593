"""What the datasets of speech share: recordings become `data`, and their transcripts `classes`."""

from __future__ import annotations

import array
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.segment_list import SegmentList, Utterance
from rnnframe.datasets.dataset import Dataset, InputEncoder
from rnnframe.datasets.io.columns import Strings
from rnnframe.datasets.io.ragged import Padded, pad
from rnnframe.datasets.model_files import Texts
from rnnframe.datasets.templates import feature_template, label_template
from rnnframe.datasets.text.base import TextColumn
from rnnframe.datasets.vocabularies.building import VocabularySpec, vocabulary_for
from rnnframe.errors import ConfigError, DataError, UserError, blame
from rnnframe.options import option

FEATURE_BYTES_REMEMBERED = 1 << 25
UTTERANCES_AT_ONCE = 256
MOST_DEFAULT_WORKERS = 4
RATE_FILE = "sample_rate"


class AudioDataset(Dataset):
    """A subclass lists its `utterances`. They are decoded as batches ask for them."""

    audio: Mapping[str, Any] | None = option({}, "How features are computed. With None there is no key `data`.")
    targets: VocabularySpec | None = option(
        None, "The vocabulary, or how to build it. With None there is no key `classes`.", aliases=("bpe",)
    )
    targets_post_process: Callable[[str], str] | None = option(
        None, "Changes each transcript before it is encoded.", aliases=("orth_post_process",)
    )
    num_workers: int | None = option(
        None, "The threads that compute features. By default one a core, at most 4, or 1 with `pre_process`.", minimum=1
    )

    def utterances(self) -> Iterator[Utterance]:
        raise NotImplementedError

    def transcripts_alone(self) -> Iterator[str]:
        """The texts of `utterances`, to build a vocabulary from."""
        return (utterance.text for utterance in self.utterances())

    def vocabulary_texts(self) -> Mapping[str, Texts]:
        return {} if self.targets is None else {self.model_files.full_key("classes"): self._texts}

    def describe(self) -> None:
        if self.audio is not None:
            with blame(f"{self}, audio"):
                self.features = self._features(self.audio)
            self.templates["data"] = feature_template("data", self.features.size)
            self._rate = self.features.sample_rate or self._model_rate()
            if self.features.sample_rate:
                self.model_files.offer(RATE_FILE, b"%d\n" % self.features.sample_rate)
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
        self._text_lengths = array.array("i")
        self._transcripts = TextColumn(self.vocabularies["classes"]) if self.targets is not None else None
        utterances = iter(self.utterances())
        while some := list(itertools.islice(utterances, UTTERANCES_AT_ONCE)):
            _, tags, written, listed_in, lines, *_ = zip(*some, strict=True)
            texts = list(map(self._processed, written)) if self.targets_post_process else written
            self._segments.extend(some)
            self._tags.extend(tags)
            self._text_lengths.extend(map(len, texts))
            if self._transcripts:
                self._transcripts.extend(texts, listed_in, lines)
        self._segments.finish()
        self._tags.finish()
        if self._transcripts:
            self._transcripts.finish()
        self._remembered: dict[int, np.ndarray] = {}
        if self.audio is not None and self._segments:
            self._segments.check()
            self._rate = self._rate or self._segments.header(0).rate

    def __len__(self) -> int:
        return len(self._segments)

    def sequence(self, index: int) -> dict[str, np.ndarray]:
        return self._read_one(index)

    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]:
        return {
            key: self._sampled(key, indices, self._transcripts.labels.read(indices))
            if key == "classes" and self._transcripts
            else pad(self._all_frames(indices.tolist()))
            for key in keys
        }

    def lengths(self, key: str) -> np.ndarray:
        return self._transcripts.labels.lengths if key == "classes" and self._transcripts else self._frame_counts

    def tag(self, index: int) -> str:
        return self._tags[index]

    def text(self, index: int, key: str) -> str | None:
        return self._transcripts.text(index) if key == "classes" and self._transcripts else None

    @property
    def _is_random(self) -> bool:
        return (self.audio is not None and self.features.is_random) or super()._is_random

    def input_encoder(self) -> InputEncoder:
        return super().input_encoder() if self.audio is None else self.features.at_rate(self._rate)

    def _all_frames(self, indices: list[int]) -> list[np.ndarray]:
        default = 1 if self.features.pre_process else min(os.cpu_count() or 1, MOST_DEFAULT_WORKERS)
        workers = min(self.num_workers or default, sum(index not in self._remembered for index in indices))
        frames_of = functools.partial(self._frames, remember=self._is_small)
        if workers <= 1:
            return list(map(frames_of, indices))
        with ThreadPoolExecutor(workers, "rnnframe-features") as pool:
            return list(pool.map(frames_of, indices))

    def _frames(self, index: int, remember: bool) -> np.ndarray:
        assert self._rate
        is_perturbed = self._training_seed is not None and self.features.is_random
        if not is_perturbed and index in self._remembered:
            return self._remembered[index]
        random = np.random.RandomState([self._training_seed or 0, index]) if is_perturbed else None
        frames = self.features.extract(self._segments.signal(index, self._rate), self._rate, random)
        if remember and not is_perturbed:
            self._remembered[index] = frames
        return frames

    @functools.cached_property
    def _frame_counts(self) -> np.ndarray:
        assert self._rate
        return self.features.count_frames(self._segments.sample_counts(self._rate), self._rate).astype(np.int32)

    @functools.cached_property
    def _is_small(self) -> bool:
        """Whether the corpus is small enough to cache all its features in memory."""
        frames = FEATURE_BYTES_REMEMBERED // (4 * self.features.size)
        return len(self) <= frames and self._frame_counts.sum() <= frames

    def _model_rate(self) -> int | None:
        """The sample rate of the training set, if that is known. The parts of a mix always share one."""
        return None if self.model_files.pooled_texts is None else self._stored_rate()

    def _stored_rate(self) -> int | None:
        def first_rate() -> bytes:
            first = next(iter(self.utterances()))
            segments = SegmentList()
            segments.extend([first])
            segments.finish()
            return b"%d\n" % segments.header(0).rate

        try:
            stored = self.model_files.get(RATE_FILE, first_rate)
        except UserError:
            # A trained model works without its corpus. Training reports the error when it opens the corpus.
            return None
        if stored is not None and not stored.strip().isdigit():
            raise DataError(f"{self.model_files.place(RATE_FILE)} must hold a number")
        return None if stored is None else int(stored)

    def _texts(self) -> Iterator[str]:
        texts = self.transcripts_alone()
        return map(self._processed, texts) if self.targets_post_process else texts

    def _processed(self, text: str) -> str:
        return self.targets_post_process(text) if self.targets_post_process and text else text


class OwnSpeechDataset(AudioDataset):
    """A corpus in a form that RETURNN does not read. Transcripts may be missing, and the model stores its rate."""

    targets: VocabularySpec | None = option("characters", "The vocabulary, or how to build it.")

    def unusable(self) -> Mapping[str, np.ndarray]:
        return {"without a transcript": np.asarray(self._text_lengths) == 0} if self.targets is not None else {}

    def _model_rate(self) -> int | None:
        return self._stored_rate()


def one_line(text: str) -> str:
    """A transcript with single spaces between its words."""
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())
