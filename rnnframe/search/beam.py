"""`Beam`: the hypotheses within one step of a search, which each `choice` extends and prunes."""

from __future__ import annotations

from typing import NamedTuple

from rnnframe.core.call import Call
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import axis_size
from rnnframe.tensor.rows import Hypotheses, Rows

DEAD = -1e30
"""The score of a place in the beam that holds no hypothesis."""


def is_alive(scores: Tensor) -> Tensor:
    return scores > DEAD * 1e-10


class Candidates(NamedTuple):
    """Each hypothesis's continuations, as [hypotheses, at least the beam size]."""

    labels: Tensor
    log_probs: Tensor
    scores: Tensor
    parents: Tensor = None
    """If the rows are not the hypotheses: for each row the one that it continues, with a beam's worth per sequence."""


class Beam:
    def __init__(self, rows: Hypotheses, step: Tensor) -> None:
        self.rows = rows
        """The latest hypotheses."""
        self.step = step

    @classmethod
    def first(cls, sequences: Rows, width: int = 1) -> Beam:
        """One hypothesis for each sequence. Further places are dead."""
        rows = Hypotheses(sequences, width)
        rows.scores = rows.log_probs = tf.tile([0.0, *[DEAD] * (width - 1)], [sequences.count])
        rows.finished = ~is_alive(rows.scores)
        return cls(rows, tf.constant(0))

    @classmethod
    def of(cls, run: Call) -> Beam:
        """The beam of the loop in which a layer runs. Outside a loop, a layer starts a beam of its own."""
        beam = run.environment.search
        return beam if isinstance(beam, Beam) else cls.first(run.rows)

    def prune(self, candidates: Candidates, size: int, gold: Tensor | None = None, exclusive: bool = False) -> Tensor:
        """Keep each sequence's best `size` candidates, and give their labels. Ties go to the earlier one.

        `gold` is for each sequence the index of a candidate that takes the last place whatever its score.
        """
        old = self.rows
        each = axis_size(candidates.scores, 1)
        width = old.width if candidates.parents is None else size
        labels, log_probs, scores = (tf.reshape(x, [old.sequences.count, width * each]) for x in candidates[:3])
        ranking = tf.stop_gradient(scores)
        if gold is not None and exclusive:
            ranking = tf.where(tf.range(width * each) == gold[:, None], 2 * DEAD, ranking)
        best = tf.math.top_k(ranking, size).indices
        if gold is not None:
            best = tf.concat([best[:, :-1], gold[:, None]], 1)
        parents = tf.reshape(tf.range(old.sequences.count)[:, None] * width + best // each, [-1])
        if candidates.parents is not None:
            parents = tf.gather(candidates.parents, parents)

        def kept(tensor: Tensor) -> Tensor:
            return tf.reshape(tf.gather(tensor, best, batch_dims=1), [-1])

        self.rows = Hypotheses(old.sequences, size, old, parents)
        self.rows.scores = tf.maximum(kept(scores), DEAD)
        self.rows.log_probs = tf.maximum(tf.gather(old.log_probs, parents) + kept(log_probs), DEAD)
        self.rows.finished = tf.gather(old.finished, parents) | ~is_alive(self.rows.scores)
        return kept(labels)
