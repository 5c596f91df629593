"""The layers of the loop that `ctc_decode` builds for its prefix beam search."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.scope import Scope
from rnnframe.errors import ConfigError
from rnnframe.kernels.lattice import log_of, log_sum
from rnnframe.kernels.softmax import entries_at
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.losses.softmax import InputType, log_probs_of
from rnnframe.options import Configurable, option
from rnnframe.search.beam import DEAD, Beam, Candidates, is_alive
from rnnframe.search.choice import Choice
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.labels import expect_sequences
from rnnframe.tensor.rows import Hypotheses

HASH_FACTORS = (1_000_000_007, 998_244_353)
HASH_MODULI = (2_147_483_647, 2_147_483_629)
"""Prefixes are compared by two hashes of 31 bits, so a step's cost does not grow with their length."""


class PrefixSearchOptions(Configurable):
    """The options of `ctc_decode` that its search reads."""

    beam_size: int = option(
        1, "The prefixes kept. 1 without `lm` takes the best path.", minimum=1, maximum=MAX_BEAM_SIZE
    )
    input_type: InputType = option("prob", "What the input holds. Its last class is the blank.")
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
    """The frames' log-probabilities, with one more frame in which the language model scores the sentence's end.

    In that frame the blank has the probability 1. An added last feature is 1 there, and 0 in all other frames.
    """

    layer_class = "ctc_frames"

    def __init__(self, decoder: Layer, input_type: InputType) -> None:
        super().__init__(f"{decoder.name}/frames", {}, decoder.scope)
        self.source_layers, self.input_type = decoder.source_layers, input_type

    def plan(self) -> Data:
        expect_sequences(self.input, "the input", sparse=False)
        longer = self.derive(self.input.time, lambda length: length + 1)
        return Data.of([BATCH, longer, self.new_dim(self.input.width + 1)])

    def call(self, run: Call) -> Tensor:
        source = run.input.with_last(run.input.features)
        frames = tf.pad(tf.maximum(log_probs_of(source.placeholder, self.input_type), DEAD), [[0, 0], [0, 1], [0, 1]])
        is_frame = tf.range(source.size(source.time) + 1) < source.get_sequence_lengths()[:, None]
        return tf.where(is_frame[..., None], frames, [*[DEAD] * (source.width - 1), 0.0, 1.0])


class IsLabel(Layer):
    """Whether the input is not the blank."""

    layer_class = "is_label"

    def plan(self) -> Data:
        return Data.of([BATCH], "bool")

    def call(self, run: Call) -> Tensor:
        return run.input.placeholder < self.input.width - 1


class LastLabel(Layer):
    """The input as one of the labels without the blank. A blank becomes the last label, and is masked out anyway."""

    layer_class = "last_label"

    def plan(self) -> Data:
        return Data.of([BATCH], **labels(self.input.width - 1))

    def call(self, run: Call) -> Tensor:
        return tf.minimum(run.input.placeholder, self.output.width - 1)


