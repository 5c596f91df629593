"""What a search knows of each hypothesis, and how it ranks the ended ones if they leave the beam."""

from __future__ import annotations

from typing import NamedTuple

from rnnframe.lazy import Tensor, tf
from rnnframe.search.beam import DEAD, is_alive
from rnnframe.tensor.rows import Hypotheses

STOP_RULES = ("heuristic", "first", "exact")


class HypothesisState(NamedTuple):
    """What is known about each hypothesis. Each field has the beam's places of one sequence after another."""

    scores: Tensor
    log_probs: Tensor
    finished: Tensor
    length: Tensor
    record: Tensor
    """The number of the recorded row that it continues, which serves as its back-pointer."""


def first_hypotheses(rows: Hypotheses) -> HypothesisState:
    zeros = tf.zeros([rows.count], tf.int32)
    return HypothesisState(rows.scores, rows.log_probs, rows.finished, zeros, zeros)


def no_hypotheses(count: Tensor) -> HypothesisState:
    dead, zeros = tf.fill([count], DEAD), tf.zeros([count], tf.int32)
    return HypothesisState(dead, dead, tf.zeros([count], tf.bool), zeros, zeros)


def penalized(scores: Tensor, length: Tensor, penalty: Tensor) -> Tensor:
    return tf.where(is_alive(scores), scores / tf.cast(tf.maximum(length, 1), tf.float32) ** penalty, DEAD)


def best_of(first: HypothesisState, second: HypothesisState, width: Tensor) -> HypothesisState:
    """Each sequence's best `width` of both, best first."""
    fields = [tf.concat([tf.reshape(x, [-1, width]) for x in pair], 1) for pair in zip(first, second, strict=True)]
    best = tf.math.top_k(fields[0], width).indices
    return HypothesisState(*(tf.reshape(tf.gather(field, best, batch_dims=1), [-1]) for field in fields))


def is_settled(ended: Tensor, running: Tensor, length: Tensor, most: Tensor, penalty: Tensor, rule: Tensor) -> Tensor:
    """For each sequence, whether its search should stop.

    `ended` are penalised scores and `running` plain ones, both [sequences, beam] and best first. The running hypotheses
    have `length` labels, and can reach `most`.
    """
    is_first, is_exact = (tf.equal(rule, STOP_RULES.index(name)) for name in ("first", "exact"))
    hoped_for = penalized(running[:, 0], tf.where(is_exact & (penalty > 0), most, length), penalty)
    return is_alive(ended[:, -1]) & (is_first | (hoped_for <= ended[:, -1])) & (length < most)
