"""The layers of the loop that `transducer_decode` builds for its beam search.

All hypotheses of a sequence are at the same frame. One that has taken the frame's blank waits until the others have
too, and is merged with any that arrives with the same labels.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.scope import Scope
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.search.beam import DEAD, Beam, Candidates, is_alive
from rnnframe.search.choice import Choice
from rnnframe.search.guide import Guide
from rnnframe.search.prefix_hashes import extended_hashes, find_prefixes
from rnnframe.search.sampling import draw
from rnnframe.search.scorer_layers import summed_scores
from rnnframe.search.steering import best_that_can_end
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.labels import blank_among, expect_sequences
from rnnframe.tensor.rows import Hypotheses

FIRST_FRAME = "first_frame"
"""The name under which a stream feeds the number of frames before its piece."""


class CurrentFrame(Layer):
    """The encoder's frame that the search is at. After the last one, the sub-output "is_closing" is true."""

    layer_class = "transducer_frame"

    def __init__(self, name: str, encoder: Layer, scope: Scope, leader: Layer | None = None) -> None:
        """`leader` is another encoder, which must have as many frames."""
        super().__init__(name, {}, scope)
        self.encoder = encoder
        self.template_links = {"leader": leader} if leader else {}

    def link(self) -> None:
        moves = self.scope.resolve("output").sub_output("moves")
        self.links = {"encoder": self.encoder, "moved": self.enclosing_loop.previous(moves, self.scope)}

    def sub_output_names(self) -> Iterable[str]:
        return ["is_closing"]

    def plan(self) -> Data:
        frames = self.template("encoder")
        expect_sequences(frames, "the 'encoder'", sparse=False)
        times = [layer.output.time for layer in self.template_links.values()]
        self.declare_pairs((frames.time, time) for time in times if time != frames.time)
        self.declare_state("position", Data.of([BATCH], "int32"))
        self.declare_sub_output("is_closing", Data.of([BATCH], "bool"))
        return frames.without(frames.time).with_first()

    def first_state(self, run: Call) -> None:
        # A step reads the frames from here, as its own links are copied for each hypothesis.
        frames = run["encoder"].with_first(run["encoder"].time)
        padded = tf.pad(frames.placeholder, [[0, 0], [0, 1], [0, 0]])
        run.store.prepared[self.path] = padded, frames.get_sequence_lengths(), run.rows

    def call(self, run: Call) -> Tensor:
        frames, lengths, sequences = run.store.prepared[self.path]
        position = run.state_vars["position"].read() + tf.cast(run["moved"].placeholder, tf.int32)
        run.state_vars["position"].set_final_value(position)
        position -= run.environment.fed.get(FIRST_FRAME, 0)
        sequence = run.rows.index_in(sequences)
        length = tf.gather(lengths, sequence)
        run.emit("is_closing", position >= length)
        return tf.gather_nd(frames, tf.stack([sequence, tf.minimum(position, length)], 1))


