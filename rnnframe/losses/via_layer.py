"""Training towards what another layer says."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.losses.base import frames_of, register_loss_class
from rnnframe.losses.framewise import Framewise
from rnnframe.options import option
from rnnframe.tensor.data import Data


@register_loss_class
class ViaLayer(Framewise):
    """Sets the gradient of the output: to another layer's value, or to the output minus a soft alignment.

    It reports half the gradient's square or, before a softmax, the cross entropy against the alignment.
    """

    loss_name = "via_layer"
    has_error = False

    align_layer: str | None = option(None, "The layer with a distribution for each frame.")
    error_signal_layer: str | None = option(None, "The layer with the gradient itself.")
    loss_wrt_to_act_in: bool | str = option(False, 'True or "softmax": it is the gradient before the softmax.')

    def link(self) -> None:
        if (self.align_layer is None) == (self.error_signal_layer is None):
            raise ConfigError("the loss 'via_layer' expected either 'align_layer' or 'error_signal_layer'")
        self.target_key = f"layer:{self.align_layer or self.error_signal_layer}"
        super().link()
        if self.loss_wrt_to_act_in:
            self.link_logits()
            if "logits" not in self.links:
                raise ConfigError("'loss_wrt_to_act_in' expected a layer that ends with a softmax")

    def value(self, run: Call) -> Data:
        scores, given = self.scores(run), self.dense_target(run)
        output = tf.nn.softmax(scores) if "logits" in self.links else scores
        gradient = tf.stop_gradient(output - given if self.align_layer else given)
        if self.align_layer and "logits" in self.links:
            reported = -given * tf.nn.log_softmax(scores)
        else:
            reported = tf.square(gradient) / 2
        terms = tf.stop_gradient(reported) + gradient * (scores - tf.stop_gradient(scores))
        return frames_of(run.input, tf.reduce_sum(terms, -1))
