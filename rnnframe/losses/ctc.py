"""Connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.kernels.lattice import IMPOSSIBLE, CtcLattice
from rnnframe.kernels.softmax import entries_at, log_softmax_at
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import register_loss_class
from rnnframe.losses.sequences import AlignmentLoss
from rnnframe.options import Configurable, option
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.labels import Labels, expect_sequences


class CtcOptions(Configurable):
    """The keys of `ctc_opts`."""

    option_noun = "key of 'ctc_opts'"
    ignored_options = {"grad_wrt_softmax_in": "the exact gradient reaches the input of a log-softmax either way"}

    ignore_longer_outputs_than_inputs: bool = option(False, "A target too long for its frames has loss 0.")
    preprocess_collapse_repeated: bool = option(False, "First merge equal neighbours in the target.")
    ctc_merge_repeated: bool = option(True, "Whether a label may last several frames.")
    logits_normalize: bool = option(True, "Whether scores in log space still need a log-softmax.")
    blank_index: int | None = option(None, "In place of the loss's option of this name.")


def ctc_blank_index(loss_opts: Mapping[str, Any] | None) -> int:
    """The `blank_index` that the `loss_opts` of a CTC loss state, in either of its two places."""
    options = loss_opts or {}
    inner = CtcOptions(options.get("ctc_opts")).blank_index
    return options.get("blank_index", -1) if inner is None else inner


def ctc_merges_repeats(loss_opts: Mapping[str, Any] | None) -> bool:
    """Whether, under these `loss_opts`, equal classes in neighbouring frames are one label."""
    return CtcOptions((loss_opts or {}).get("ctc_opts")).ctc_merge_repeated


@register_loss_class
class Ctc(AlignmentLoss):
    """Minus the log-probability of all alignments of the target.

    The error is the edit distance of the best path in training, and of a beam search otherwise.
    """

    loss_name = "ctc"
    error_compiles = False
    ignored_options = {"use_native": "there is one implementation, which needs no compiler"}

    beam_width: int = option(100, "Of the search for the error outside training. 1 takes the best path.", minimum=1)
    output_in_log_space: bool = option(False, "Whether the output holds logits, and not probabilities.")
    target_collapse_repeated: bool = option(False, "First merge equal neighbours in the target.")
    ctc_opts: Mapping[str, Any] | None = option(None, f"A dict with any of {', '.join(CtcOptions.options())}.")

    def link(self) -> None:
        super().link()
        self.details = CtcOptions(self.ctc_opts)
        self.input_type = "log_prob" if self.output_in_log_space else "prob"
        self.link_logits(self.input_type)

    def check(self) -> None:
        super().check()
        expect_sequences(self.input, "the output under 'ctc'", sparse=False)
        self.plan_blank(ctc_blank_index(self.given))

    @property
    def merges_target(self) -> bool:
        return self.target_collapse_repeated or self.details.preprocess_collapse_repeated

    def misfit(self, lengths: Mapping[Dim, Any], values: Mapping[Layer, Any]) -> tuple[int, str] | None:
        """Find a sequence with too few frames. If a layer computes the target, its loss is infinite instead."""
        if found := super().misfit(lengths, values):
            return found
        frames, known = lengths.get(self.input.time), self.known_targets(lengths, values)
        if self.details.ignore_longer_outputs_than_inputs or frames is None or known is None:
            return None
        labels, counts = known
        repeats = ((labels[:, 1:] == labels[:, :-1]) & (np.arange(1, labels.shape[1]) < counts[:, None])).sum(1)
        needed = counts - repeats if self.merges_target else counts + repeats * self.details.ctc_merge_repeated
        for row in np.flatnonzero(needed > frames):
            return int(row), (
                f"needs {needed[row]} frames for its {counts[row]} labels, but the output has {frames[row]}. "
                "Pool less, or set the 'loss_opts' {'ctc_opts': {'ignore_longer_outputs_than_inputs': True}}"
            )
        return None

    def target(self, run: Call) -> Labels:
        target = Labels.of(run["target"])
        return target.kept(~target.repeats) if self.merges_target else target

    def value(self, run: Call) -> Data:
        logits, target = self.logits(run, self.input_type).placeholder, self.target(run)
        classes = tf.pad(target.values, [[0, 0], [0, 1]], constant_values=self.blank)[:, None]
        normalize = self.details.logits_normalize or "logits" in self.links
        log_probs = log_softmax_at(logits, classes)[0] if normalize else entries_at(logits, classes)
        lattice = CtcLattice(*target, run.input.get_sequence_lengths(), self.details.ctc_merge_repeated)
        total = lattice.log_likelihood(log_probs)
        too_long = 0.0 if self.details.ignore_longer_outputs_than_inputs else float("inf")
        return self.per_sequence(tf.where(total < IMPOSSIBLE / 2, too_long, -total))

    def error(self, run: Call) -> Data:
        logits, lengths = self.logits(run, self.input_type).placeholder, run.input.get_sequence_lengths()
        if run.training or self.beam_width == 1 or not self.details.ctc_merge_repeated:
            path = Labels(run.environment.policy.argmax(logits), lengths)
            found = path.collapsed(self.blank, self.details.ctc_merge_repeated)
        else:
            found = self._searched(logits, lengths)
        return self.per_sequence(found.edit_distance(self.target(run)))

    def _searched(self, logits: Tensor, lengths: Tensor) -> Labels:
        # TensorFlow's search takes the last class as the blank, so the classes are rotated.
        shift = self.input.width - 1 - self.blank
        logits = tf.roll(logits, shift, -1) if shift else logits
        (best,), _ = tf.nn.ctc_beam_search_decoder(tf.transpose(logits, [1, 0, 2]), lengths, self.beam_width)
        values = tf.cast(tf.sparse.to_dense(best, -1), tf.int32)
        values.set_shape([None, None])
        return Labels((values - shift) % self.input.width, tf.reduce_sum(tf.cast(values >= 0, tf.int32), 1))
