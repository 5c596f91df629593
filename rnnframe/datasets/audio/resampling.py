"""Brings a recording of any rate, channel count and sample format to the form that features are computed from."""

from __future__ import annotations

import numbers
import os
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.audio.recordings import Segment
from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.errors import ConfigError, DataError
from rnnframe.limits import MAX_SEQUENCE_LENGTH


def resampled(signal: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """A mono signal at `new_rate`, with exactly `resampled_length` samples."""
    if rate == new_rate:
        return signal
    length = resampled_length(len(signal), rate, new_rate)
    if length > MAX_SEQUENCE_LENGTH:
        raise DataError(f"at {new_rate} Hz the recording would have over {MAX_SEQUENCE_LENGTH:,} samples")
    result = needed("soxr", "audio").resample(signal, rate, new_rate)[:length]
    return np.pad(result, (0, length - len(result)))


def resampled_length(samples: int, rate: int, new_rate: int) -> int:
    return -(-samples * new_rate // rate)


def is_samples_with_rate(given: object) -> bool:
    """Whether `given` is one recording as `(samples, rate)`, and not a tuple of two inputs."""
    return (
        isinstance(given, tuple)
        and len(given) == 2
        and isinstance(given[1], numbers.Real)
        and not isinstance(given[0], str | os.PathLike | numbers.Real)
    )


def signal_of(given: Any, rate: int | None) -> tuple[np.ndarray, int]:
    """The mono signal of an audio file's name, of samples or of `(samples, rate)`, with its rate.

    It is resampled to `rate`, if that is given. Bare samples are taken to have that rate already.
    """
    if isinstance(given, str | os.PathLike):
        signal, own_rate = segment_of(given).samples()
    else:
        channels, own_rate = channels_of(given, rate)
        signal = mixed(channels)
    return resampled(signal, own_rate, rate or own_rate), rate or own_rate


def segment_of(name: str | os.PathLike[str]) -> Segment:
    path = Path(os.fspath(name).strip()).expanduser()
    return Segment(Archive(path.parent), path.name)


def channels_of(given: Any, rate: int | None) -> tuple[np.ndarray, int]:
    """Samples or `(samples, rate)` as `[time, channels]`, with their rate. An array is not copied."""
    if is_samples_with_rate(given):
        if not (given[1] >= 1 and given[1] % 1 == 0):
            raise DataError(f"a sample rate must be a whole number of hertz, not {given[1]!r}")
        given, rate = given[0], int(given[1])
    if not rate:
        raise ConfigError("to encode bare samples, give 'sample_rate' under 'audio', or pass (samples, rate)")
    expected = "expected an audio file, samples or (samples, rate)"
    try:
        samples = np.asarray(given)
    except ValueError:
        raise DataError(f"{expected}, found parts of different lengths") from None
    if samples.dtype.kind not in "fiu":
        raise DataError(f"{expected}, not {type(given).__name__}")
    if samples.ndim not in (1, 2) or not samples.size:
        raise DataError(f"{expected}, not the shape {samples.shape}")
    samples = samples.reshape(len(samples), -1)
    # Libraries differ in whether channels come first or last. They are the shorter axis.
    return samples if samples.shape[1] <= samples.shape[0] else samples.T, rate


def mixed(channels: np.ndarray) -> np.ndarray:
    """Samples as an audio file would give them: floats with a full scale of 1, and the channels mixed into one."""
    signal = channels.astype(float)
    if channels.dtype.kind != "f" and channels.dtype.itemsize <= 4:  # Python's integers have no full scale.
        full_scale = 2.0 ** (8 * channels.dtype.itemsize - 1)
        signal = signal / full_scale - (channels.dtype.kind == "u")
    if not np.isfinite(signal).all():
        raise DataError("some samples are not finite")
    return signal.mean(axis=1)
