"""Layers that score logits against labels, for a network that spells its loss out."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import IMPOSSIBLE, CtcLattice
from rnnframe.kernels.softmax import entries_at, log_softmax_at
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axis, find_dim
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.gathering import Within
from rnnframe.tensor.labels import Labels, blank_among, expect_sequences
from rnnframe.tensor.masking import masked


class FromLogits(Layer):
    takes_sources = False

    logits: Ref = option(help="The scores before the softmax.")
    targets: Ref = option(help="The labels.")


@register_layer_class
class SparseSoftmaxCrossEntropy(FromLogits):
    """The cross entropy of each label.

    Output: like `logits` without `axis`.
    """

    layer_class = "sparse_softmax_cross_entropy_with_logits"

    axis: Axis = option("F", "The axis of `logits` that holds the classes.")

    def plan(self) -> Data:
        logits, targets = self.template(self.logits), self.template(self.targets)
        self.classes = find_dim(logits, self.axis)
        fits = self.classes.is_static and targets.sparse_dim in (None, self.classes.size)
        if not (fits and "int" in targets.dtype and "float" in logits.dtype):
            raise ConfigError(f"expected real logits and labels of their classes, found {logits} and {targets}")
        self.labels = self.paired(Within(logits, targets, "'targets'", self.classes))
        return logits.without(self.classes, feature_dim=None)

    def call(self, run: Call) -> Tensor:
        logits = run[self.logits].with_last(self.classes)
        labels = tf.cast(self.labels.tensor(logits, masked(run[self.targets])), tf.int32)
        return -log_softmax_at(logits.placeholder, tf.broadcast_to(labels, [*sizes(logits.placeholder)[:-1], 1]))[0][
            ..., 0
        ]


@register_layer_class
class CtcLossLayer(FromLogits):
    """Minus the log-probability of all CTC alignments of the labels. It is infinite if there are too few frames.

    Output: a number for each sequence.
    """

    layer_class = "ctc_loss"
    ignored_options = {"use_native": "there is one implementation, which needs no compiler"}

    blank_index: int = option(-1, "The blank's class.")
    logits_normalized: bool = option(False, "Whether `logits` are log-probabilities already.")
    max_approx: bool = option(False, "Take the best alignment alone.")
    label_loop: bool = option(True, "Whether a label may last several frames.")

    def plan(self) -> Data:
        logits = self.template(self.logits)
        expect_sequences(logits, "'logits'", sparse=False)
        expect_sequences(self.template(self.targets), "'targets'", sparse=True)
        self.blank = blank_among(logits, self.blank_index)
        return Data.of([dim for dim in logits.dims if dim.is_batch])

    def call(self, run: Call) -> Tensor:
        logits, target = run[self.logits], Labels.of(run[self.targets])
        scores = logits.with_last(logits.features).placeholder
        classes = tf.pad(target.values, [[0, 0], [0, 1]], constant_values=self.blank)[:, None]
        log_probs = entries_at(scores, classes) if self.logits_normalized else log_softmax_at(scores, classes)[0]
        lattice = CtcLattice(*target, logits.get_sequence_lengths(), self.label_loop)
        if self.max_approx:
            columns, total = lattice.best_path(tf.stop_gradient(log_probs))
            taken = tf.reduce_sum(log_probs * tf.one_hot(columns, sizes(log_probs)[-1]), -1)
            is_frame = tf.range(sizes(taken)[1]) < logits.get_sequence_lengths()[:, None]
            total = tf.where(total < IMPOSSIBLE / 2, total, tf.reduce_sum(tf.where(is_frame, taken, 0.0), 1))
        else:
            total = lattice.log_likelihood(log_probs)
        return tf.where(total < IMPOSSIBLE / 2, float("inf"), -total)
