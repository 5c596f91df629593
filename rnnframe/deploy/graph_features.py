"""`AudioFeatures` as operations on a batch, so that an export can start at samples.

They are computed in double precision, as in NumPy, and with few kinds of operations, which ONNX has too.
"""

from __future__ import annotations

import math

import numpy as np

from rnnframe.datasets.audio import spectra
from rnnframe.datasets.audio.features import (
    DELTA_WIDTH,
    PER_SEQUENCE,
    SMALLEST_DEVIATION,
    AudioFeatures,
    SpectrumOptions,
)
from rnnframe.deploy.flat import Tensors
from rnnframe.deploy.runtime import TracedFunction
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf

SAMPLES, SAMPLE_COUNTS = "samples", "samples:lengths"
FRAMES, FRAME_COUNTS = "data", "data:lengths"


class GraphFeatures:
    """Each recording gets the frames that `features.extract` gives it alone."""

    def __init__(self, features: object) -> None:
        if not isinstance(features, AudioFeatures):
            raise ConfigError("cannot start at samples: the model's inputs are not recordings")
        if features.pre_process:
            raise ConfigError("cannot start at samples: 'pre_process' is Python, which no export can run")
        if not features.sample_rate:
            raise ConfigError("cannot start at samples: give 'sample_rate' under 'audio'")
        self._features, self._rate = features, features.sample_rate
        self._spectrum = SpectrumOptions(features.feature_options)
        self.samples_per_frame = features.windows(self._rate)[1] * (features.join_frames or 1)

    def before(self, function: TracedFunction) -> TracedFunction:
        """The function with samples in the place of its input `data`, if it has that."""
        if FRAMES not in function.specs:
            return function

        def compute(tensors: Tensors) -> Tensors:
            frames, counts = self(tensors[SAMPLES], tensors[SAMPLE_COUNTS])
            return function.compute({**tensors, FRAMES: frames, FRAME_COUNTS: counts})

        specs = {SAMPLES: tf.TensorSpec([None, None]), SAMPLE_COUNTS: tf.TensorSpec([None], tf.int32)}
        specs |= {name: spec for name, spec in function.specs.items() if name not in (FRAMES, FRAME_COUNTS)}
        return TracedFunction(compute, specs, function.eager, function.device)

    def __call__(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From [batch, samples] to [batch, frames, size], each with its lengths."""
        features, signal = self._features, tf.cast(samples, tf.float64)[:, :, None]
        if features.preemphasis:
            signal -= _double(features.preemphasis) * tf.pad(signal, [[0, 0], [1, 0], [0, 0]])[:, :-1]
        signal = _masked(signal, lengths)
        if features.peak_normalization:
            peak = tf.reduce_max(tf.abs(signal), 1, keepdims=True)
            signal /= tf.where(peak > 0, peak, _double(1))
        if least := round((features.padded_len or 0) * self._rate):
            signal = tf.pad(signal, [[0, 0], [0, tf.maximum(least - tf.shape(signal)[1], 0)], [0, 0]])
            lengths = tf.maximum(lengths, least)
        frames, counts = (signal, lengths) if features.features == "raw" else self._spectral(signal, lengths)
        if features.with_delta:
            frames = tf.concat([frames, *_deltas(frames, counts, features.with_delta)], 2)
        frames = self._normalised(frames, counts)
        if joined := features.join_frames:
            ends, counts = counts - 1, (counts + joined - 1) // joined
            frames = _taken(frames, tf.minimum(tf.range(tf.reduce_max(counts) * joined), ends[:, None]))
        return tf.cast(tf.reshape(frames, [tf.shape(frames)[0], -1, features.size]), tf.float32), counts

    def _windows(self, signal: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, frames, window], and the numbers of frames."""
        window, step, margin = self._features.windows(self._rate)
        if is_mirrored := self._features.features == "whisper_log_mel":
            margin, counts = window // 2, tf.maximum(lengths // step, 1)
        else:
            counts = tf.maximum(lengths + 2 * margin - window, 0) // step + 1
        starts = tf.range(tf.reduce_max(counts)) * step
        size = starts[-1] + window
        if is_mirrored:
            period = tf.maximum(2 * lengths - 2, 1)[:, None]
            phase = tf.abs(tf.range(size) - margin) % period
            padded = _taken(signal, tf.minimum(phase, period - phase))
        else:
            padded = tf.pad(signal, [[0, 0], [margin, tf.maximum(size - margin - tf.shape(signal)[1], 0)], [0, 0]])
        windows = tf.gather(padded[:, :, 0], starts[:, None] + tf.range(window), axis=1)
        return tf.ensure_shape(windows, [None, None, window]), counts

    def _spectral(self, signal: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        kind, options = self._features.features, self._spectrum
        windows, counts = self._windows(signal, lengths)
        size = windows.shape[2]
        fourier = spectra.fourier_matrix(int(self._features.window_len * self._rate), size)
        power = tf.square(_times(windows, fourier.real)) + tf.square(_times(windows, fourier.imag))
        if kind == "linear_spectrogram":
            return tf.sqrt(power[:, :, 1:]), counts
        bands = options.n_mels if kind == "mfcc" else self._features.filters
        energies = _times(power, spectra.mel_matrix(self._rate, size, bands, options.fmin, options.fmax))
        if kind == "mfcc":
            cepstra = _times(_decibels(energies, counts), spectra.cepstra(np.eye(bands), self._features.filters))
            loudness = tf.sqrt(tf.reduce_mean(tf.square(windows), 2, keepdims=True))
            return tf.concat([loudness, cepstra[:, :, 1:]], 2), counts
        if kind == "whisper_log_mel":
            return _decibels(energies, counts) / 40 + 1, counts
        if kind == "db_mel_filterbank":
            return _log(energies, options.min_amp or 1e-10) * _double(20 / math.log(10)), counts
        logs = _log(energies, options.min_amp or 1e-3)
        return logs if kind == "log_mel_filterbank" else _decibels(tf.square(logs), counts), counts

    def _normalised(self, frames: Tensor, counts: Tensor) -> Tensor:
        def mean_of(values: Tensor) -> Tensor:
            total = tf.reduce_sum(_masked(values, counts), 1, keepdims=True)
            return total / tf.cast(tf.maximum(counts, 1), tf.float64)[:, None, None]

        settings, centred = self._features.saved(), frames - mean_of(frames)
        mean, deviation = settings.get("norm_mean"), settings.get("norm_std_dev")
        frames = centred if mean == PER_SEQUENCE else frames - _double(mean or 0)
        if deviation == PER_SEQUENCE:
            return frames / tf.maximum(tf.sqrt(mean_of(tf.square(centred))), _double(SMALLEST_DEVIATION))
        return frames / _double(deviation or 1)


def _deltas(frames: Tensor, counts: Tensor, orders: int) -> list[Tensor]:
    """The derivatives of polynomials fitted to the frames around each, as SciPy's `savgol_filter` gives them."""
    reach, last = DELTA_WIDTH // 2, counts[:, None] - 1
    offsets, times = np.arange(-reach, reach + 1), tf.range(tf.shape(frames)[1])[None]
    centres = tf.where(last >= 2 * reach, tf.maximum(tf.minimum(times, last - reach), reach), times)
    around = [_taken(frames, tf.maximum(tf.minimum(centres + int(offset), last), 0)) for offset in offsets]
    fits = (math.factorial(n) * np.linalg.pinv(np.vander(offsets, n + 1))[0] for n in range(1, orders + 1))
    return [sum(each * _double(weight) for each, weight in zip(around, fit, strict=True)) for fit in fits]


def _decibels(power: Tensor, counts: Tensor) -> Tensor:
    peak = tf.reduce_max(_masked(power, counts), [1, 2], keepdims=True)
    audible = tf.maximum(power, peak * _double(10 ** (-spectra.DYNAMIC_RANGE_DECIBELS / 10)))
    return _log(audible, 1e-10) * _double(10 / math.log(10))


def _log(values: Tensor, floor: float) -> Tensor:
    return tf.math.log(tf.maximum(values, _double(floor)))


def _times(values: Tensor, matrix: np.ndarray) -> Tensor:
    return tf.matmul(values, _double(matrix))


def _taken(values: Tensor, times: Tensor) -> Tensor:
    """For each sequence of [batch, time, size], the frames at its own `times`."""
    batch, length, _ = tf.unstack(tf.shape(values))
    return tf.gather(tf.reshape(values, [-1, values.shape[2]]), times + tf.range(batch)[:, None] * length)


def _masked(values: Tensor, lengths: Tensor) -> Tensor:
    return tf.where((tf.range(tf.shape(values)[1]) < lengths[:, None])[:, :, None], values, _double(0))


def _double(value: object) -> Tensor:
    return tf.constant(value, tf.float64)
