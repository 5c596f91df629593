"""`Beam`: the hypotheses within one step of a search, which each `choice` extends and prunes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rnnframe.core.call import Call
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.rows import Hypotheses, Rows

DEAD = -1e30
"""The score of a place in the beam that holds no hypothesis."""


def is_alive(scores: Tensor) -> Tensor:
    return scores > DEAD * 1e-10


class Candidates(NamedTuple):
    """Each hypothesis's continuations, as [hypotheses, any number]."""

    labels: Tensor
    log_probs: Tensor
    scores: Tensor
    parents: Tensor = None
    """If the rows are not the hypotheses: for each row the one that it continues."""
    width: Tensor = None
    """With `parents`, the rows of each sequence. By default they are as many as the places of the new beam."""


class Beam:
    def __init__(self, rows: Hypotheses, step: Tensor) -> None:
        self.rows = rows
        """The latest hypotheses."""
        self.step = step
        self.closing: Data | None = None
        """If hypotheses end without an end label: whether each is now to get the scorers' score for ending."""
        self.limits: Tensor = None
        """For each input of the batch, the most steps. It is known if search options are given."""
        self.in_prompt: Tensor = None
        """If there is a prompt: for each sequence, whether this step reads it. An end label in it ends nothing."""
        self.ended: Hypotheses | None = None
        """Those that `prune` has set aside in this step."""

    @classmethod
    def first(cls, sequences: Rows, width: Tensor = 1) -> Beam:
        """One hypothesis for each sequence. Further places are dead."""
        rows = Hypotheses(sequences, width)
        places = [0.0, *[DEAD] * (width - 1)] if isinstance(width, int) else tf.one_hot(0, width, 0.0, DEAD)
        rows.scores = rows.log_probs = tf.tile(places, [sequences.count])
        rows.finished = ~is_alive(rows.scores)
        return cls(rows, tf.constant(0))

    @classmethod
    def of(cls, run: Call) -> Beam:
        """The beam of the loop in which a layer runs. Outside a loop, a layer starts a beam of its own."""
        beam = run.environment.search
        return beam if isinstance(beam, Beam) else cls.first(run.rows)

    def add(self, log_probs: Tensor, scale: float) -> None:
        """Let each hypothesis that has not ended take a given label with this log-probability."""
        old = self.rows
        added = tf.where(old.finished, 0.0, log_probs)
        self.rows = rows = Hypotheses(old.sequences, old.width, old, tf.range(old.count))
        rows.scores = tf.maximum(old.scores + scale * added, DEAD)
        rows.log_probs, rows.finished = tf.maximum(old.log_probs + added, DEAD), old.finished

    def shared_equally(self, candidates: Candidates, size: Tensor) -> Candidates:
        """Only as many of each hypothesis's best candidates as are its share of a beam of `size`."""
        if candidates.parents is not None:
            return candidates
        alive = tf.reduce_sum(tf.cast(self.rows.to_grid(is_alive(self.rows.scores)), tf.int32), 1)
        share = tf.gather(tf.maximum(size // tf.maximum(alive, 1), 1), self.rows.index_in(self.rows.sequences))
        rank = tf.argsort(tf.argsort(-candidates.scores, stable=True))
        return candidates._replace(scores=tf.where(rank < share[:, None], candidates.scores, DEAD))

    def prune(
        self,
        candidates: Candidates,
        size: Tensor,
        gold: Tensor | None = None,
        exclusive: bool = False,
        set_aside: Sequence[int] = (),
    ) -> Tensor:
        """Keep each sequence's best `size` candidates, and give their labels. Ties go to the earlier one.

        `gold` is for each sequence the index of a candidate that takes the last place whatever its score.
        A candidate with a label of `set_aside` takes no place. If it is among the best `size`, it goes to `ended`.
        """
        old = self.rows
        each = axis_size(candidates.scores, 1)
        width = old.width if candidates.parents is None else size if candidates.width is None else candidates.width
        labels, log_probs, scores = (tf.reshape(x, [old.sequences.count, width * each]) for x in candidates[:3])
        wanted = size * (1 + len(set_aside))
        may_be_few = not (isinstance(each, int) and isinstance(wanted, int) and each >= wanted)
        if may_be_few:
            missing = [[0, 0], [0, tf.maximum(wanted - width * each, 0)]]
            labels = tf.pad(labels, missing)
            log_probs, scores = (tf.pad(x, missing, constant_values=DEAD) for x in (log_probs, scores))
        ranking = tf.stop_gradient(scores)
        if gold is not None and exclusive:
            ranking = tf.where(tf.range(axis_size(ranking, 1)) == gold[:, None], 2 * DEAD, ranking)
        best = tf.math.top_k(ranking, wanted).indices
        if gold is not None:
            best = tf.concat([best[:, :-1], gold[:, None]], 1)

        def kept(tensor: Tensor, places: Tensor) -> Tensor:
            return tf.reshape(tf.gather(tensor, places, batch_dims=1), [-1])

        def hypotheses(places: Tensor) -> Hypotheses:
            own = tf.minimum(places // each, width - 1) if may_be_few else places // each
            parents = tf.reshape(tf.range(old.sequences.count)[:, None] * width + own, [-1])
            if candidates.parents is not None:
                parents = tf.gather(candidates.parents, parents)
            rows = Hypotheses(old.sequences, size, old, parents)
            rows.scores = tf.maximum(kept(scores, places), DEAD)
            rows.log_probs = tf.maximum(tf.gather(old.log_probs, parents) + kept(log_probs, places), DEAD)
            rows.finished = tf.gather(old.finished, parents) | ~is_alive(rows.scores)
            return rows

        if not set_aside:
            self.rows = hypotheses(best)
            return kept(labels, best)

        def ends(places: Tensor) -> Tensor:
            flags = tf.reduce_any(tf.equal(tf.gather(labels, places, batch_dims=1)[..., None], set_aside), -1)
            return flags if self.in_prompt is None else flags & ~self.in_prompt[:, None]

        self.ended = hypotheses(best[:, :size])
        self.ended.scores = tf.where(tf.reshape(ends(best[:, :size]), [-1]), self.ended.scores, DEAD)
        going_on, order = tf.math.top_k(tf.where(ends(best), DEAD, tf.gather(scores, best, batch_dims=1)), size)
        best = tf.gather(best, order, batch_dims=1)
        self.rows = hypotheses(best)
        self.rows.scores = tf.maximum(tf.reshape(going_on, [-1]), DEAD)
        self.rows.finished |= ~is_alive(self.rows.scores)
        return kept(labels, best)
