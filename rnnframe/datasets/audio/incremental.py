"""Features of a recording that arrives in pieces."""

from __future__ import annotations

from typing import Any

import numpy as np

from rnnframe.datasets.audio.features import DELTA_WIDTH, PER_SEQUENCE, AudioFeatures
from rnnframe.datasets.audio.framing import Framing
from rnnframe.datasets.audio.resampling import mixed, resampled_length
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import ConfigError, DataError

MOST_CHANNELS = 8


def check_incremental(features: AudioFeatures) -> None:
    """Refuse features that need the whole recording."""
    reasons = {
        "'peak_normalization', which is on by default,": features.peak_normalization,
        f"normalising {PER_SEQUENCE!r}": PER_SEQUENCE in (features.norm_mean, features.norm_std_dev),
        "'pre_process'": features.pre_process,
        f"{features.features!r}, whose floor follows the peak,": features.features
        in ("mfcc", "log_log_mel_filterbank", "whisper_log_mel"),
        "'padded_len'": features.padded_len,
    }
    for name in (name for name, applies in reasons.items() if applies):
        raise ConfigError(f"cannot compute the features in pieces: {name} needs the whole recording")


def mono_piece(given: Any) -> np.ndarray:
    """The signal of `[samples]` or `[samples, channels]`. Unlike a whole recording, it may be empty or very short."""
    try:
        samples = np.asarray(given)
    except ValueError:
        raise DataError("expected samples, found parts of different lengths") from None
    if samples.dtype.kind not in "fiu":
        raise DataError(f"expected samples, not {type(given).__name__}")
    if samples.ndim != 1 and not (samples.ndim == 2 and 1 <= samples.shape[1] <= MOST_CHANNELS):
        raise DataError(f"expected [samples], or [samples, up to {MOST_CHANNELS} channels], not {list(samples.shape)}")
    if not len(samples):
        return np.zeros(0)
    return mixed(samples.reshape(len(samples), -1))


class IncrementalFeatures:
    """Gives each frame as soon as later samples cannot change it. Joined, they are the whole recording's frames.

    It keeps only the latest samples. They are extracted like a recording, and the frames near its edges are dropped.
    """

    def __init__(self, features: AudioFeatures, rate: int) -> None:
        check_incremental(features)
        self._features, self._framing = features, Framing.of(features, rate)
        # Preemphasis reads one sample before the window.
        margin = -(-(self._framing.before + 1) // self._framing.step) + DELTA_WIDTH * bool(features.with_delta)
        self._margin = -(-margin // self._framing.joined)
        self._samples = np.zeros(0)
        self._first = 0
        """The frame at which `_samples` begin."""
        self._given = 0

    def push(self, samples: np.ndarray, is_last: bool = False) -> np.ndarray:
        self._samples = np.concatenate([self._samples, samples])
        if not len(self._samples) or not (is_last or self._ready() > self._given):
            return np.zeros((0, self._features.size), np.float32)
        frames = self._features.extract(self._samples, self._framing.rate)
        frames = frames[self._given - self._first : None if is_last else self._ready() - self._first]
        self._given += len(frames)
        first = max(self._given - self._margin, 0)
        self._samples, self._first = self._samples[(first - self._first) * self._framing.hop :].copy(), first
        return frames

    def _ready(self) -> int:
        _, window, step, before, joined = self._framing
        complete = (self._first * self._framing.hop + len(self._samples) + before - window) // step + 1
        if self._features.with_delta:
            complete = complete - DELTA_WIDTH // 2 if complete >= DELTA_WIDTH else 0
        return complete // joined


class IncrementalResampler:
    """`resampled`, for a signal that arrives in pieces."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._rates, self._taken, self._given = (rate, new_rate), 0, 0
        self._stream = (
            None if rate == new_rate else needed("soxr", "audio").ResampleStream(rate, new_rate, 1, "float64")
        )

    def push(self, samples: np.ndarray, is_last: bool = False) -> np.ndarray:
        if self._stream is None:
            return samples
        self._taken += len(samples)
        missing = resampled_length(self._taken, *self._rates) - self._given
        result = self._stream.resample_chunk(samples, is_last)[:missing]
        self._given += len(result)
        return np.pad(result, (0, missing - len(result))) if is_last else result
