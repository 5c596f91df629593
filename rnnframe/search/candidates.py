"""How a `choice` scores the continuations of each hypothesis: all of them, a shortlist, or one that is drawn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Literal

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref, refs_in
from rnnframe.core.config_code import config_code, dialect_of
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.losses.softmax import log_probs_of
from rnnframe.options import option
from rnnframe.search.beam import DEAD, Beam, Candidates, is_alive
from rnnframe.search.guide import Guide
from rnnframe.search.sampling import draw, gumbel_noise
from rnnframe.search.scorer import Scorer
from rnnframe.search.scorer_layers import summed_scores
from rnnframe.search.shortlist import Blocks, block_size, log_sum_exp
from rnnframe.search.steering import steered
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import take


class CandidateScoring(Layer):
    """The part of `Choice` that gives the `Candidates`, with the options that decide their scores."""

    beam_size: int = option(1, "The hypotheses kept for each sequence.", minimum=1, maximum=MAX_BEAM_SIZE)
    keep_beams: bool = option(False, "Give each hypothesis an equal share of the beam, so that none is dropped.")
    input_type: Literal["prob", "log_prob", "logits", "regression"] = option(
        "prob", 'What the input is. Under search, "regression" passes it on as it is.'
    )
    length_normalization: bool = option(True, "Rank ended hypotheses by their score per label.")
    length_normalization_exponent: float = option(1.0, "The power of the length that divides the score.")
    prob_scale: float = option(1.0, "Multiplies a label's log-probability.")
    base_beam_score_scale: float = option(1.0, "Multiplies the hypothesis's score so far.")
    random_sample_scale: float = option(0.0, "Multiplies Gumbel noise on the scores; 1 with a beam of 1 samples.")
    custom_score_combine: Callable | None = option(
        None, "Gives the candidates' scores [B, beam, labels] from `scores_in`, `scores_base`, `end_flags` and `t`."
    )
    explicit_search_sources: Ref | tuple[Ref, ...] | None = option(
        None, "Further inputs of `custom_score_combine`.", aliases=("explicit_search_source",)
    )
    cheating: bool | Literal["exclusive"] | None = option(
        False, 'Keep the target in the last place of the beam; "exclusive" keeps it out of the others.'
    )

    _source_type: str
    """What its source holds. That may be the logits, whatever `input_type` says."""

    @functools.cached_property
    def guide(self) -> Guide | None:
        """The search options, if they apply to this layer."""
        return Guide.of(self)

    @property
    def scorers(self) -> Mapping[str, Scorer]:
        return self.guide.scorers if self.guide and self.guide.choice == self.path else {}

    @property
    def normalizes_length(self) -> bool:
        return self.length_normalization and not (self.guide and self.guide.penalizes_length)

    def width(self, environment: Environment) -> Tensor:
        """The hypotheses that it keeps. Under search options this is a tensor."""
        return environment.fed["beam_size"] if self.guide else self.beam_size

    def _candidates(self, run: Call, beam: Beam) -> Candidates:
        classes, guide = self.input.dim, self.guide
        has_own_ranking = self.custom_score_combine or self.random_sample_scale or self.prob_scale <= 0
        needs_all = has_own_ranking or self.cheating or self.keep_beams
        may_shortlist = run.environment.policy.shortlists and not needs_all and not (guide and guide.samples)
        size = block_size(classes, self.beam_size) if classes and may_shortlist else None
        is_steered = guide and guide.choice == self.path and guide.changes_scores
        if size and not is_steered:
            return self._shortlisted(run, beam, size)
        source = beam.rows.lift(run.input)
        log_probs = self.log_probs(source.placeholder)
        if classes is None:  # The labels are positions in a sequence, as in hard attention.
            log_probs = masked(source.replace(placeholder=log_probs), DEAD).placeholder
        extra = None
        if guide and is_steered:
            log_probs, extra = steered(run, beam, guide, tf.maximum(log_probs, DEAD), self.prob_scale)
        if size:
            return self._shortlisted_totals(run, beam, log_probs, extra, size)
        label = tf.range(axis_size(log_probs, 1))[None]
        if guide and guide.samples:
            return self._drawn(run, beam, log_probs, extra)
        return self._scored(run, beam, label, axis_size(source.placeholder, 1), log_probs, extra=extra)

    def _best_blocks(self, run: Call, beam: Beam, blocks: Blocks, rough: Candidates) -> tuple[Tensor, ...]:
        """Each sequence's number of blocks, and the parents, labels and entries of those blocks."""
        number = self.width(run.environment)
        if self.guide:
            number *= 1 + len(self.guide.labels.ends) * self.guide.sets_aside
            number = tf.minimum(number, beam.rows.width * blocks.count)
        return number, *blocks.best(rough.scores, beam.rows, number)

    def _shortlisted(self, run: Call, beam: Beam, size: int) -> Candidates:
        given = run.input.placeholder
        blocks = Blocks(given, size)
        log_sum = tf.zeros_like(blocks.peaks[:, :1])
        if self._source_type == "logits":
            log_sum = log_sum_exp(given, blocks.peaks, run.environment.policy.in_xla)
        if not beam.rows.equals(run.rows):
            origins = beam.rows.index_in(run.rows)
            blocks.lift(origins)
            log_sum = take(log_sum, origins)
        rough = self._scored(run, beam, blocks.first_labels, blocks.classes, self._logarithm(blocks.peaks) - log_sum)
        number, parents, label, entries = self._best_blocks(run, beam, blocks, rough)
        log_probs = self._logarithm(entries) - take(log_sum, parents)
        return self._scored(run, beam, label, blocks.classes, log_probs, parents)._replace(width=number)

    def _shortlisted_totals(self, run: Call, beam: Beam, log_probs: Tensor, extra: Tensor, size: int) -> Candidates:
        blocks = Blocks(self.prob_scale * log_probs + extra, size)
        zeros = tf.zeros_like(blocks.peaks)
        rough = self._scored(run, beam, blocks.first_labels, blocks.classes, zeros, extra=blocks.peaks)
        number, parents, label, _ = self._best_blocks(run, beam, blocks, rough)
        index = parents[:, None] * blocks.classes + tf.minimum(label, blocks.classes - 1)
        log_probs, extra = (tf.gather(tf.reshape(x, [-1]), index) for x in (log_probs, extra))
        return self._scored(run, beam, label, blocks.classes, log_probs, parents, extra)._replace(width=number)

    def _drawn(self, run: Call, beam: Beam, log_probs: Tensor, extra: Tensor | None) -> Candidates:
        """One candidate for each sample."""
        extra = tf.zeros_like(log_probs) if extra is None else extra
        parents, label = draw(run, beam, self.prob_scale * log_probs + extra)
        label, classes = tf.where(tf.gather(beam.rows.finished, parents), 0, label)[:, None], axis_size(log_probs, 1)
        log_probs, extra = tf.gather(log_probs, parents), tf.gather(extra, parents)
        log_probs, extra = (tf.gather(x, label, batch_dims=1) for x in (log_probs, extra))
        return self._scored(run, beam, label, classes, log_probs, parents, extra)

    def _scored(
        self,
        run: Call,
        beam: Beam,
        label: Tensor,
        classes: Tensor,
        log_probs: Tensor,
        parents: Tensor = None,
        extra: Tensor = None,
    ) -> Candidates:
        """A row for each hypothesis, or for each of `parents`. Labels from `classes` on are padding.

        `extra` is what the search options add to each candidate's score.
        """

        def of_parent(tensor: Tensor) -> Tensor:
            return (tensor if parents is None else take(tensor, parents))[:, None]

        ended, base = of_parent(beam.rows.finished), of_parent(beam.rows.scores)
        # An ended hypothesis has one continuation, label 0, which costs nothing.
        only_zero, exists = tf.where(tf.equal(label, 0), 0.0, DEAD), label < classes
        log_probs = tf.where(ended, only_zero, tf.where(exists, tf.maximum(log_probs, DEAD), DEAD))
        if beam.closing is not None and self.guide and self.scorers:
            ending = Data.of([BATCH], placeholder=summed_scores(run, self.guide)[1], rows=run.rows)
            is_closing, ending = (beam.rows.lift(x).placeholder for x in (beam.closing, ending))
            base += of_parent(tf.where(is_closing, ending, 0.0))
        if self.normalizes_length:
            step, grows = beam.step, ended
            if self.guide and beam.in_prompt is not None:
                step -= of_parent(self.guide.prompt_lengths(run.environment, run.environment.sequence_of(beam.rows)))
            step = tf.cast(tf.maximum(step, 1), tf.float32)
            if beam.closing is not None:  # A step in which hypotheses only get their score for ending does not count.
                is_over = tf.reduce_all(beam.rows.to_grid(beam.rows.finished), 1)
                grows &= ~of_parent(tf.gather(is_over, beam.rows.index_in(beam.rows.sequences)))
            base = tf.where(grows, base * ((step + 1) / step) ** self.length_normalization_exponent, base)
        if self.custom_score_combine:
            scores = self._custom_scores(run, beam, log_probs, base)
        else:
            scores = self.base_beam_score_scale * base + self.prob_scale * log_probs
        if extra is not None:
            scores += tf.where(ended, 0.0, extra)
        if self.random_sample_scale and parents is None:
            scores += tf.where(ended, 0.0, self.random_sample_scale * gumbel_noise(run, beam.rows, classes))
        scores = tf.ensure_shape(tf.where(is_alive(base) & is_alive(log_probs), scores, DEAD), log_probs.shape)
        return Candidates(tf.where(ended | ~exists, 0, label), log_probs, scores, parents)

    def log_probs(self, scores: Tensor) -> Tensor:
        """Those of all labels, from the input."""
        return log_probs_of(scores, self._source_type)

    def _logarithm(self, scores: Tensor) -> Tensor:
        """Some entries of the input in log space. Logits stay as they are."""
        return safe_log(scores) if self._source_type == "prob" else scores

    def _custom_scores(self, run: Call, beam: Beam, log_probs: Tensor, base: Tensor) -> Tensor:
        rows = beam.rows
        dialect = dialect_of(self)
        layer = dialect.layer(self, run)
        layer.cheating = self.cheating
        layer.explicit_search_sources = [
            dialect.layer(self.links[name], run, rows.lift(run[name])) for name in refs_in(self.explicit_search_sources)
        ]
        assert self.custom_score_combine is not None
        with config_code("its 'custom_score_combine'"):
            scores = dialect.function(self.custom_score_combine)(
                layer=layer,
                scores_in=rows.to_grid(log_probs),
                scores_base=rows.to_grid(base),
                end_flags=rows.to_grid(rows.finished),
                t=beam.step,
                batch_dim=rows.sequences.count,
                scores_beam_in=rows.width,
                base_beam_in=rows.width,
            )
        return tf.reshape(scores, tf.shape(log_probs))