class TransducerChoice(Choice):
    """Gives a label or the blank. Its sub-output "moves" is true if the next step begins the next frame."""

    blank: int

    def __init__(
        self, name: str, given: Mapping[str, Any], scope: Scope, joint: Layer, blank_index: int, most_labels: int
    ) -> None:
        """`joint` is the output that training computes, and `most_labels` is the limit for one frame."""
        super().__init__(name, {**given, "length_normalization": False}, scope)
        self.template_links = {"joint": joint}
        self.blank_index, self.most_labels = blank_index, most_labels

    @functools.cached_property
    def guide(self) -> Guide | None:
        guide = Guide.of(self)
        return guide and dataclasses.replace(guide, has_closing_frame=True)

    def link(self) -> None:
        super().link()
        self.links["is_closing"] = self.scope.resolve("is_closing")

    def sub_output_names(self) -> Iterable[str]:
        return ["moves"]

    def guess(self) -> Guess | None:
        return Confidence.CERTAIN, Data.of([BATCH], **labels(self.template("joint").dim))

    def plan(self) -> Data:
        if self.input.sparse or len(self.input.dims) != 2 or not self.input.dim:
            raise ConfigError(f"expected [B, classes] from one frame of 'encoder' and one label, found {self.input}")
        self.classes, self.blank = self.input.width, blank_among(self.input, self.blank_index)
        self.declare_state("hashes", Data.of([BATCH, self.new_dim(2)], "int64"))
        self.declare_state("waits", Data.of([BATCH], "bool"))
        self.declare_state("steps_in_frame", Data.of([BATCH], "int32"))
        self.declare_sub_output("moves", Data.of([BATCH], "bool"))
        return Data.of([BATCH], **labels(self.classes))

    def call(self, run: Call) -> Data:
        beam = Beam.of(run)
        hashes, waits, steps = (run.state_vars[name].read() for name in ("hashes", "waits", "steps_in_frame"))
        is_closing, is_blank = run["is_closing"].placeholder, tf.equal(tf.range(self.classes), self.blank)
        log_probs = tf.maximum(self.log_probs(run.input.placeholder), DEAD)
        log_probs = tf.where(is_blank | (steps < self.most_labels)[:, None], log_probs, DEAD)
        log_probs = tf.where((waits | is_closing)[:, None], tf.where(is_blank, 0.0, DEAD), log_probs)
        if not self.draws_by_position:
            log_probs = tf.where(is_blank, _merged(beam.rows, log_probs[:, self.blank], hashes, waits), log_probs)
        gains = log_probs
        if self.guide and self.scorers:
            of_labels, of_end = summed_scores(run, self.guide)
            gains += tf.where(is_blank, tf.where(is_closing, of_end, 0.0)[:, None], of_labels)
        candidates, width = self._continuations(run, beam, log_probs, gains), self.width(run.environment)
        if any(x.restricts_ending for x in self.scorers.values()) and not self.draws_by_position:
            unchanged = candidates.scores[:, self.blank]
            stays = best_that_can_end(beam.rows, unchanged, of_end) & ~is_closing & (width > 1)
            ranking = tf.where(stays[:, None] & is_blank, -DEAD, candidates.scores)
            chosen = beam.prune(candidates._replace(scores=ranking), width)
            beam.rows.scores = tf.where(
                beam.rows.scores < -DEAD, beam.rows.scores, tf.gather(unchanged, beam.rows.index)
            )
        else:
            chosen = beam.prune(candidates, width)

        rows = beam.rows
        hashes, steps = (tf.gather(x, rows.index) for x in (hashes, steps))
        waits = tf.equal(chosen, self.blank)
        moves = tf.gather(tf.reduce_all(rows.to_grid(waits | rows.finished), 1), rows.index_in(rows.sequences))
        following = {
            "hashes": tf.where(waits[:, None], hashes, extended_hashes(hashes, chosen)),
            "waits": waits & ~moves,
            "steps_in_frame": tf.where(moves, 0, steps + 1),
        }
        for name, variable in run.state_vars.items():
            variable.set_final_value(variable.current.replace(placeholder=following[name], rows=rows))
        run.emit("moves", Data.of([BATCH], "bool", placeholder=moves, rows=rows))
        return self.output.replace(placeholder=chosen, rows=rows)

    def callers_log_probs(self, log_probs: Tensor, links: Mapping[str, Data]) -> Tensor:
        """After the last frame, the blank is certain."""
        closing = tf.where(tf.equal(tf.range(self.classes), self.blank), 0.0, DEAD)
        return tf.where(links["is_closing"].placeholder[:, None], closing, log_probs)

    def callers_sub_outputs(self, labels: Data) -> dict[str, Data]:
        """In a caller's search, no hypothesis waits for the others."""
        moves = tf.equal(labels.placeholder, self.blank)
        return {"moves": Data.of([BATCH], "bool", placeholder=moves, rows=labels.rows)}

    def _continuations(self, run: Call, beam: Beam, log_probs: Tensor, gains: Tensor) -> Candidates:
        """`gains` are what each class adds to the score. Under sampling there is one candidate for each sample."""
        scores = tf.where(is_alive(beam.rows.scores)[:, None], beam.rows.scores[:, None] + gains, DEAD)
        if not self.draws_by_position:
            return Candidates(tf.broadcast_to(tf.range(self.classes), tf.shape(scores)), log_probs, scores)
        parents, drawn = draw(run, beam, gains)
        log_probs, scores = (
            tf.gather(tf.gather(x, parents), drawn[:, None], batch_dims=1) for x in (log_probs, scores)
        )
        return Candidates(drawn[:, None], log_probs, scores, parents)


def _merged(rows: Hypotheses, of_blank: Tensor, hashes: Tensor, waits: Tensor) -> Tensor:
    """What the blank adds to each log-probability, as [rows, 1], once equal hypotheses are merged.

    A waiting hypothesis takes over the paths with which another one of the same labels would take the blank now.
    """
    alive = is_alive(rows.scores)
    twin, has_twin = find_prefixes(rows, hashes, hashes, alive & waits)
    has_twin &= alive & ~waits
    shares = tf.where(has_twin, tf.nn.softplus(rows.log_probs + of_blank - tf.gather(rows.log_probs, twin)), 0.0)
    return tf.where(has_twin, DEAD, of_blank + tf.math.unsorted_segment_sum(shares, twin, rows.count))[:, None]
