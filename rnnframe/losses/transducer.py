"""The full-sum transducer loss."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import IMPOSSIBLE
from rnnframe.kernels.softmax import entries_at, log_softmax_at
from rnnframe.kernels.transducer_lattice import log_likelihood
from rnnframe.lazy import tf
from rnnframe.losses.base import register_loss_class
from rnnframe.losses.sequences import AlignmentLoss
from rnnframe.losses.softmax import InputType
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.labels import Labels
from rnnframe.tensor.masking import fit


@register_loss_class
class Transducer(AlignmentLoss):
    """Minus the log-probability of all alignments in which a frame emits any number of labels and then a blank.

    The output is [B, T, U + 1, classes]: a distribution for each frame and each prefix of the U target labels.
    """

    loss_name = "transducer"

    input_type: InputType = option("prob", "What the layer's output holds.")

    def link(self) -> None:
        super().link()
        self.link_logits(self.input_type)

    def check(self) -> None:
        super().check()
        output, target = self.input, self.template("target")
        prefixes = [dim for dim in output.frame_dims if dim.size == target.time.size + 1]
        frames = [dim for dim in output.frame_dims if not dim.is_batch and dim not in prefixes[-1:]]
        if not prefixes or len(frames) != 1 or output.sparse or output.batch_dim is None:
            raise ConfigError(
                f"expected an output of [B, frames, {target.time.size + 1}, classes] for the target {target}, "
                f"found {output}; 'prefix_in_time' adds the start to the labels"
            )
        self.frames, self.prefixes = frames[0], prefixes[-1]
        self.plan_blank(self.blank_index)

    def value(self, run: Call) -> Data:
        logits, target = self.logits(run, self.input_type).with_first(self.frames), Labels.of(run["target"])
        following = fit(target.values, 1, logits.size(self.prefixes))
        classes = tf.stack([tf.zeros_like(following) + self.blank, following], -1)[:, None]
        if "logits" in self.links or self.input_type == "logits":
            log_probs = log_softmax_at(logits.placeholder, classes)[0]
        else:
            log_probs = entries_at(logits.placeholder, classes)
        total = log_likelihood(log_probs, logits.lengths_of(self.frames), target.lengths)
        return self.per_sequence(tf.where(total < IMPOSSIBLE / 2, float("inf"), -total))
