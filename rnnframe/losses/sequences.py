"""What losses over whole label sequences share, and the edit distance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import Loss, register_loss_class
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.labels import Labels, blank_among, expect_sequences

BLEU_ORDER = 4


class SequenceLoss(Loss):
    """Gives one number for each sequence, and counts the target's labels."""

    over_sequence = True

    def check(self) -> None:
        expect_sequences(self.template("target"), f"the target of {self.loss_name!r}", sparse=True)

    def per_sequence(self, tensor: Tensor) -> Data:
        return Data.of(self.output.dims[:1]).with_placeholder(tf.cast(tensor, tf.float32))

    def count(self, run: Call, scores: Data) -> Tensor:
        return run["target"].get_sequence_lengths()


class AlignmentLoss(SequenceLoss):
    """A sum over the alignments of the target to frames, in which one class is the blank."""

    extra_classes = 1

    blank_index: int = option(-1, "The blank's class. Default: the last. Any other may be one of the target's classes.")

    def plan_blank(self, index: int) -> None:
        target = self.template("target")
        self.blank = blank_among(self.input, index)
        if self.input.width < (needed := (target.dim or 0) + (index == -1)):
            raise ConfigError(f"expected {needed} outputs for {target.dim} labels and the blank, found {self.input}")

    def known_targets(self, lengths: Mapping[Dim, Any], values: Mapping[Layer, Any]) -> tuple[Any, Any] | None:
        """The batch's targets and their lengths, unless a layer computes them."""
        if (labels := values.get(self.links["target"])) is None:
            return None
        return labels, lengths.get(self.template("target").time, np.full(len(labels), labels.shape[1]))

    def misfit(self, lengths: Mapping[Dim, Any], values: Mapping[Layer, Any]) -> tuple[int, str] | None:
        if known := self.known_targets(lengths, values):
            labels, counts = known
            for row in np.flatnonzero(((labels == self.blank) & (np.arange(labels.shape[1]) < counts[:, None])).any(1)):
                return int(row), f"has the label {self.blank} in its target, but 'blank_index' makes that the blank"
        return None


@register_loss_class
class EditDistance(SequenceLoss):
    """No loss, only an error: the substitutions, insertions and deletions that turn the output into the target."""

    loss_name = "edit_distance"
    error_compiles = False
    ignored_options = {"output_in_log_space": "the best class is the same", "debug_print": "use `eager=True`"}

    ctc_decode: bool = option(False, "First merge repeats and drop the blank.")
    blank_index: int = option(-1, "The blank's class, for `ctc_decode`. Default: the last.")
    label_map: Mapping[int, int | None] | None = option(None, "Labels to replace on both sides; None drops one.")

    def check(self) -> None:
        super().check()
        expect_sequences(self.input, "the output")
        if self.ctc_decode and not self.input.dim:
            raise ConfigError(f"'ctc_decode' needs to know the number of classes, found {self.input}")
        self.blank = blank_among(self.input, self.blank_index) if self.ctc_decode else None

    def labels(self, run: Call) -> tuple[Labels, Labels]:
        """The label sequences of the output and of the target."""
        output = run.input.with_first(run.input.time)
        tensor = output.placeholder if output.sparse else run.environment.policy.argmax(output.placeholder)
        found = Labels(tf.cast(tensor, tf.int32), output.get_sequence_lengths())
        found = found if self.blank is None else found.collapsed(self.blank)
        return found.mapped(self.label_map or {}), Labels.of(run["target"]).mapped(self.label_map or {})

    def error(self, run: Call) -> Data:
        found, wanted = self.labels(run)
        return self.per_sequence(found.edit_distance(wanted))


@register_loss_class
class Bleu(EditDistance):
    """No loss, only an error: minus each sequence's BLEU score between 0 and 1, over labels, with smoothing."""

    loss_name = "bleu"
    error_compiles = True

    def error(self, run: Call) -> Data:
        return self.per_sequence(-_sentence_bleu(*self.labels(run)))


def _sentence_bleu(found: Labels, wanted: Labels) -> Tensor:
    """Smoothed BLEU: the k-th n-gram order that has no match counts as having 1 / 2**k matches.

    An order for which the output is too short is left out.
    """
    own, shared = _equal_ngrams(found, found), _equal_ngrams(found, wanted)
    length = tf.cast(found.lengths, tf.float32)
    log_sum, misses = tf.zeros_like(length), tf.zeros_like(length)
    for order in range(BLEU_ORDER):
        times_found, times_wanted = (tf.reduce_sum(tf.cast(x[order], tf.float32), 2) for x in (own, shared))
        matches = tf.reduce_sum(tf.minimum(times_found, times_wanted) / tf.maximum(times_found, 1.0), 1)
        misses += tf.cast(tf.equal(matches, 0), tf.float32)
        precision = tf.where(matches > 0, matches, 0.5**misses) / tf.maximum(length - order, 1.0)
        log_sum += tf.where(length > order, tf.math.log(precision), 0.0)
    brevity = tf.minimum(1 - tf.cast(wanted.lengths, tf.float32) / tf.maximum(length, 1.0), 0.0)
    return tf.where(length > 0, tf.exp(log_sum / BLEU_ORDER + brevity), 0.0)


def _equal_ngrams(left: Labels, right: Labels) -> list[Tensor]:
    """For each n-gram order, flags [batch, left, right] that say whether the n-grams at two positions are equal."""
    orders = [tf.equal(left.values[:, :, None], right.values[:, None]) & left.mask[:, :, None] & right.mask[:, None]]
    while len(orders) < BLEU_ORDER:
        orders.append(orders[0] & tf.pad(orders[-1], [[0, 0], [0, 1], [0, 1]])[:, 1:, 1:])
    return orders
