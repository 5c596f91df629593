"""What the search options add to the scores of a `choice`: the scorers' sum, and labels that are forced."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.lazy import Tensor, tf
from rnnframe.search.beam import DEAD, Beam, is_alive
from rnnframe.search.constraints import NO_LABEL, label_at
from rnnframe.search.guide import Guide
from rnnframe.search.scorer import Scorer
from rnnframe.search.scorer_layers import summed_scores
from rnnframe.search.whisper_rules import with_detected_language
from rnnframe.tensor.rows import Hypotheses


def steered(run: Call, beam: Beam, guide: Guide, log_probs: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The log-probabilities that count, and what to add to `scale` times them. Both are [hypotheses, classes]."""
    environment, rows = run.environment, beam.rows
    extra = tf.zeros_like(log_probs)
    if guide.scorers:
        extra = summed_scores(run, guide)[0]
        extra = extra if run.rows is rows else tf.gather(extra, rows.index_in(run.rows))
    if "ctc_scale" in guide.numbers:  # The decoder's weight is what the CTC output leaves.
        extra -= environment.fed["ctc_scale"] * scale * log_probs
    for scorer in guide.scorers.values():
        if type(scorer).revision is not Scorer.revision:
            extra = tf.maximum(extra + scorer.revision(guide.labels, scale * log_probs + extra), DEAD)
    if not guide.forces_labels:
        return log_probs, extra
    sequence = environment.sequence_of(rows)
    produced = beam.step - guide.prompt_lengths(environment, sequence)
    forced = tf.fill([rows.count], NO_LABEL)
    if "first_labels" in guide.numbers:
        first = environment.fed["first_labels"][0]
        forced = tf.gather(first, tf.clip_by_value(produced, 0, tf.size(first) - 1))
    if "force_end" in guide.numbers:
        forced = tf.where(beam.step + 1 >= tf.gather(beam.limits, sequence), guide.labels.ends[0], forced)
    if "prompt" in guide.numbers:
        prompt = label_at(guide.prompts(environment, sequence), tf.fill([rows.count], beam.step))
        if "languages" in guide.numbers:
            prompt = with_detected_language(prompt, log_probs, environment.fed["languages"])
        forced = tf.where(produced < 0, prompt, forced)
        log_probs = tf.where(produced[:, None] < 0, 0.0, log_probs)
    at_no_cost = tf.where(tf.equal(forced[:, None], tf.range(guide.labels.size)), -scale * log_probs, DEAD)
    return log_probs, tf.where(tf.equal(forced, NO_LABEL)[:, None], extra, at_no_cost)


def best_that_can_end(rows: Hypotheses, scores: Tensor, ending: Tensor) -> Tensor:
    """Marks each sequence's best hypothesis that the scorers allow to end.

    A search over frames keeps it whatever its rank, as the frames may stop while all others are within a word.
    """
    can_end = is_alive(ending) & is_alive(scores)
    best = tf.argmax(rows.to_grid(tf.where(can_end, scores, DEAD)), 1, tf.int32)
    return can_end & rows.from_grid(tf.equal(tf.range(rows.width), best[:, None]))
