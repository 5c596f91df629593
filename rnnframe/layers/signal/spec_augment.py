"""SpecAugment (Park et al., 2019), without time warping."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import where_else


@register_layer_class
class SpecAugment(Layer):
    """In training, blanks random spans of frames and bands of features. Each sequence gets its own, within its length.

    Output: like the input.
    """

    layer_class = "spec_augment"

    time_masks: int = option(2, "The number of spans.", minimum=0)
    max_frames: int = option(40, "The longest span.", minimum=0)
    max_time_share: float = option(0.1, "The longest span, as a share of the sequence.", minimum=0, maximum=1)
    feature_masks: int = option(2, "The number of bands.", minimum=0)
    max_feature_share: float = option(0.2, "The widest band, as a share of the features.", minimum=0, maximum=1)
    start_step: int = option(0, "Before this training step nothing is blanked.", minimum=0)
    fill: float = option(0.0, "What a blanked value becomes. Zero is the mean of normalised features.")

    def plan(self) -> Data:
        source = self.input
        self.time, self.bands = source.time, source.features
        if source.batch_dim is None:
            raise ConfigError(f"expected a batch of sequences, found {source}")
        return source

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES if self.scope.training else FrameWise()

    def call(self, run: Call) -> Data:
        source = run.input
        if not run.training:
            return source
        lengths = source.lengths_of(self.time)
        longest = tf.minimum(_share(lengths, self.max_time_share), self.max_frames)
        widths = tf.fill(tf.shape(lengths), source.width)
        blanked = tf.constant(False)
        for dim, count, extents, most in (
            (self.time, self.time_masks, lengths, longest),
            (self.bands, self.feature_masks, widths, _share(widths, self.max_feature_share)),
        ):
            spans = _spans(run, count, extents, most, source.size(dim))
            blanked |= aligned(Data.of([source.dims[0], dim], "bool", placeholder=spans), source.dims)
        blanked &= tf.cast(run.environment.global_step, tf.int64) >= self.start_step
        return source.with_placeholder(where_else(~blanked, source.placeholder, self.fill))


def _share(extents: Tensor, share: float) -> Tensor:
    return tf.cast(tf.cast(extents, tf.float32) * share + 1e-4, tf.int32)


def _spans(run: Call, count: int, extents: Tensor, most: Tensor, size: Tensor) -> Tensor:
    """A mask [B, size] of `count` random spans, each at most `most` long and within the first `extents` positions."""

    def up_to(limits: Tensor) -> Tensor:
        drawn = run.uniform([tf.shape(extents)[0], count, 1]) * tf.cast(limits + 1, tf.float32)
        return tf.minimum(tf.cast(drawn, tf.int32), limits)

    widths = up_to(most[:, None, None])
    offsets = tf.range(size) - up_to(extents[:, None, None] - widths)
    return tf.reduce_any((offsets >= 0) & (offsets < widths), 1)
