"""The layers of the loop that `ctc_decode` builds for its prefix beam search."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.scope import Scope
from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import log_sum
from rnnframe.kernels.softmax import entries_at
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.losses.softmax import InputType, log_probs_of
from rnnframe.options import Configurable, option
from rnnframe.search.beam import DEAD, Beam, Candidates, is_alive
from rnnframe.search.choice import Choice
from rnnframe.search.guide import Guide
from rnnframe.search.prefix_hashes import extended_hashes, find_prefixes
from rnnframe.search.sampling import draw
from rnnframe.search.scorer_layers import scorer_links, summed_scores
from rnnframe.search.steering import best_that_can_end
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.labels import expect_sequences, label_count
from rnnframe.tensor.rows import Hypotheses


class PrefixSearchOptions(Configurable):
    """The options of `ctc_decode` that its search reads."""

    blank_index: int = option(-1, "The blank's class. Default: the last.")
    beam_size: int = option(
        1, "The prefixes kept. 1 without `lm` takes the best path.", minimum=1, maximum=MAX_BEAM_SIZE
    )
    input_type: InputType = option("prob", "What the input holds.")
    lm: Mapping[str, Any] | None = option(
        None,
        'One layer\'s dict, such as a `subnetwork`, that runs once for each label. It reads the last one as "data".',
    )
    lm_input_type: InputType = option("prob", "What `lm` gives for each label.")
    lm_scale: float = option(1.0, "Multiplies its log-probabilities.")
    lm_start_label: int = option(0, "What it reads before the first label.", minimum=0)
    lm_end_label: int | None = option(None, "The label with which it scores the end, if it should.", minimum=0)
    label_bonus: float = option(0.0, "Added to the score for each label.")


class ClosedFrames(Layer):
    """The frames' log-probabilities, with one more frame in which the scorers score the sentence's end.

    In that frame the blank has the probability 1. An added last feature is 1 there, and 0 in all other frames.
    """

    layer_class = "ctc_frames"

    def __init__(self, decoder: Layer, scores: list[Layer], input_type: InputType, blank_index: int) -> None:
        super().__init__(f"{decoder.name}/frames", {}, decoder.scope)
        self.source_layers, self.input_type = scores, input_type
        self.blank_index = blank_index

    def plan(self) -> Data:
        expect_sequences(self.input, "the input", sparse=False)
        longer = self.derive(self.input.time, lambda length: length + 1)
        return Data.of([BATCH, longer, self.new_dim(self.input.width + 1)])

    def call(self, run: Call) -> Tensor:
        source = run.input.with_last(run.input.features)
        frames = tf.pad(tf.maximum(log_probs_of(source.placeholder, self.input_type), DEAD), [[0, 0], [0, 1], [0, 1]])
        is_frame = tf.range(source.size(source.time) + 1) < source.get_sequence_lengths()[:, None]
        closing = [*(0.0 if label == self.blank_index % source.width else DEAD for label in range(source.width)), 1.0]
        return tf.where(is_frame[..., None], frames, closing)


class Paths(NamedTuple):
    """The log-probabilities of each prefix's paths after one more frame."""

    extended: Tensor
    """Of those that add a label, as [prefixes, classes]. The blank's column has no meaning."""
    by_blank: Tensor
    """Of those that leave the prefix unchanged and end in a blank."""
    by_label: Tensor
    """Of those that leave it unchanged and end in its last label."""
    has_parent: Tensor
    parent_entry: Tensor
    """Where `extended`, flattened, holds the paths that the prefix has taken over from its parent."""


