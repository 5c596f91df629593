"""The full-sum transducer loss."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.core.call import Call
from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import IMPOSSIBLE, log_of, log_sum, walk
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.base import register_loss_class
from rnnframe.losses.sequences import SequenceLoss
from rnnframe.losses.softmax import InputType, entries_at, log_softmax_at
from rnnframe.options import option
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.labels import Labels
from rnnframe.tensor.masking import fit
from rnnframe.tensor.rows import take


@register_loss_class
class Transducer(SequenceLoss):
    """Minus the log-probability of all alignments in which a frame emits any number of labels and then a blank.

    The output is [B, T, U + 1, classes]: a distribution for each frame and each prefix of the U target labels.
    """

    loss_name = "transducer"
    extra_classes = 1

    blank_index: int = option(-1, "The blank's class. Default: the last.")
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
        if not -output.width <= self.blank_index < output.width:
            raise ConfigError(f"expected a 'blank_index' among the classes of {output}, found {self.blank_index}")
        needed = (target.dim or 0) + (self.blank_index == -1)
        if output.width < needed:
            raise ConfigError(f"expected {needed} classes for the target {target} and the blank, found {output}")

    def value(self, run: Call) -> Data:
        logits, target = self.logits(run, self.input_type).with_first(self.frames), Labels.of(run["target"])
        following = fit(target.values, 1, logits.size(self.prefixes))
        classes = tf.stack([tf.zeros_like(following) + self.blank_index % logits.width, following], -1)[:, None]
        if "logits" in self.links or self.input_type == "logits":
            log_probs = log_softmax_at(logits.placeholder, classes)[0]
        else:
            log_probs = entries_at(logits.placeholder, classes)
        total = log_likelihood(log_probs, logits.lengths_of(self.frames), target.lengths)
        return self.per_sequence(tf.where(total < IMPOSSIBLE / 2, float("inf"), -total))


def log_likelihood(log_probs: Tensor, frame_counts: Tensor, label_counts: Tensor) -> Tensor:
    """From [batch, frames, prefixes, the blank and the next label].

    Step n of the lattice holds the nodes with frame + prefix = n, which do not depend on each other. A sequence that
    has ended stays at its last prefix at no cost.
    """
    batch, frames, prefixes, _ = sizes(log_probs)
    prefix = tf.range(prefixes)[:, None]
    frame = tf.range(frames + prefixes - 1)[:, None, None] - prefix
    nodes = tf.reshape(tf.transpose(log_probs, [1, 2, 3, 0]), [frames * prefixes, 2, batch])
    skewed = take(nodes, tf.clip_by_value(frame * prefixes + prefix, 0, frames * prefixes - 1)[..., 0])
    blanks, labels = tf.unstack(tf.maximum(skewed, IMPOSSIBLE), 2, 2)
    at_start, at_end = (log_of(tf.equal(prefix, place)) for place in (tf.zeros_like(label_counts), label_counts))
    is_frame = (frame >= 0) & (frame < frame_counts)
    blanks = tf.where(is_frame, blanks, at_end)
    labels = tf.where(is_frame & (prefix < label_counts), labels, IMPOSSIBLE)
    return _summed(blanks, labels, at_start, at_end)


def _summed(blanks: Tensor, labels: Tensor, at_start: Tensor, at_end: Tensor) -> Tensor:
    """Over all paths through [steps, prefixes, batch]. One loop runs both directions, side by side."""
    origins = tf.maximum(tf.range(sizes(blanks)[1]) - tf.range(2)[:, None], 0)

    def step(scores: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        return log_sum(tf.gather(scores, origins) + moves), scores

    @tf.custom_gradient
    def summed(blanks: Tensor, labels: Tensor) -> tuple[Tensor, Callable]:
        # No label leaves the last prefix, so what a roll carries around is impossible.
        forward, backward = tf.stack([blanks, tf.roll(labels, 1, 1)], 1), tf.stack([blanks, labels], 1)
        first = tf.concat([at_start, tf.reverse(at_end, [0])], 1)
        before, after = tf.split(walk(step, first, tf.concat([forward, tf.reverse(backward, [0, 2])], 3), first), 2, 2)
        after = tf.reverse(after, [0, 1])
        through = tf.concat([before + blanks + after, before + labels + tf.roll(after, -1, 1)], 1)
        total = log_sum(through[0])

        def shares(gradient: Tensor) -> list[Tensor]:
            weights = tf.nn.softmax(through, 1) * tf.where(total > IMPOSSIBLE / 2, gradient, 0.0)
            return tf.split(weights, 2, 1)

        return total, shares

    return summed(blanks, labels)
