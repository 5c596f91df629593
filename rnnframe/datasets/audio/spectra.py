"""Spectral features, with the conventions of librosa, on which published models were trained.

They are computed here because librosa spends some twenty seconds compiling before its first spectrogram.
They avoid matrix products, after which NumPy's threads spin and take the cores from training.
"""

from __future__ import annotations

import functools

import numpy as np

_LINEAR_UP_TO_HERTZ, _HERTZ_PER_MEL, _LOG_STEP = 1000.0, 200 / 3, np.log(6.4) / 27
MFCC_MEL_BANDS = 128
DYNAMIC_RANGE_DECIBELS = 80


def count_frames(samples: np.ndarray, window: int, step: int, center: bool) -> np.ndarray:
    return np.maximum(samples + center * (window // 2 * 2) - window, 0) // step + 1


def frames_of(signal: np.ndarray, window: int, step: int, center: bool) -> np.ndarray:
    """Cut the signal into windows.

    With `center`, half a window of zeros is added at each end. A short signal is padded to one whole window.
    """
    margin = center * (window // 2)
    padded = np.pad(signal, (margin, max(margin, window - margin - len(signal))))
    return np.lib.stride_tricks.sliding_window_view(padded, window)[::step]


def mirrored_frames_of(signal: np.ndarray, window: int, step: int) -> np.ndarray:
    """Whisper's windows: one for each whole step, centred on its first sample. The signal is mirrored at its ends."""
    padded = np.pad(signal, window // 2, "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, window)[::step][: max(len(signal) // step, 1)]


def magnitudes(frames: np.ndarray, window: int | None = None) -> np.ndarray:
    """The spectrum of each frame under a Hann window, which may be narrower than the frame."""
    size = frames.shape[1]
    return np.abs(np.fft.rfft(frames * _hann(window or size, size)))


def mel_energies(frames: np.ndarray, rate: int, bands: int, lowest: float, highest: float | None) -> np.ndarray:
    bins, weights, starts = _mel_filters(rate, frames.shape[1], bands, lowest, highest or rate / 2)
    return np.add.reduceat((magnitudes(frames) ** 2)[:, bins] * weights, starts, axis=1)


def decibels(power: np.ndarray) -> np.ndarray:
    level = np.maximum(power, 1e-10)
    np.log10(level, out=level)  # Working in place spares two copies of a long recording's spectra.
    level *= 10
    return np.maximum(level, level.max() - DYNAMIC_RANGE_DECIBELS, out=level)


def cepstra(levels: np.ndarray, count: int) -> np.ndarray:
    return np.einsum("tb,bc->tc", levels, _cosines(levels.shape[1], count))


@functools.cache
def _hann(window: int, size: int) -> np.ndarray:
    before = (size - window) // 2
    return np.pad(np.hanning(window + 1)[:-1], (before, size - window - before))


@functools.cache
def _cosines(size: int, count: int) -> np.ndarray:
    """The orthonormal cosine transform of type II."""
    basis = np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(count))) * np.sqrt(2 / size)
    basis[:, 0] /= np.sqrt(2)
    return basis


@functools.cache
def _mel_filters(rate: int, size: int, bands: int, lowest: float, highest: float) -> tuple[np.ndarray, ...]:
    """Triangular mel filters of equal area on Slaney's scale, in sparse form.

    Returns the FFT bins of all bands, their weights, and the position at which each band starts in those two.
    """
    knee = _LINEAR_UP_TO_HERTZ / _HERTZ_PER_MEL
    ends = [
        min(hertz / _HERTZ_PER_MEL, knee) + np.log(max(hertz / _LINEAR_UP_TO_HERTZ, 1)) / _LOG_STEP
        for hertz in (lowest, highest)
    ]
    mels = np.linspace(ends[0], ends[1], bands + 2)
    edges = np.minimum(mels, knee) * _HERTZ_PER_MEL * np.exp(_LOG_STEP * np.maximum(mels - knee, 0))
    left, middle, right = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(size, 1 / rate)[:, None]
    slopes = np.minimum((hertz - left) / (middle - left), (right - hertz) / (right - middle))
    weights = (np.maximum(slopes, 0) * 2 / (right - left)).T
    used = weights > 0
    used[:, 0] = True  # A band that is narrower than one FFT bin still needs an entry.
    band, bins = np.nonzero(used)
    return bins, weights[used], np.searchsorted(band, np.arange(bands))


def fourier_matrix(window: int, size: int) -> np.ndarray:
    """What `magnitudes` does before it takes absolute values, as a complex matrix [size, bins]."""
    return np.fft.rfft(np.diag(_hann(window, size)))


def mel_matrix(rate: int, size: int, bands: int, lowest: float, highest: float | None) -> np.ndarray:
    """The filters of `mel_energies`, as [bins, bands]."""
    bins, weights, starts = _mel_filters(rate, size, bands, lowest, highest or rate / 2)
    matrix = np.zeros((size // 2 + 1, bands))
    matrix[bins, np.repeat(np.arange(bands), np.diff(starts, append=len(bins)))] = weights
    return matrix
