"""The layers of a search: `choice` picks labels, and `decide` picks the best hypothesis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.config_code import config_code, dialect_of
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.options import Configurable, option
from rnnframe.search.beam import DEAD, Beam, Candidates, is_alive
from rnnframe.search.shortlist import Blocks, block_size
from rnnframe.tensor.data import Data, axis_size, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import along, masked
from rnnframe.tensor.rows import Hypotheses, map_rows, take


class ScheduledSampling(Configurable):
    option_noun = "key of 'scheduled_sampling'"

    gold_mixin_prob: float = option(0.0, "The chance that a step takes the target.", minimum=0, maximum=1)


@register_layer_class
class Choice(Layer):
    """Under search, extends each hypothesis by a label and keeps the best. Otherwise it gives the target's label.

    Output: a label [B]; for "regression" like the input.
    """

    layer_class = "choice"
    chooses_labels = True
    differs_under_search = True
    defines_type = True
    ignored_options = {
        "keep_beams": "each choice continues from the one before it",
        "control_dependencies_on_output": "it only adds checks",
    }

    beam_size: int = option(1, "The hypotheses kept for each sequence.", minimum=1, maximum=MAX_BEAM_SIZE)
    search: bool | None = option(None, "Search always, or never. Default: when the network does.")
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
    explicit_search_sources: tuple[Ref, ...] | None = option(None, "Further inputs of `custom_score_combine`.")
    cheating: bool | Literal["exclusive"] | None = option(
        False, 'Keep the target in the last place of the beam; "exclusive" keeps it out of the others.'
    )
    scheduled_sampling: bool | Mapping[str, Any] | None = option(
        None, 'In training, draw the label from the input: True, or `{"gold_mixin_prob": chance of the target}`.'
    )

    def link(self) -> None:
        searches = self.scope.search if self.search is None else self.search
        key = self.common.target_key
        self.prunes = searches and self.input_type != "regression"
        self.samples = bool(self.scheduled_sampling and self.scope.training and not searches)
        sampling = self.scheduled_sampling if isinstance(self.scheduled_sampling, Mapping) else {}
        self.gold_chance = ScheduledSampling(sampling).gold_mixin_prob
        self.selects_rows, self.varies_by_step = self.prunes, self.prunes or self.samples
        self.peeks_at_targets = self.prunes and bool(self.cheating)
        if isinstance(self.common.target, tuple) and len(self.common.target) > 1:
            raise ConfigError("expected one 'target'; use a 'choice' layer for each")
        if key is None and (self.peeks_at_targets or not searches):
            raise ConfigError("expected a 'target', whose labels it gives outside search")
        if key is not None:
            reads_target = self.peeks_at_targets or not searches
            (self.links if reads_target else self.template_links)["target"] = self.scope.target(key)
        if not (searches or self.samples):
            return  # What only the search reads, such as a language model, is not built and owns no parameters.
        sources = [self.scope.resolve(name) for name in self.source_names()]
        self.compiles = self.custom_score_combine is None
        if len(sources) != 1:
            raise ConfigError(f"expected one source, found {len(sources)}")
        exact = {"prob": "before_softmax", "log_prob": "before_log_softmax"}.get(self.input_type)
        logits = sources[0].find_sub_output(exact) if exact else None
        self.reads_logits = bool(logits) or self.input_type == "logits"
        self.source_layers = [logits or sources[0]]
        self.links.update({name: self.scope.resolve(name) for name in self.explicit_search_sources or ()})

    def guess(self) -> Guess | None:
        target = self.links.get("target") or self.template_links.get("target")
        if target and target.is_planned:
            return Confidence.CERTAIN, target.output
        width = self.common.width
        return (Confidence.CERTAIN, Data.of([BATCH], **labels(width))) if width and self.prunes else super().guess()

    def plan(self) -> Data:
        target = self.template("target") if "target" in {*self.links, *self.template_links} else None
        if not self.source_layers:
            return self.template("target")
        if self.input_type == "regression":
            return self.input
        scores = self.input
        if scores.feature_dim is None or len(scores.dims) != 2 or (target and target.dim not in (None, scores.dim)):
            size = target.dim if target else "labels"
            raise ConfigError(f"expected a score for each label, as [B, {size}], found {self.input}")
        return Data.of([BATCH], **labels(self.input.dim))

    def hypotheses(self) -> int | None:
        return self.beam_size if self.prunes else super().hypotheses()

    def call(self, run: Call) -> Data | Tensor:
        if self.samples:
            return self._sampled(run)
        if not self.prunes:
            return run.input if self.source_layers else run["target"]
        beam = Beam.of(run)
        rows = beam.rows
        candidates = self._candidates(run, beam)
        gold = None
        if self.cheating:  # The target's hypothesis is the last of the beam, or in the first step the only one.
            place = tf.where(beam.step > 0, rows.width - 1, 0)
            label = tf.where(rows.finished, 0, tf.cast(rows.lift(run["target"]).placeholder, tf.int32))
            gold = place * axis_size(candidates.scores, 1) + tf.gather(rows.to_grid(label), place, axis=1)
        chosen = beam.prune(candidates, self.beam_size, gold, self.cheating == "exclusive")
        return self.output.replace(placeholder=chosen, rows=beam.rows)

    def _candidates(self, run: Call, beam: Beam) -> Candidates:
        source, classes = beam.rows.lift(run.input), self.input.dim
        needs_all = self.custom_score_combine or self.random_sample_scale or self.cheating or self.prob_scale <= 0
        may_shortlist = run.environment.policy.shortlists and not needs_all
        if classes and may_shortlist and (size := block_size(classes, self.beam_size)):
            return self._shortlisted(run, beam, source.placeholder, size)
        log_probs = self.log_probs(source.placeholder)
        if classes is None:  # The labels are positions in a sequence, as in hard attention.
            log_probs = masked(source.replace(placeholder=log_probs), DEAD).placeholder
        if (missing := self.beam_size - (classes or 1)) > 0:
            log_probs = tf.pad(log_probs, [[0, 0], [0, missing]], constant_values=DEAD)
        label = tf.range(axis_size(log_probs, 1))[None]
        return self._scored(run, beam, label, axis_size(source.placeholder, 1), log_probs)

    def _shortlisted(self, run: Call, beam: Beam, given: Tensor, size: int) -> Candidates:
        blocks = Blocks(given, size)
        log_sum = _log_sum(given, blocks.peaks) if self.reads_logits else tf.zeros_like(blocks.peaks[:, :1])
        rough = self._scored(run, beam, blocks.first_labels, blocks.classes, self._logarithm(blocks.peaks) - log_sum)
        parents, label, entries = blocks.best(rough.scores, beam.rows, self.beam_size)
        return self._scored(
            run, beam, label, blocks.classes, self._logarithm(entries) - take(log_sum, parents), parents
        )

    def _scored(
        self, run: Call, beam: Beam, label: Tensor, classes: Tensor, log_probs: Tensor, parents: Tensor = None
    ) -> Candidates:
        """A row for each hypothesis, or for each of `parents`. Labels from `classes` on are padding."""
        ended, base = (
            (x if parents is None else take(x, parents))[:, None] for x in (beam.rows.finished, beam.rows.scores)
        )
        # An ended hypothesis has one continuation, label 0, which costs nothing.
        only_zero, exists = tf.where(tf.equal(label, 0), 0.0, DEAD), label < classes
        log_probs = tf.where(ended, only_zero, tf.where(exists, tf.maximum(log_probs, DEAD), DEAD))
        if self.length_normalization:
            step = tf.cast(tf.maximum(beam.step, 1), tf.float32)
            base = tf.where(ended, base * ((step + 1) / step) ** self.length_normalization_exponent, base)
        if self.custom_score_combine:
            scores = self._custom_scores(run, beam, log_probs[:, :classes], base)
            scores = tf.pad(scores, [[0, 0], [0, axis_size(log_probs, 1) - classes]])
        else:
            scores = self.base_beam_score_scale * base + self.prob_scale * log_probs
        if self.random_sample_scale:
            scores += tf.where(ended, 0.0, self.random_sample_scale * _gumbel(run, scores))
        scores = tf.ensure_shape(tf.where(is_alive(base) & is_alive(log_probs), scores, DEAD), log_probs.shape)
        return Candidates(tf.where(ended | ~exists, 0, label), log_probs, scores, parents)

    def log_probs(self, scores: Tensor) -> Tensor:
        """Those of all labels, from the input."""
        return tf.nn.log_softmax(scores) if self.reads_logits else self._logarithm(scores)

    def _logarithm(self, scores: Tensor) -> Tensor:
        return safe_log(scores) if self.input_type == "prob" and not self.reads_logits else scores

    def _custom_scores(self, run: Call, beam: Beam, log_probs: Tensor, base: Tensor) -> Tensor:
        rows = beam.rows
        dialect = dialect_of(self)
        layer = dialect.layer(self, run)
        layer.cheating = self.cheating
        layer.explicit_search_sources = [
            dialect.layer(self.links[name], run, rows.lift(run[name])) for name in self.explicit_search_sources or ()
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

    def _sampled(self, run: Call) -> Tensor:
        target, drawn = run["target"], run.input.placeholder
        if self.input_type != "regression":
            drawn = tf.argmax(self._logarithm(drawn) + _gumbel(run, drawn), -1, tf.int32)
        takes_gold = along(target, BATCH, run.uniform([run.rows.count]) < self.gold_chance)
        return tf.where(takes_gold, tf.cast(target.placeholder, drawn.dtype), drawn)


def _log_sum(logits: Tensor, best: Tensor) -> Tensor:
    """The softmax's log-denominator. `best` holds each row's maximum."""
    top = tf.stop_gradient(tf.reduce_max(best, 1, keepdims=True))
    return top + tf.math.log(tf.reduce_sum(tf.exp(logits - top), 1, keepdims=True))


def _gumbel(run: Call, like: Tensor) -> Tensor:
    return -safe_log(-safe_log(run.uniform(tf.shape(like))))


@register_layer_class
class Decide(Layer):
    """Each sequence's best hypothesis. Outside search it passes its input on.

    Output: like the input, without the beam. The sub-output "score" holds the hypothesis's score.
    """

    layer_class = "decide"
    differs_under_search = True
    selects_rows = True

    length_normalization: bool = option(False, "Rank by score divided by length.")

    def hypotheses(self) -> int | None:
        return None

    def sub_output_names(self) -> Iterable[str]:
        return ["score"]

    def plan(self) -> Data:
        self.declare_sub_output("score", Data.of([BATCH]))
        return self.input

    def call(self, run: Call) -> Data:
        source, rows = run.input, run.rows
        if not isinstance(rows, Hypotheses):
            run.emit("score", tf.zeros([rows.count]))
            return source
        best = tf.range(rows.sequences.count) * rows.width + self.best_places(source, rows)
        run.emit("score", Data.of([BATCH], placeholder=take(rows.scores, best), rows=rows.sequences))
        return map_rows(source, lambda tensor: take(tensor, best), rows.sequences)

    def best_places(self, source: Data, rows: Hypotheses) -> Tensor:
        scores = rows.scores
        if self.length_normalization:
            # An empty hypothesis has no score per label, and loses to any other.
            scores /= tf.maximum(tf.cast(source.lengths_of(source.time), tf.float32), 1e-6)
        return tf.argmax(rows.to_grid(scores), 1, tf.int32)


@register_layer_class
class ChoiceGetBeamScores(Layer):
    """The score of each of the input's hypotheses.

    Output: [B].
    """

    layer_class = "choice_get_beam_scores"

    def plan(self) -> Data:
        return Data.of([BATCH])

    def call(self, run: Call) -> Tensor:
        if not isinstance(run.rows, Hypotheses):
            raise ConfigError("expected an input that comes from a search, such as 'extra.search:output'")
        return run.rows.scores
