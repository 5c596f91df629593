"""Losses that score each frame on its own."""

from __future__ import annotations

from rnnframe.layers.call import Call
from rnnframe.lazy import tf
from rnnframe.losses.base import Loss, frames_of, register_loss_class
from rnnframe.tensor.data import Data


@register_loss_class
class CrossEntropy(Loss):
    """Minus the log-probability of the target."""

    loss_name = "ce"

    def link(self) -> None:
        super().link()
        self.link_logits()

    def value(self, run: Call) -> Data:
        logits = self.logits(run).placeholder
        return frames_of(run.input, tf.nn.sparse_softmax_cross_entropy_with_logits(self.target_frames(run), logits))

    def error(self, run: Call) -> Data:
        best = tf.argmax(self.logits(run).placeholder, -1, tf.int32)
        return frames_of(run.input, best != self.target_frames(run))


@register_loss_class
class AsIs(Loss):
    """The layer's output is the loss."""

    loss_name = "as_is"
    needs_target = False

    def value(self, run: Call) -> Data:
        output = run.input
        axes = [output.axis(output.feature_dim)] if output.feature_dim else []
        return frames_of(output, tf.reduce_sum(output.placeholder, axes))
