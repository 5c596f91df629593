"""From a recording's samples to a network's input."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from rnnframe.datasets.audio import spectra
from rnnframe.datasets.audio.resampling import signal_of
from rnnframe.datasets.io.files import FileName, path_of, read_lines
from rnnframe.datasets.io.optional_packages import needed
from rnnframe.datasets.savable import Savable
from rnnframe.errors import ConfigError, DataError, blame, warn_of_no_effect
from rnnframe.options import Configurable, option

PER_SEQUENCE = "per_seq"
SMALLEST_DEVIATION = 0.01
DELTA_WIDTH = 9
SAMPLES_AT_ONCE = 1 << 17

Statistic = FileName | float | list[float] | None
Kind = Literal[
    "mfcc",
    "log_mel_filterbank",
    "db_mel_filterbank",
    "log_log_mel_filterbank",
    "whisper_log_mel",
    "linear_spectrogram",
    "raw",
]

_NOT_READ_BY = {
    "raw": {"window_len", "step_len", "feature_options"},
    "linear_spectrogram": {"fmin", "fmax", "min_amp", "n_mels"},
    "mfcc": {"min_amp"},
    "whisper_log_mel": {"min_amp", "n_mels", "center"},
}


class SpectrumOptions(Configurable):
    """The keys of `feature_options`."""

    fmin: float = option(0.0, "The lowest frequency of the mel filters, in hertz.", minimum=0)
    fmax: float | None = option(None, "The highest. By default half the sample rate.", minimum=1)
    min_amp: float | None = option(None, "The floor under a filter's energy: 1e-10 in decibels, else 1e-3.", minimum=0)
    n_mels: int = option(spectra.MFCC_MEL_BANDS, "The mel filters behind `mfcc`.", minimum=1)
    center: bool = option(True, "Centre the first window on the first sample.")


class Perturbation(Configurable):
    """The keys of `random_permute`. A `switch` is the chance that a change is made."""

    rnd_scale_lower: float = option(0.8, "The least factor on the amplitude.")
    rnd_scale_upper: float = option(1.0, "The greatest.")
    rnd_zoom_switch: float = option(0.2, "Resample, which changes both length and pitch.", minimum=0, maximum=1)
    rnd_zoom_lower: float = option(0.9, "The least factor on the length.", minimum=0.1)
    rnd_zoom_upper: float = option(1.1, "The greatest.", maximum=10)
    rnd_stretch_switch: float = option(0.2, "Change the tempo alone.", minimum=0, maximum=1)
    rnd_stretch_lower: float = option(0.9, "The least factor on the tempo.", minimum=0.1)
    rnd_stretch_upper: float = option(1.2, "The greatest.", maximum=10)
    rnd_pitch_switch: float = option(0.2, "Change the pitch alone.", minimum=0, maximum=1)
    rnd_pitch_lower: float = option(-1.0, "The least shift, in semitones.")
    rnd_pitch_upper: float = option(1.0, "The greatest.")

    def apply(self, signal: np.ndarray, rate: int, random: np.random.RandomState) -> np.ndarray:
        signal = signal * random.uniform(self.rnd_scale_lower, self.rnd_scale_upper)
        if random.uniform() < self.rnd_zoom_switch:
            length = max(round(len(signal) * random.uniform(self.rnd_zoom_lower, self.rnd_zoom_upper)), 1)
            signal = np.interp(np.linspace(0, len(signal) - 1, length), np.arange(len(signal)), signal)
        if random.uniform() < self.rnd_stretch_switch:
            tempo = random.uniform(self.rnd_stretch_lower, self.rnd_stretch_upper)
            signal = needed("librosa", "audio").effects.time_stretch(signal, rate=tempo)
        if random.uniform() < self.rnd_pitch_switch:
            semitones = random.uniform(self.rnd_pitch_lower, self.rnd_pitch_upper)
            signal = needed("librosa", "audio").effects.pitch_shift(signal, sr=rate, n_steps=semitones)
        return signal


class AudioFeatures(Savable):
    """The keys of a dataset's option `audio`, in the order in which they act."""

    sample_rate: int | None = option(None, "Recordings are resampled to this. By default the first's.", minimum=1)
    preemphasis: float | None = option(None, "Subtract this share of the previous sample.")
    peak_normalization: bool = option(True, "Scale each recording to a peak of 1.")
    random_permute: bool | Mapping[str, Any] | None = option(None, "Perturb the recordings anew in each epoch.")
    pre_process: Callable[..., Any] | None = option(None, "`f(audio, sample_rate, random_state)` gives new samples.")
    padded_len: float | None = option(
        None, "Pad with silence to so many seconds. `Model.decode` cuts a longer recording.", minimum=0, maximum=3600
    )
    features: Kind = option("mfcc", "The kind. The first coefficient of `mfcc` is the frame's root mean square.")
    window_len: float = option(0.025, "The length of a frame, in seconds.", minimum=0, maximum=10)
    step_len: float = option(0.010, "The seconds from one frame to the next.", minimum=0, maximum=10)
    num_feature_filters: int | None = option(None, "The features of a frame: by default 40.", minimum=1, maximum=65536)
    feature_options: Mapping[str, Any] | None = option(None, "`fmin`, `fmax`, `min_amp`, `n_mels` and `center`.")
    with_delta: bool | int = option(False, "Append this many orders of derivatives.", minimum=0, maximum=4)
    norm_mean: Statistic = option(None, 'Subtracted: a number, a list, a file of numbers, or `"per_seq"`.')
    norm_std_dev: Statistic = option(None, "What the result is divided by, likewise.")
    join_frames: int | None = option(None, "Stack this many frames into one.", minimum=1)

    keywords = (PER_SEQUENCE,)

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        with blame("feature_options"):
            self._spectrum = SpectrumOptions(self.feature_options)
        with blame("random_permute"):
            changes = self.random_permute if isinstance(self.random_permute, Mapping) else {}
            self._perturbation = Perturbation(changes) if self.random_permute else None
        given_names = self.given_options | self._spectrum.given_options
        warn_of_no_effect(given_names & _NOT_READ_BY.get(self.features, {"n_mels"}), f"on {self.features!r} features")
        if self.features == "raw" and (self.num_feature_filters or 1) != 1:
            warn_of_no_effect(["num_feature_filters"], "on 'raw' features")
        self.filters = 1 if self.features == "raw" else self.num_feature_filters or 40
        if self.features == "mfcc" and self.filters > self._spectrum.n_mels:
            raise ConfigError(f"{self._spectrum.n_mels} mel filters cannot give {self.filters} coefficients")
        self._mean, self._deviation = self._statistic("norm_mean"), self._statistic("norm_std_dev")
        self.size = self.filters * (1 + self.with_delta) * (self.join_frames or 1)
        self.longest_input = self.padded_len or None
        """The seconds that a model of padded recordings takes at once. `Model.decode` cuts a longer one."""
        self.is_random = bool(self._perturbation or self.pre_process)

    def saved(self) -> dict[str, Any]:
        options = super().saved()
        for name, values in (("norm_mean", self._mean), ("norm_std_dev", self._deviation)):
            if name in options and values is not None:
                options[name] = values.tolist()
        return options

    def at_rate(self, rate: int | None) -> AudioFeatures:
        return self if rate == self.sample_rate else type(self)(self.saved() | {"sample_rate": rate})

    def encode_input(self, given: Any) -> np.ndarray:
        """The features of an audio file, of samples or of `(samples, rate)`, resampled to `sample_rate`."""
        return self.extract(*signal_of(given, self.sample_rate))

    def count_frames(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """The number of feature frames for recordings with these numbers of samples, without perturbation."""
        samples = np.maximum(samples, self._least_samples(rate))
        if self.features == "whisper_log_mel":
            samples = np.maximum(samples // self._framing(rate)[1], 1)
        elif self.features != "raw":
            samples = spectra.count_frames(samples, *self._framing(rate), self._spectrum.center)
        return -(-samples // (self.join_frames or 1))

    def windows(self, rate: int) -> tuple[int, int, int]:
        """In samples: a window's size, its step, and how far the first reaches before the recording."""
        window, step = (1, 1) if self.features == "raw" else self._framing(rate)
        return window, step, self._spectrum.center * (window // 2)

    def extract(self, signal: np.ndarray, rate: int, random: np.random.RandomState | None = None) -> np.ndarray:
        """Frames as `[time, size]`. Without `random`, the recording is not perturbed."""
        if self.preemphasis:
            signal = signal - self.preemphasis * np.concatenate([[0], signal[:-1]])
        if self.peak_normalization:
            signal = signal / (max(float(signal.max()), -float(signal.min())) or 1)
        if self._perturbation and random:
            signal = self._perturbation.apply(signal, rate, random)
        if self.pre_process:
            state = random or np.random.RandomState(0)
            signal = np.asarray(self.pre_process(audio=signal, sample_rate=rate, random_state=state))
        if self.padded_len:
            signal = np.pad(signal, (0, max(self._least_samples(rate) - len(signal), 0)))
        frames = signal[:, None] if self.features == "raw" else self._spectral(signal, rate)
        del signal  # A long recording's samples take more memory than all that follows.
        if self.with_delta:
            frames = np.hstack([frames, *(_delta(frames, order + 1) for order in range(self.with_delta))])
        frames = frames - (frames.mean(0) if self._mean is None else self._mean)
        frames = frames / (
            np.maximum(frames.std(0), SMALLEST_DEVIATION) if self._deviation is None else self._deviation
        )
        if self.join_frames:
            frames = np.pad(frames, ((0, -len(frames) % self.join_frames), (0, 0)), mode="edge")
        return frames.reshape(-1, self.size).astype(np.float32)

    def _least_samples(self, rate: int) -> int:
        return round((self.padded_len or 0) * rate)

    def _framing(self, rate: int) -> tuple[int, int]:
        window, step = int(self.window_len * rate), int(self.step_len * rate)
        if min(window, step) < 1:
            raise ConfigError(f"window_len and step_len are in seconds, and at {rate} Hz must each span a sample")
        if self.features != "linear_spectrogram":
            return window, step
        if window > 2 * self.filters:
            raise ConfigError(f"a window of {window} samples needs num_feature_filters of at least {-(-window // 2)}")
        return 2 * self.filters, step

    def _spectral(self, signal: np.ndarray, rate: int) -> np.ndarray:
        options = self._spectrum
        if self.features == "whisper_log_mel":
            frames = spectra.mirrored_frames_of(signal, *self._framing(rate))
        else:
            frames = spectra.frames_of(signal, *self._framing(rate), options.center)
        if self.features == "linear_spectrogram":
            return _in_blocks(lambda x: spectra.magnitudes(x, int(self.window_len * rate))[:, 1:], frames)
        if options.fmin >= (options.fmax or rate / 2):
            raise ConfigError(f"fmin is {options.fmin} Hz, but must lie below {options.fmax or rate / 2} Hz")
        bands = options.n_mels if self.features == "mfcc" else self.filters
        energies = _in_blocks(lambda x: spectra.mel_energies(x, rate, bands, options.fmin, options.fmax), frames)
        if self.features == "mfcc":
            loudness = _in_blocks(lambda x: np.sqrt(np.mean(x**2, axis=1)), frames)
            del frames
            coefficients = spectra.cepstra(spectra.decibels(energies), self.filters)
            coefficients[:, 0] = loudness
            return coefficients
        if self.features == "whisper_log_mel":
            return spectra.decibels(energies) / 40 + 1
        if self.features == "db_mel_filterbank":
            return 20 * np.log10(np.maximum(energies, options.min_amp or 1e-10))
        logs = np.log(np.maximum(energies, options.min_amp or 1e-3))
        return logs if self.features == "log_mel_filterbank" else spectra.decibels(logs**2)

    def _statistic(self, name: str) -> np.ndarray | None:
        """The mean or deviation that the option `name` gives, or None if each sequence is normalised by its own."""
        given = source = getattr(self, name)
        if given == PER_SEQUENCE:
            return None
        if given is None:
            return np.array(float(name == "norm_std_dev"))
        if not isinstance(given, float | list):
            source = path_of(given)
            given = _read_numbers(source)
        values, size = np.array(given, float), self.filters * (1 + self.with_delta)
        if values.ndim and len(values) != size:
            raise DataError(f"{name} ({source}) has {len(values)} numbers, but a frame has {size} features")
        if not np.isfinite(values).all() or (name == "norm_std_dev" and values.min() <= 0):
            raise DataError(f"{name} ({source}) must hold finite numbers, and deviations above 0")
        return values


def _in_blocks(of_frames: Callable[[np.ndarray], np.ndarray], frames: np.ndarray) -> np.ndarray:
    """Apply a function that treats each frame alone to a few at a time, since their spectra take much memory."""
    size = max(SAMPLES_AT_ONCE // frames.shape[1], 1)
    first = of_frames(frames[:size])
    result = np.empty((len(frames), *first.shape[1:]), first.dtype)
    result[:size] = first
    for start in range(size, len(frames), size):
        result[start : start + size] = of_frames(frames[start : start + size])
    return result


def _delta(frames: np.ndarray, order: int) -> np.ndarray:
    mode = "interp" if len(frames) >= DELTA_WIDTH else "nearest"
    return needed("scipy.signal", "audio").savgol_filter(frames, DELTA_WIDTH, order, deriv=order, axis=0, mode=mode)


def _read_numbers(path: FileName) -> list[float]:
    numbers = []
    for number, line in enumerate(read_lines(path), 1):
        for word in re.findall(r"[^\s;]+", line.partition("#")[0]):
            try:
                numbers.append(float(word.rstrip(",")))
            except ValueError:
                raise DataError(f"{path}, line {number}: expected a number such as 1.5, found {word!r}") from None
    return numbers
