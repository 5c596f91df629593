"""From a waveform to its spectra and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    FrameWise,
    Streaming,
    looks_ahead,
    over_windows,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.matrix import Matrix
from rnnframe.layers.nn.normalization import expect_real
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.windows import Slide, framed

WindowName: TypeAlias = Literal["hanning", "hamming", "blackman", "ones", "None"] | None
_SHAPES = {"hanning": np.hanning, "hamming": np.hamming, "blackman": np.blackman}


def taper(name: str | None, size: int) -> np.ndarray:
    """As in TensorFlow, a Hann or Hamming window is periodic if its size is even."""
    is_periodic = size % 2 == 0 and name != "blackman"
    return _SHAPES.get(name or "", np.ones)(size + is_periodic)[:size].astype(np.float32)


def _transform_size(frame_size: int, fft_size: int | None) -> int:
    if fft_size is not None and fft_size < frame_size:
        raise ConfigError(f"expected an FFT size of at least the frame size {frame_size}, found {fft_size}")
    return fft_size or frame_size


class AlongTime(Layer):
    """A layer that turns samples into frames, or frames into samples."""

    in_spatial_dims: Axes = option("T", "The axis of time.")
    out_spatial_dims: Dim | tuple[Dim, ...] | None = option(None, "The `Dim` that it becomes.")

    def plan_time(self, length: Callable[[Any], Any]) -> Dim:
        """Find the axis, as `self.time`, and give the one whose lengths are `length` of its lengths."""
        self.time = self.dim(self.in_spatial_dims)
        return self.out_axes({self.time: self.derive(self.time, length)}, self.out_spatial_dims)[self.time]


class Spectra(AlongTime):
    """The spectra of each channel at each resolution, side by side. The first resolution decides the frames."""

    frame_shift: int = option(help="The samples from one frame to the next.", minimum=1)
    window: WindowName = option("hanning", "The weights of a frame's samples.")
    use_rfft: bool = option(True, "Keep only the fft_size / 2 + 1 bins that are not mirror images.")
    nr_of_channels: int = option(1, "The number of channels, which are the input's features.", minimum=1)
    pad_last_frame: bool = option(False, "Fill the last frame up with zeros, and do not drop its samples.")

    def resolutions(self) -> Sequence[tuple[int, int | None]]:
        """The frame size and the FFT size of each resolution."""
        raise NotImplementedError

    def plan(self) -> Data:
        source = self.input
        expect_real(source)
        if (source.dim or 1) != self.nr_of_channels:
            raise ConfigError(f"expected a waveform with {self.nr_of_channels} channel(s) as features, found {source}")
        self.sizes = [(size, _transform_size(size, fft_size)) for size, fft_size in self.resolutions()]
        self.slide = Slide(
            self.sizes[0][0], self.frame_shift, padding=(0, (self.frame_shift - 1) * self.pad_last_frame)
        )
        self.counted = self.plan_time(self.slide.count)
        bins = sum(fft_size // 2 + 1 if self.use_rfft else fft_size for _, fft_size in self.sizes)
        frames = source.with_first().with_replaced({self.time: self.counted})
        return frames.with_features(self.new_dim(bins * self.nr_of_channels), "complex64")

    def streaming(self, time: Dim) -> Streaming:
        if time != self.time:
            return FrameWise()
        has_longer_frames = any(size > self.slide.size for size, _ in self.sizes)
        return looks_ahead() if has_longer_frames else over_windows(self.slide)

    def call(self, run: Call) -> Tensor:
        value, count = run.input, tf.maximum(self.slide.count(run.input.size(self.time)), 0)
        channels = [value.feature_dim] if value.feature_dim else []
        parts = []
        for size, fft_size in self.sizes:
            samples = self.new_dim(size, "samples")
            frames = framed(value, self.time, Slide(size, self.frame_shift), (self.counted, samples), count)
            tensor = tf.cast(frames.with_last(*channels, samples).placeholder, tf.float32) * taper(self.window, size)
            # The frames are padded here, because `rfft` leaves an empty tensor unpadded.
            bins = tf.signal.rfft(fit(tensor, len(tensor.shape) - 1, fft_size))
            if not self.use_rfft:
                bins = tf.concat([bins, tf.math.conj(tf.reverse(bins[..., 1 : (fft_size + 1) // 2], [-1]))], -1)
            parts.append(tf.reshape(bins, [*sizes(bins)[: -1 - len(channels)], self.nr_of_channels * bins.shape[-1]]))
        return tf.concat(parts, -1)


@register_layer_class
class MultichannelStft(Spectra):
    """The short-time Fourier transform of each channel.

    Output: complex; a frame for each whole window, with the channels' bins side by side.
    """

    layer_class = "multichannel_stft_layer"

    frame_size: int = option(help="The samples in a frame.", minimum=1)
    fft_size: int | None = option(None, "Frames are filled up to this size with zeros.", minimum=1)

    def resolutions(self) -> Sequence[tuple[int, int | None]]:
        return [(self.frame_size, self.fft_size)]


@register_layer_class
class Stft(MultichannelStft):
    """The short-time Fourier transform of a waveform.

    Output: complex; a frame of fft_size / 2 + 1 bins for each whole window.
    """

    layer_class = "stft"
    ignored_options = {"use_time_mask": "padding never enters a result"}
    nr_of_channels = 1


@register_layer_class
class MultiresolutionStft(Spectra):
    """Short-time Fourier transforms of each channel with several frame sizes, whose frames start together.

    Output: complex; a frame for each window of the first size, with all bins side by side, by size and then channel.
    """

    layer_class = "multichannel_multiresolution_stft_layer"

    frame_sizes: tuple[int, ...] = option(help="The samples in a frame, for each resolution.", minimum=1)
    fft_sizes: tuple[int, ...] = option(help="Frames are filled up to these sizes with zeros.", minimum=1)

    def resolutions(self) -> Sequence[tuple[int, int | None]]:
        if not self.frame_sizes or len(self.frame_sizes) != len(self.fft_sizes):
            raise ConfigError(f"expected one of 'fft_sizes' for each of {self.frame_sizes}, found {self.fft_sizes}")
        return list(zip(self.frame_sizes, self.fft_sizes, strict=True))


@register_layer_class
class Istft(AlongTime):
    """The inverse of `stft`. It restores the samples that all overlapping frames cover.

    Output: (n - 1) * frame_shift + frame_size samples, with one feature.
    """

    layer_class = "istft"
    ignored_options = {"use_time_mask": "padding never enters a result"}

    frame_shift: int = option(help="The samples from one frame to the next.", minimum=1)
    frame_size: int = option(help="The samples in a frame.", minimum=1)
    fft_size: int | None = option(None, "The size that `stft` filled frames up to.", minimum=1)

    def plan(self) -> Data:
        source, self.transform_size = self.input, _transform_size(self.frame_size, self.fft_size)
        if source.dtype != "complex64" or source.dim != self.transform_size // 2 + 1:
            raise ConfigError(f"expected {self.transform_size // 2 + 1} complex features, found {source}")
        samples = self.plan_time(lambda count: (count - 1) * self.frame_shift + self.frame_size)
        frames = source.with_first().with_last(self.time, source.features)
        return frames.with_replaced({self.time: samples}).with_features(self.new_dim(1))

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Tensor:
        value = masked(run.input.with_last(self.time, run.input.features))
        window, phase = taper("hanning", self.frame_size), np.arange(self.frame_size) % self.frame_shift
        weights = window / np.maximum(np.bincount(phase, window**2)[phase], 1e-20).astype(np.float32)
        frames = tf.signal.irfft(value.placeholder, [self.transform_size])[..., : self.frame_size] * weights
        return tf.signal.overlap_and_add(frames, self.frame_shift)[..., None]


@register_layer_class
class MelFilterbank(Layer):
    """Sums a spectrum's bins under triangles that are evenly spaced on the mel scale.

    Output: like the input, with `nr_of_filters` features.
    """

    layer_class = "mel_filterbank"

    sampling_rate: float = option(16000, "In Hertz.", minimum=1)
    fft_size: int = option(1024, "The size of the transform that made the input.", minimum=1)
    nr_of_filters: int = option(80, "The number of triangles.", minimum=1)
    f_min: float | None = option(None, "Where the first triangle begins, in Hertz. Default: 0.", minimum=0)
    f_max: float | None = option(None, "Where the last triangle ends. Default: half the sampling rate.", minimum=0)

    def plan(self) -> Data:
        expect_real(self.input)
        if self.input.width != self.fft_size // 2 + 1:
            raise ConfigError(f"expected {self.fft_size // 2 + 1} bins for that 'fft_size', found {self.input}")
        self.band = (self.f_min or 0, self.f_max or self.sampling_rate / 2)
        if self.band[0] >= self.band[1]:
            raise ConfigError(f"expected 'f_min' below 'f_max', found {self.band[0]:g} and {self.band[1]:g}")
        return self.input.with_features(self.new_dim(self.nr_of_filters))

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        return math.prod((size(dim) for dim in self.output.dims), start=self.input.width)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        low, high = np.log1p(np.divide(self.band, 700))
        hertz = 700 * np.expm1(np.linspace(low, high, self.nr_of_filters + 2))
        corners, bins = hertz * self.fft_size / self.sampling_rate, np.arange(self.input.width)
        triangles = [np.interp(bins, corners[index : index + 3], [0, 1, 0]) for index in range(self.nr_of_filters)]
        return Matrix(tf.constant(np.transpose(triangles), tf.float32)).apply(run.input)