class PrefixChoice(Choice):
    """Each hypothesis is a prefix, which a frame extends by a label or keeps. Equal prefixes are merged."""

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, decoder: PrefixSearchOptions) -> None:
        super().__init__(name, {**given, "length_normalization": False}, scope)
        self.decoder = decoder
        self.prunes = self.selects_rows = self.varies_by_step = True

    def link(self) -> None:
        self.source_layers = [self.scope.resolve("data:source")]
        self.links = {"lm": self.scope.resolve("lm")} if self.decoder.lm else {}

    def guess(self) -> Guess | None:
        if not self.source_layers[0].is_planned:
            return None
        return Confidence.CERTAIN, Data.of([BATCH], **labels(self.input.width - 1))

    def plan(self) -> Data:
        self.blank = self.input.width - 2
        if self.links and (self.template("lm").sparse or self.template("lm").shape != (self.blank,)):
            raise ConfigError(
                f"expected 'lm' to give [B, {self.blank}], one score for each label, found {self.template('lm')}"
            )
        if self.links and max(self.decoder.lm_start_label, self.decoder.lm_end_label or 0) >= self.blank:
            raise ConfigError(f"expected 'lm_start_label' and 'lm_end_label' among the {self.blank} labels")
        self.declare_state("scores", Data.of([BATCH, self.new_dim(3)]))
        self.declare_state("last", Data.of([BATCH], "int32"))
        self.declare_state("hashes", Data.of([BATCH, self.new_dim(2, "generation"), self.new_dim(2)], "int64"))
        return Data.of([BATCH], **labels(self.blank + 1))

    def first_state(self, run: Call) -> None:
        # The scores are those of paths that end in a blank, of paths that end in the last label, and the bonus.
        run.create_state_var("scores", [0.0, DEAD, 0.0])
        run.create_state_var("last", self.blank)
        # The hashes are those of the prefix, and of the prefix without its last label.
        run.create_state_var("hashes", [[0, 0], [-1, -1]])

    def call(self, run: Call) -> Data:
        beam = Beam.of(run)
        old, frame = beam.rows, run.input.placeholder
        state = {name: variable.read() for name, variable in run.state_vars.items()}
        by_blank, by_label = self._continuations(old, frame[:, :-1], **state)
        bonus = state["scores"][:, 2:] + self._bonus(run, frame[:, -1:])
        totals = tf.where(is_alive(old.scores)[:, None], log_sum(tf.stack([by_blank, by_label])), DEAD)
        scores = tf.where(is_alive(totals), totals + bonus, DEAD)
        scores = tf.pad(scores, [[0, 0], [0, max(self.beam_size - self.blank - 1, 0)]], constant_values=DEAD)
        best, label = tf.math.top_k(scores, self.beam_size)
        chosen = beam.prune(Candidates(tf.minimum(label, self.blank), tf.zeros_like(best), best), self.beam_size)

        def of_chosen(table: Tensor) -> Tensor:
            return tf.gather(tf.reshape(table, [-1]), beam.rows.index * (self.blank + 1) + chosen)

        beam.rows.log_probs = tf.where(is_alive(beam.rows.scores), of_chosen(totals), DEAD)
        last, hashes = (tf.gather(state[name], beam.rows.index) for name in ("last", "hashes"))
        longer = (hashes[:, 0] * HASH_FACTORS + tf.cast(chosen[:, None] + 1, tf.int64)) % HASH_MODULI
        grows = chosen < self.blank
        following = {
            "scores": tf.maximum(tf.stack([of_chosen(x) for x in (by_blank, by_label, bonus)], 1), DEAD),
            "last": tf.where(grows, chosen, last),
            "hashes": tf.where(grows[:, None, None], tf.stack([longer, hashes[:, 0]], 1), hashes),
        }
        for name, variable in run.state_vars.items():
            variable.set_final_value(variable.current.replace(placeholder=following[name], rows=beam.rows))
        return self.output.replace(placeholder=chosen, rows=beam.rows)

    def _continuations(
        self, rows: Hypotheses, frame: Tensor, scores: Tensor, last: Tensor, hashes: Tensor
    ) -> list[Tensor]:
        """The log-probabilities of the paths that end in a blank, and of those that end in a label.

        Each has a column for each label that the frame could add. The blank's column is for the unchanged prefix.
        """
        by_blank, by_label = scores[:, :1], scores[:, 1:2]
        total, classes = log_sum(tf.stack([by_blank, by_label])), tf.range(self.blank + 1)
        is_last, is_blank = tf.equal(classes, last[:, None]), tf.equal(classes, self.blank)
        extended = tf.where(is_last, by_blank, total) + frame
        # [sequences, i, j]: prefix j is prefix i with one more label, so it takes those paths over.
        own, parent = tf.unstack(rows.to_grid(hashes), axis=2)
        alive = rows.to_grid(is_alive(rows.scores))
        is_parent = tf.reduce_all(tf.equal(own[:, :, None], parent[:, None]), -1) & alive[:, :, None] & alive[:, None]
        inherited = entries_at(rows.to_grid(extended), rows.to_grid(last)[:, None]) + log_of(is_parent)
        repeated = by_label + entries_at(frame, last[:, None])
        kept = log_sum(tf.stack([repeated, rows.from_grid(tf.reduce_max(inherited, 1))[:, None]]))
        taken = tf.matmul(tf.cast(is_parent, tf.float32), rows.to_grid(tf.cast(is_last, tf.float32))) > 0
        return [
            tf.where(is_blank, total + frame, DEAD),
            tf.where(is_blank, kept, extended + log_of(~rows.from_grid(taken))),
        ]

    def _bonus(self, run: Call, is_closing: Tensor) -> Tensor:
        """What each continuation adds to the score beyond the model's own probability."""
        decoder, lm = self.decoder, tf.zeros([run.rows.count, self.blank])
        if self.links:
            lm = decoder.lm_scale * tf.maximum(log_probs_of(run["lm"].placeholder, decoder.lm_input_type), DEAD)
        ending = 0.0 if decoder.lm_end_label is None else lm[:, decoder.lm_end_label, None]
        return tf.concat([lm + decoder.label_bonus, is_closing * ending], 1)
