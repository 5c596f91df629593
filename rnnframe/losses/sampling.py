"""Training a very large softmax on a sample of its classes."""

from __future__ import annotations

import math
from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import IMPOSSIBLE
from rnnframe.kernels.matrix import Matrix
from rnnframe.layers.nn.linear import Linear
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import frames_of, register_loss_class
from rnnframe.losses.framewise import CrossEntropy
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import take


@register_loss_class
class SamplingLoss(CrossEntropy):
    """On a `softmax` layer: in training the target competes only with classes drawn for the batch.

    Training then never computes the whole layer, and so counts no errors. Outside training this is `ce`.
    """

    loss_name = "sampling_loss"
    input_type = "logits"
    label_smoothing = focal_loss_factor = 0.0
    fake_upper_bound = None

    num_sampled: int = option(128, "The classes drawn, with replacement.", minimum=1)
    sampler: Literal["log_uniform", "uniform"] = option("log_uniform", '"log_uniform" expects frequent classes first.')
    nce_loss: bool = option(False, "Noise-contrastive estimation, in place of a softmax over the sample.")
    nce_log_norm_term: float = option(0.0, "The log of the normaliser that it assumes.")
    remove_accidental_hits: bool | None = option(None, "Skip a drawn class that is the target. Default: unless NCE.")
    use_full_softmax: bool = option(False, "Draw nothing, even in training.")

    @property
    def samples(self) -> bool:
        return self.scope.training and not self.use_full_softmax

    @property
    def has_error(self) -> bool:
        return not self.samples

    @property
    def scored(self) -> Data:
        return self.owner.output

    @property
    def param_lenders(self) -> list[Layer]:
        return [self.owner] if self.samples else []

    def link(self) -> None:
        if not isinstance(self.owner, Linear):
            raise ConfigError(f"expected 'sampling_loss' on a 'softmax' or 'linear' layer, found {self.owner}")
        super().link()
        if self.samples:
            self.source_layers: list[Layer] = list(self.owner.source_layers)
            self.template_links["owner"] = self.owner

    def link_logits(self, input_type: str = "prob") -> None:
        if not self.samples:
            super().link_logits()

    def check(self) -> None:
        super().check()
        if not self.template("target").sparse:
            raise ConfigError(f"expected labels as the target of 'sampling_loss', found {self.template('target')}")

    def value(self, run: Call) -> Data:
        if not self.samples:
            return super().value(run)
        layer = Call(self.owner, run.environment, run.rows, run.raw_sources, {})
        matrix, hidden = layer.matrices["W"], layer.input.with_last(layer.input.features).placeholder
        table = matrix.weights if matrix.transposed else tf.transpose(matrix.weights)
        target, drawn = tf.cast(self.target_frames(run), tf.int32), self._drawn(run)

        def offset(classes: Tensor) -> Tensor:
            bias = 0.0 if matrix.bias is None else take(matrix.bias, classes)
            return bias - tf.math.log(self.num_sampled * self._chance(classes))

        own = tf.reduce_sum(hidden * take(table, target), -1) + offset(target)
        others = Matrix(take(table, drawn), offset(drawn), transposed=True).with_policy(matrix.policy)(hidden)
        if not self.nce_loss if self.remove_accidental_hits is None else self.remove_accidental_hits:
            others = tf.where(tf.equal(target[..., None], drawn), IMPOSSIBLE, others)
        if self.nce_loss:
            shift = self.nce_log_norm_term
            return frames_of(run.input, tf.nn.softplus(shift - own) + tf.reduce_sum(tf.nn.softplus(others - shift), -1))
        return frames_of(run.input, -tf.nn.log_softmax(tf.concat([own[..., None], others], -1))[..., 0])

    def _drawn(self, run: Call) -> Tensor:
        classes, noise = self.scored.width, run.uniform([self.num_sampled])
        drawn = noise * classes if self.sampler == "uniform" else tf.math.expm1(noise * math.log1p(classes))
        return tf.minimum(tf.cast(drawn, tf.int32), classes - 1)

    def _chance(self, classes: Tensor) -> Tensor:
        if self.sampler == "uniform":
            return tf.fill(tf.shape(classes), 1 / self.scored.width)
        return tf.math.log1p(1 / (tf.cast(classes, tf.float32) + 1)) / math.log1p(self.scored.width)