class PrefixChoice(Choice):
    """Each hypothesis is a prefix, which a frame extends by a label or keeps. Equal prefixes are merged."""

    blank: int

    def __init__(
        self, name: str, given: Mapping[str, Any], scope: Scope, decoder: PrefixSearchOptions, guide: Guide | None
    ) -> None:
        super().__init__(name, {**given, "length_normalization": False}, scope)
        self.decoder = decoder
        self.prunes = self.selects_rows = self.varies_by_step = True
        # The closing frame scores the end, so the loop needs no step of its own for that.
        self.guide = guide and dataclasses.replace(guide, choice=self.path, has_closing_frame=True)
        self.draws_by_position = bool(guide and guide.samples)

    def link(self) -> None:
        self.source_layers = [self.scope.resolve("data:source")]
        self.links = {"lm": self.scope.resolve("lm")} if self.decoder.lm else {}
        if self.guide:
            self.links |= scorer_links(self, self.guide)

    def guess(self) -> Guess | None:
        if not self.source_layers[0].is_planned:
            return None
        return Confidence.CERTAIN, Data.of([BATCH], **labels(self.input.width - 1))

    def plan(self) -> Data:
        self.classes = self.input.width - 1
        self.blank = self.decoder.blank_index % self.classes
        count = label_count(self.classes, self.blank)
        if self.decoder.lm and (self.template("lm").sparse or self.template("lm").shape != (count,)):
            raise ConfigError(
                f"expected 'lm' to give [B, {count}], one score for each label, found {self.template('lm')}"
            )
        if self.decoder.lm and max(self.decoder.lm_start_label, self.decoder.lm_end_label or 0) >= count:
            raise ConfigError(f"expected 'lm_start_label' and 'lm_end_label' among the {count} labels")
        self.declare_state("scores", Data.of([BATCH, self.new_dim(3)]))
        self.declare_state("last", Data.of([BATCH], "int32"))
        self.declare_state("hashes", Data.of([BATCH, self.new_dim(2, "generation"), self.new_dim(2)], "int64"))
        return Data.of([BATCH], **labels(self.classes))

    def first_state(self, run: Call) -> None:
        # The scores are those of paths that end in a blank, of paths that end in the last label, and the bonus.
        run.create_state_var("scores", [0.0, DEAD, 0.0])
        run.create_state_var("last", self.blank)
        # The hashes are those of the prefix, and of the prefix without its last label.
        run.create_state_var("hashes", [[0, 0], [-1, -1]])

    def call(self, run: Call) -> Data:
        beam = Beam.of(run)
        old, frame, width = beam.rows, run.input.placeholder[:, :-1], self.width(run.environment)
        if self.draws_by_position:
            return self._sampled_paths(run, beam, frame)
        if self.guide and not (self.scorers or self.decoder.lm or self.decoder.label_bonus):
            is_best = tf.equal(tf.range(self.classes), tf.argmax(frame, 1, tf.int32)[:, None])
            frame = tf.where(is_best | (width > 1), frame, DEAD)  # A beam of 1 takes the best path.
        state = {name: variable.read() for name, variable in run.state_vars.items()}
        paths, is_closing = self._continuations(old, frame, **state), run.input.placeholder[:, -1] > 0
        of_labels, of_end = self._bonuses(run)
        so_far = tf.where(is_alive(old.scores), state["scores"][:, 2], DEAD)
        # For speed, the unchanged prefixes are scored apart, and then written into the blank's column.
        kept, kept_bonus = (
            log_sum(tf.stack([paths.by_blank, paths.by_label])),
            so_far + tf.where(is_closing, of_end, 0.0),
        )
        extended_bonus = so_far[:, None] + of_labels
        unchanged = kept + kept_bonus
        if any(x.restricts_ending for x in self.scorers.values()):
            unchanged = tf.where(
                best_that_can_end(old, unchanged, of_end) & ~is_closing & (width > 1), -DEAD, unchanged
            )
        own = tf.range(old.count) * self.classes + self.blank
        places = tf.concat([own, tf.where(paths.has_parent, paths.parent_entry, own)], 0)[:, None]
        values = tf.concat([unchanged, tf.where(paths.has_parent, DEAD, unchanged)], 0)
        ranking = tf.tensor_scatter_nd_update(tf.reshape(paths.extended + extended_bonus, [-1]), places, values)
        ranking = tf.reshape(ranking, [old.count, self.classes])
        classes = tf.broadcast_to(tf.range(self.classes), tf.shape(ranking))
        chosen = beam.prune(Candidates(classes, ranking, ranking), width)
        grows, parents = tf.not_equal(chosen, self.blank), beam.rows.index

        def of_chosen(if_extended: Tensor, if_unchanged: Tensor) -> Tensor:
            table = tf.reshape(tf.broadcast_to(if_extended, tf.shape(ranking)), [-1])
            return tf.where(grows, tf.gather(table, parents * self.classes + chosen), tf.gather(if_unchanged, parents))

        total, bonus = of_chosen(paths.extended, kept), of_chosen(extended_bonus, kept_bonus)
        is_real = is_alive(beam.rows.scores)
        beam.rows.scores, beam.rows.log_probs = tf.where(is_real, total + bonus, DEAD), tf.where(is_real, total, DEAD)
        by_blank = tf.where(grows, DEAD, tf.gather(paths.by_blank, parents))
        by_label = tf.where(grows, total, tf.gather(paths.by_label, parents))
        last, hashes = (tf.gather(state[name], beam.rows.index) for name in ("last", "hashes"))
        longer = extended_hashes(hashes[:, 0], chosen)
        following = {
            "scores": tf.maximum(tf.stack([by_blank, by_label, bonus], 1), DEAD),
            "last": tf.where(grows, chosen, last),
            "hashes": tf.where(grows[:, None, None], tf.stack([longer, hashes[:, 0]], 1), hashes),
        }
        for name, variable in run.state_vars.items():
            variable.set_final_value(variable.current.replace(placeholder=following[name], rows=beam.rows))
        return self.output.replace(placeholder=chosen, rows=beam.rows)

    def _sampled_paths(self, run: Call, beam: Beam, frame: Tensor) -> Data:
        """Each hypothesis is one alignment, and the state "last" holds the class of its last frame."""
        is_repeat = tf.equal(tf.range(self.classes), run.state_vars["last"].read()[:, None])
        is_repeat &= tf.not_equal(tf.range(self.classes), self.blank)
        of_labels, of_end = self._bonuses(run)
        of_blank = tf.where(run.input.placeholder[:, -1] > 0, of_end, 0.0)[:, None]
        bonus = tf.where(tf.equal(tf.range(self.classes), self.blank), of_blank, of_labels)
        scores = frame + tf.where(is_repeat, 0.0, bonus)
        parents, drawn = draw(run, beam, scores)
        log_probs, scores = (entries_at(tf.gather(x, parents), drawn[:, None]) for x in (frame, scores))
        scores += tf.gather(beam.rows.scores, parents)[:, None]
        drawn = beam.prune(Candidates(drawn[:, None], log_probs, scores, parents), self.width(run.environment))
        before = {name: beam.rows.lift(variable.current) for name, variable in run.state_vars.items()}
        for name, value in before.items():
            run.state_vars[name].set_final_value(value.with_placeholder(drawn) if name == "last" else value)
        label = tf.where(tf.equal(drawn, before["last"].placeholder), self.blank, drawn)
        return self.output.replace(placeholder=label, rows=beam.rows)

    def _continuations(self, rows: Hypotheses, frame: Tensor, scores: Tensor, last: Tensor, hashes: Tensor) -> Paths:
        by_blank, by_label = scores[:, 0], scores[:, 1]
        total = log_sum(tf.stack([by_blank, by_label]))
        repeats = tf.range(rows.count) * self.classes + last  # Only paths that end in a blank can repeat a label.
        of_last = entries_at(frame, last[:, None])[:, 0]
        extended = tf.tensor_scatter_nd_update(
            tf.reshape(total[:, None] + frame, [-1]), repeats[:, None], by_blank + of_last
        )
        extended = tf.reshape(extended, [rows.count, self.classes])
        # A prefix whose parent is in the beam takes over the paths with which the parent would become that prefix.
        parent, has_parent = find_prefixes(rows, hashes[:, 0], hashes[:, 1], is_alive(rows.scores))
        has_parent &= is_alive(rows.scores)
        entry = parent * self.classes + last
        inherited = tf.where(has_parent, tf.gather(tf.reshape(extended, [-1]), entry), DEAD)
        repeated = by_label + of_last
        return Paths(
            extended, total + frame[:, self.blank], log_sum(tf.stack([repeated, inherited])), has_parent, entry
        )

    def _bonuses(self, run: Call) -> tuple[Tensor, Tensor]:
        """What each label, and what ending, adds to the score beyond the model's own probability."""
        decoder = self.decoder
        by_label, ending = decoder.label_bonus, 0.0
        if decoder.lm:
            lm = decoder.lm_scale * tf.maximum(log_probs_of(run["lm"].placeholder, decoder.lm_input_type), DEAD)
            by_label += tf.pad(lm, [[0, 0], [0, self.classes - lm.shape[1]]])
            ending = 0.0 if decoder.lm_end_label is None else lm[:, decoder.lm_end_label]
        if self.guide and self.scorers:
            of_labels, of_end = summed_scores(run, self.guide)
            by_label, ending = by_label + of_labels, ending + of_end
        return by_label, ending
