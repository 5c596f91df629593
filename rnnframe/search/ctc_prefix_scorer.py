"""CTC prefix scores for an attention decoder (Watanabe et al., 2017: Hybrid CTC/attention architecture)."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import log_sum
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.softmax import log_probs_of
from rnnframe.search.beam import DEAD, is_alive
from rnnframe.search.labels import LabelSet
from rnnframe.search.scorer import Scorer, ScorerInputs, State
from rnnframe.tensor.data import Data

SMALLEST_PROBABILITY = 1e-30
"""A frame's floor. With it, no term that matters underflows when probabilities are multiplied in float32."""


class CtcOutput(NamedTuple):
    layer: str
    classes: int
    blank: int
    input_type: str


class CtcPrefixScorer(Scorer):
    """A hypothesis's scores add up to `scale` times the log-probability that the CTC output begins with it.

    Once it ends, they add up to that of the CTC output being exactly it, with or without the end label.
    Every label is scored, not only the best few.
    """

    name = "ctc_scale"

    def __init__(self, output: CtcOutput, scale: float) -> None:
        self.output, self.scale = output, scale

    @property
    def key(self) -> Hashable:
        return self.output

    def numbers(self, labels: LabelSet) -> Mapping[str, Any]:
        output = self.output
        if output.classes - (output.blank == labels.size) != labels.size:
            raise ConfigError(
                f"expected the CTC output {output.layer!r} to have the decoder's {labels.size} labels and a blank, "
                f"found {output.classes} classes with the blank at {output.blank}"
            )
        return {"scale": self.scale}

    def reads(self) -> Mapping[str, str]:
        return {"frames": self.output.layer}

    def states(self, labels: LabelSet) -> Mapping[str, tuple[tuple[Any, ...], str]]:
        # For each frame, the paths before it that spell the hypothesis, by whether they end in a blank or in a label.
        paths = dict.fromkeys(("by_blank", "by_label"), (("frames",), "float32"))
        return {**paths, "prefix": ((), "float32"), "whole": ((), "float32"), "last": ((), "int32")}

    def prepare(self, inputs: ScorerInputs, layers: Mapping[str, Data]) -> Mapping[str, Tensor]:
        frames = layers["frames"].with_last(layers["frames"].features)
        probs = tf.maximum(tf.exp(log_probs_of(frames.placeholder, self.output.input_type)), SMALLEST_PROBABILITY)
        is_frame = tf.range(frames.size(frames.time)) < frames.get_sequence_lengths()[:, None]
        probs = tf.transpose(tf.where(is_frame[..., None], probs, 1.0), [0, 2, 1])
        return {"probs": probs, "blank": tf.math.log(probs[:, self.output.blank]), "is_frame": is_frame}

    def first_state(self, inputs: ScorerInputs) -> Mapping[str, Any]:
        blanks, whole = tf.cumsum(inputs["blank"], 1, exclusive=True), tf.reduce_sum(inputs["blank"], 1)
        return {"by_blank": blanks, "by_label": DEAD, "whole": whole, "last": -1}

    def advance(self, inputs: ScorerInputs, state: State, label: Tensor) -> State:
        is_frame, own = inputs.own_rows("is_frame"), self._log_probs(inputs, label)
        before = tf.where(tf.equal(label, state["last"])[:, None], state["by_blank"], _either(state))
        before = tf.where(is_frame, before, DEAD)
        by_label = _staying(before, own)
        # In the padding every class has the probability 1, so the last column holds the sum at the sequence's end.
        by_blank = _staying(tf.where(is_frame, _delayed(by_label), DEAD), inputs.own_rows("blank"))
        return {
            "by_blank": _delayed(by_blank),
            "by_label": _delayed(by_label),
            "prefix": tf.maximum(log_sum(tf.transpose(before + own)), DEAD),
            "whole": log_sum(tf.stack([by_blank[:, -1], by_label[:, -1]])),
            "last": label,
        }

    def label_scores(self, inputs: ScorerInputs, state: State) -> Tensor:
        is_frame, probs, classes = inputs.own_rows("is_frame"), inputs["probs"], tf.range(inputs.labels.size)
        before = tf.where(is_frame, _either(state), DEAD)
        peak = tf.reduce_max(before, 1, keepdims=True)
        # One product for each input sums over the frame in which the next label begins, for all labels at once.
        places = tf.stack([inputs.sequence, tf.range(tf.shape(before)[0]) % inputs.width], 1)
        grid = tf.scatter_nd(places, tf.exp(before - peak), [tf.shape(probs)[0], inputs.width, tf.shape(probs)[2]])
        sums = tf.gather_nd(tf.matmul(grid, probs, transpose_b=True), places)[:, : inputs.labels.size]
        again = tf.where(is_frame, state["by_blank"], DEAD) + self._log_probs(inputs, tf.maximum(state["last"], 0))
        is_last = tf.equal(classes, state["last"][:, None])
        longer = tf.where(is_last, log_sum(tf.transpose(again))[:, None], peak + tf.math.log(sums))
        return _gain(tf.where(tf.equal(classes, self.output.blank), DEAD, longer), state["prefix"][:, None], inputs)

    def end_score(self, inputs: ScorerInputs, state: State) -> Tensor:
        # Some CTC outputs are trained with the end label and some without, and a config for search does not tell which.
        end, whole = inputs.labels.ends[0], state["whole"]
        if end != self.output.blank:
            with_end = self.advance(inputs, state, tf.fill(tf.shape(state["last"]), end))["whole"]
            whole = log_sum(tf.stack([whole, with_end]))
        return _gain(whole, state["prefix"], inputs)

    def _log_probs(self, inputs: ScorerInputs, label: Tensor) -> Tensor:
        """Those of each row's label, in all frames."""
        return tf.math.log(tf.gather_nd(inputs["probs"], tf.stack([inputs.sequence, label], 1)))


def _either(state: State) -> Tensor:
    return log_sum(tf.stack([state["by_blank"], state["by_label"]]))


def _delayed(paths: Tensor) -> Tensor:
    return tf.pad(paths[:, :-1], [[0, 0], [1, 0]], constant_values=DEAD)


def _staying(entering: Tensor, log_probs: Tensor) -> Tensor:
    """For each frame, the paths that entered a class in or before it and have stayed there, with that frame."""
    # Differences of the running sums of a long recording need more digits than float32 has.
    entering, log_probs = tf.cast(entering, tf.float64), tf.cast(log_probs, tf.float64)
    through = tf.cumsum(log_probs, 1)
    paths = through + tf.math.cumulative_logsumexp(entering + log_probs - through, 1)
    return tf.maximum(tf.cast(paths, tf.float32), DEAD)


def _gain(after: Tensor, before: Tensor, inputs: ScorerInputs) -> Tensor:
    scale = inputs["scale"]
    return tf.where(is_alive(after) | (scale == 0), scale * (after - before), -math.inf)
