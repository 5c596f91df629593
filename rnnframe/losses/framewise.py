"""Losses that score each frame on its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from rnnframe.core.activations import SMALLEST_PROBABILITY
from rnnframe.core.call import Call
from rnnframe.errors import ConfigError
from rnnframe.kernels.softmax import entries_at, log_softmax_at
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import Loss, frames_of, register_loss_class
from rnnframe.losses.softmax import InputType, log_probs_of
from rnnframe.options import option
from rnnframe.tensor.data import Data


class Framewise(Loss):
    """Compares features with a target. Its error is the number of frames whose best class is not the target's."""

    def check(self) -> None:
        if self.input.sparse or not self.input.dtype.startswith("float"):
            raise ConfigError(f"the loss {self.loss_name!r} expected an output of real numbers, found {self.input}")
        target = self.template("target")
        if not target.sparse and (target.feature_dim is None) != (self.input.feature_dim is None):
            raise ConfigError(f"expected a target with the shape of the output {self.input}, found {target}")
        if target.sparse and self.input.feature_dim is None:
            raise ConfigError(f"expected one output for each class of the target {target}, found {self.input}")

    def scores(self, run: Call) -> Tensor:
        """The output with its features last. An output without features gets one."""
        output = run["logits"] if "logits" in self.links else run.input
        return output.with_last(output.feature_dim).placeholder if output.feature_dim else output.placeholder[..., None]

    def dense_target(self, run: Call) -> Tensor:
        """The target in the shape of `scores`."""
        target = self.target_frames(run)
        if self.template("target").sparse:
            return tf.one_hot(target, self.input.width)
        return tf.cast(target if self.input.feature_dim else target[..., None], tf.float32)

    def error(self, run: Call) -> Data:
        argmax = run.environment.policy.argmax
        wanted = self.target_frames(run) if self.template("target").sparse else argmax(self.dense_target(run))
        return frames_of(run.input, tf.not_equal(argmax(self.scores(run)), tf.cast(wanted, tf.int32)))


@register_loss_class
class CrossEntropy(Framewise):
    """Minus the log-probability of the target, which is a label or a distribution."""

    loss_name = "ce"
    ignored_options = {
        "use_fused": "the softmax and the loss are always computed together",
        "debug_dump": "use `eager=True` and a debugger",
    }
    refused_options = {
        "label_smoothing_gaussian": "give the smoothed distribution as a dense target",
        "safe_log_opts": "apply the activation 'safe_log' with its 'opts', and set 'input_type' to \"log_prob\"",
    }

    input_type: InputType = option("prob", "What the layer's output holds.")
    label_smoothing: float = option(0.0, "The share of the target spread over the other classes.", minimum=0, maximum=1)
    focal_loss_factor: float = option(0.0, "Weigh each frame by (1 - p) to this power.", minimum=0)
    fake_upper_bound: float | None = option(None, "Cap a frame's reported loss, but not its gradient.")

    @property
    def likelihood_options(self) -> Mapping[str, Any] | None:
        shaping = {"label_smoothing", "focal_loss_factor", "fake_upper_bound"}
        if not any(getattr(self, name) for name in shaping):
            return None
        return {name: getattr(self, name) for name in self.given_options & self.options().keys() - shaping}

    def link(self) -> None:
        super().link()
        self.link_logits(self.input_type)

    def check(self) -> None:
        super().check()
        if (self.label_smoothing or self.focal_loss_factor) and not self.template("target").sparse:
            raise ConfigError(
                f"'label_smoothing' and 'focal_loss_factor' need labels as the target, found {self.template('target')}"
            )

    def value(self, run: Call) -> Data:
        if self.template("target").sparse:
            loss = self._against_labels(self.scores(run), self.target_frames(run)[..., None])
        else:
            loss = -tf.reduce_sum(self.dense_target(run) * self._log_probs(self.scores(run)), -1)
        if self.fake_upper_bound is not None:
            loss = tf.grad_pass_through(lambda x: tf.minimum(x, self.fake_upper_bound))(loss)
        return frames_of(run.input, loss)

    @property
    def _has_logits(self) -> bool:
        return "logits" in self.links or self.input_type == "logits"

    def _log_probs(self, scores: Tensor) -> Tensor:
        return log_probs_of(scores, "logits" if self._has_logits else self.input_type)

    def _against_labels(self, scores: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.label_smoothing
        if self._has_logits:
            own, *total = log_softmax_at(scores, labels, with_sum=smoothing > 0)
        else:
            own = self._log_probs(entries_at(scores, labels))
            total = [tf.reduce_sum(self._log_probs(scores), -1)] if smoothing else []
        own = tf.squeeze(own, -1)
        loss = -own
        if smoothing:
            kept, spread = 1 - smoothing, smoothing / max(self.input.width - 1, 1)
            entropy = -sum(share * math.log(p) for share, p in ((kept, kept), (smoothing, spread)) if p)
            loss = (spread - kept) * own - spread * total[0] - entropy
        if self.focal_loss_factor:
            loss *= tf.maximum(1 - tf.exp(own), SMALLEST_PROBABILITY) ** self.focal_loss_factor
        return loss


class Regression(Framewise):
    """A distance between the output and the target. Labels count as one-hot vectors."""

    def difference(self, run: Call) -> Tensor:
        return self.scores(run) - self.dense_target(run)


@register_loss_class
class MeanSquaredError(Regression):
    """The mean over features of the squared difference."""

    loss_name = "mse"

    def value(self, run: Call) -> Data:
        return frames_of(run.input, tf.reduce_mean(tf.square(self.difference(run)), -1))


@register_loss_class
class L1(Regression):
    """The sum over features of the absolute difference."""

    loss_name = "l1"

    def value(self, run: Call) -> Data:
        return frames_of(run.input, tf.reduce_sum(tf.abs(self.difference(run)), -1))


@register_loss_class
class MeanL1(Regression):
    """The mean over features of the absolute difference."""

    loss_name = "mean_l1"

    def value(self, run: Call) -> Data:
        return frames_of(run.input, tf.reduce_mean(tf.abs(self.difference(run)), -1))


@register_loss_class
class BinaryCrossEntropy(Framewise):
    """The mean over features of the cross entropy of yes-or-no decisions. The output holds their logits."""

    loss_name = "bin_ce"

    pos_weight: float | None = option(None, "The weight of the targets that say yes.", minimum=0)

    def value(self, run: Call) -> Data:
        logits, target = self.scores(run), self.dense_target(run)
        weight = 1.0 if self.pos_weight is None else self.pos_weight
        losses = weight * target * tf.nn.softplus(-logits) + (1 - target) * tf.nn.softplus(logits)
        return frames_of(run.input, tf.reduce_mean(losses, -1))

    def error(self, run: Call) -> Data:
        wrong = tf.not_equal(self.scores(run) > 0, self.dense_target(run) > 0.5)
        return frames_of(run.input, tf.reduce_mean(tf.cast(wrong, tf.float32), -1))


@register_loss_class
class AsIs(Loss):
    """The layer's output, summed over its features, is the loss."""

    loss_name = "as_is"
    needs_target = False

    as_error: bool = option(False, "Only report it, as an error.")

    @property
    def has_value(self) -> bool:
        return not self.as_error

    @property
    def has_error(self) -> bool:
        return self.as_error

    def error(self, run: Call) -> Data:
        return self.value(run)

    def value(self, run: Call) -> Data:
        output = run.input
        axes = [output.axis(output.feature_dim)] if output.feature_dim else []
        return frames_of(output, tf.reduce_sum(output.placeholder, axes))
