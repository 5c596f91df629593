"""`choice`: the layer that picks labels under search."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref, refs_in
from rnnframe.core.config_code import config_code, dialect_of
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.losses.softmax import log_probs_of
from rnnframe.network.entries import class_of, with_subnetworks
from rnnframe.options import Configurable, option
from rnnframe.search.beam import DEAD, Beam, Candidates, is_alive
from rnnframe.search.ensemble import MeanProbability, exact_scores
from rnnframe.search.guide import Guide
from rnnframe.search.joint_labels import best_combinations
from rnnframe.search.sampling import draw, gumbel_noise
from rnnframe.search.scorer import Scorer
from rnnframe.search.scorer_layers import scorer_links, summed_scores
from rnnframe.search.shortlist import Blocks, block_size, log_sum_exp
from rnnframe.search.steering import steered
from rnnframe.tensor.data import Data, axis_size, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import along, masked
from rnnframe.tensor.rows import Rows, take


class ScheduledSampling(Configurable):
    option_noun = "key of 'scheduled_sampling'"

    gold_mixin_prob: float = option(0.0, "The chance that a step takes the target.", minimum=0, maximum=1)


@register_layer_class
class Choice(Layer):
    """Under search, extends each hypothesis by a label and keeps the best. Otherwise it gives the target's label.

    With several sources and a `target` for each, it picks a label from each at once, by the sum of their log-scores.

    Output: a label [B]; for "regression" like the input. The labels of the sources are "NAME/out_0", "NAME/out_1", ...
    """

    layer_class = "choice"
    chooses_labels = True
    differs_under_search = True
    defines_type = True
    ignored_options = {"control_dependencies_on_output": "it only adds checks"}

    beam_size: int = option(1, "The hypotheses kept for each sequence.", minimum=1, maximum=MAX_BEAM_SIZE)
    keep_beams: bool = option(False, "Give each hypothesis an equal share of the beam, so that none is dropped.")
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
    explicit_search_sources: Ref | tuple[Ref, ...] | None = option(
        None, "Further inputs of `custom_score_combine`.", aliases=("explicit_search_source",)
    )
    source_beam_sizes: tuple[int, ...] | None = option(
        None, "For each of several sources, how many of its best labels are combined. Default: `beam_size`.", minimum=1
    )
    add_to_beam_scores: bool | None = option(
        None, "Whether the target's score counts for a hypothesis, where a search meets `search=False`. Default: yes."
    )
    cheating: bool | Literal["exclusive"] | None = option(
        False, 'Keep the target in the last place of the beam; "exclusive" keeps it out of the others.'
    )
    scheduled_sampling: bool | Mapping[str, Any] | None = option(
        None, 'In training, draw the label from the input: True, or `{"gold_mixin_prob": chance of the target}`.'
    )

    blank: int | None = None
    """The class that emits no label, if the layer itself knows one."""
    scores_target = False
    """Whether it gives the target's label, and adds that label's score to the beam of another choice."""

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

    def link(self) -> None:
        searches = self.scope.search if self.search is None else self.search
        key = self.common.target_key
        self.prunes = searches and self.input_type != "regression"
        self.samples = bool(self.scheduled_sampling and self.scope.training and not searches)
        sampling = self.scheduled_sampling if isinstance(self.scheduled_sampling, Mapping) else {}
        self.gold_chance = ScheduledSampling(sampling).gold_mixin_prob
        may_score = self.scope.search and not searches and self.input_type != "regression"
        self.scores_target = may_score and self.add_to_beam_scores is not False and self._loop_has_beam()
        self.selects_rows = self.prunes or self.scores_target
        self.varies_by_step = self.selects_rows or self.samples
        self.reads_beam = bool(self.custom_score_combine)
        self.peeks_at_targets = self.prunes and bool(self.cheating)
        if key is None and (self.peeks_at_targets or not searches):
            raise ConfigError("expected a 'target', whose labels it gives outside search")
        targets = self.links if self.peeks_at_targets or not searches else self.template_links
        targets.update({_target_link(index): self.scope.target(key) for index, key in enumerate(self._target_keys)})
        if not (searches or self.samples or self.scores_target):
            return  # What only the search reads, such as a language model, is not built and owns no parameters.
        sources = [self.scope.resolve(name) for name in self.source_names()]
        self.compiles = self.custom_score_combine is None
        if len(sources) != self.factors:
            raise ConfigError(f"expected one source for each 'target', found {len(sources)} for {self.factors}")
        if self.factors > 1:
            self._link_further_sources(sources)
        source, self._source_type = exact_scores(sources[0], self.input_type)
        if self.guide and self.guide.members and self.guide.choice == self.path:
            source = self.scope.add(MeanProbability(self, sources[0], self.input_type, self.guide.members))
            self._source_type = "log_prob"
        self.source_layers, self.reads_logits = [source], self._source_type == "logits"
        self.links.update({name: self.scope.resolve(name) for name in refs_in(self.explicit_search_sources)})
        self.draws_by_position = self.prunes and bool(self.random_sample_scale or (self.guide and self.guide.samples))
        if self.guide and self.scorers:
            self.links |= scorer_links(self, self.guide)

    def _loop_has_beam(self) -> bool:
        unit = self.scope
        while unit.owner and unit.owner.scope.loop is unit.loop:
            unit = unit.owner.scope
        choices = [entry for entry in with_subnetworks(unit.net_dict.values()) if class_of(entry).chooses_labels]
        return self.in_loop and any(entry.get("search") is not False for entry in choices)

    @property
    def _target_keys(self) -> tuple[str, ...]:
        target = self.common.target or ()
        return (target,) if isinstance(target, str) else target

    @property
    def factors(self) -> int:
        """The number of labels that it picks at once."""
        return len(self._target_keys) or len(self.source_names())

    def _link_further_sources(self, sources: list[Layer]) -> None:
        guide = self.guide
        is_steered = guide and (guide.changes_scores or guide.samples or guide.sets_aside or guide.members)
        if is_steered or self.cheating or self.custom_score_combine or self.input_type == "regression":
            raise ConfigError(
                "expected one 'target' with 'cheating', 'custom_score_combine', \"regression\" "
                "or search options that change the scores"
            )
        if self.source_beam_sizes and len(self.source_beam_sizes) != len(sources):
            raise ConfigError(f"expected {len(sources)} 'source_beam_sizes', found {len(self.source_beam_sizes)}")
        exact = [exact_scores(source, self.input_type) for source in sources]
        self.links |= {f"scores {index}": layer for index, (layer, _) in enumerate(exact)}
        self._source_types = [kind for _, kind in exact]

    def sub_output_names(self) -> Iterable[str]:
        return [f"out_{index}" for index in range(self.factors)] if self.factors > 1 else []

    def guess(self) -> Guess | None:
        target = self.links.get("target") or self.template_links.get("target")
        if target and target.is_planned:
            return Confidence.CERTAIN, target.output
        width = self.common.width
        return (Confidence.CERTAIN, Data.of([BATCH], **labels(width))) if width and self.prunes else super().guess()

    def plan(self) -> Data:
        for index, name in enumerate(self.sub_output_names()):
            self.declare_sub_output(name, self._label_template(index))
        return self._label_template(0)

    def _label_template(self, index: int) -> Data:
        target = self.template(_target_link(index)) if self._target_keys else None
        if not self.source_layers:
            return self.template(_target_link(index))
        scores = self.template(f"scores {index}") if index else self.input
        if self.input_type == "regression":
            return scores
        if scores.feature_dim is None or len(scores.dims) != 2 or (target and target.dim not in (None, scores.dim)):
            size = target.dim if target else "labels"
            raise ConfigError(f"expected a score for each label, as [B, {size}], found {scores}")
        if self.factors > 1 and scores.dim is None:
            raise ConfigError(f"expected a fixed number of labels in each of several sources, found {scores}")
        return Data.of([BATCH], **labels(scores.dim))

    def hypotheses(self) -> int | None:
        return self.beam_size if self.prunes else super().hypotheses()

    def call(self, run: Call) -> Data | Tensor:
        if self.factors > 1:
            found = self._pruned_jointly(run) if self.prunes else self._given_labels(run)
            for name, label in zip(self.sub_output_names(), found, strict=True):
                run.emit(name, label)
            return found[0]
        if self.samples or self.scores_target:
            return self._given_labels(run)[0]
        if not self.prunes:
            return run.input if self.source_layers else run["target"]
        beam = Beam.of(run)
        rows = beam.rows
        candidates = self._candidates(run, beam)
        candidates = beam.shared_equally(candidates, self.width(run.environment)) if self.keep_beams else candidates
        gold = None
        if self.cheating:  # The target's hypothesis is the last of the beam, or in the first step the only one.
            place = tf.where(beam.step > 0, rows.width - 1, 0)
            label = tf.where(rows.finished, 0, tf.cast(rows.lift(run["target"]).placeholder, tf.int32))
            gold = place * axis_size(candidates.scores, 1) + tf.gather(rows.to_grid(label), place, axis=1)
        set_aside = self.guide.labels.ends if self.guide and self.guide.sets_aside else ()
        chosen = beam.prune(candidates, self.width(run.environment), gold, self.cheating == "exclusive", set_aside)
        return self.output.replace(placeholder=chosen, rows=beam.rows)

    def _all_log_probs(self, run: Call, rows: Rows) -> list[Tensor]:
        if self.factors == 1:
            return [self.log_probs(rows.lift(run.input).placeholder)]
        scores = (rows.lift(run[f"scores {index}"]).placeholder for index in range(self.factors))
        return list(map(log_probs_of, scores, self._source_types))

    def _pruned_jointly(self, run: Call) -> list[Data]:
        beam = Beam.of(run)
        before, each = beam.rows, self._all_log_probs(run, beam.rows)
        counts = self.source_beam_sizes or [self.beam_size] * len(each)
        log_probs, combined = best_combinations(each, [min(n, x.shape[1]) for n, x in zip(counts, each, strict=True)])
        size = axis_size(log_probs, 1)
        candidates, width = self._scored(run, beam, tf.range(size)[None], size, log_probs), self.width(run.environment)
        place = beam.prune(beam.shared_equally(candidates, width) if self.keep_beams else candidates, width)
        parents = beam.rows.index_in(before)
        index, ended = tf.stack([parents, place], 1), tf.gather(before.finished, parents)
        chosen = (tf.where(ended, 0, tf.gather_nd(label, index)) for label in combined)
        return [Data.of([BATCH], "int32", placeholder=label, rows=beam.rows) for label in chosen]

    def _given_labels(self, run: Call) -> list[Data]:
        """The targets' labels, or under scheduled sampling some that are drawn. Under search their scores count."""
        targets = [run[_target_link(index)] for index in range(self.factors)]
        if self.samples:
            return self._sampled(run, targets)
        beam = run.environment.search
        if not (self.scores_target and isinstance(beam, Beam)):
            return targets
        given = (tf.cast(beam.rows.lift(target).placeholder, tf.int32) for target in targets)
        pairs = zip(self._all_log_probs(run, beam.rows), given, strict=True)
        log_prob = tf.add_n([tf.gather(scores, label, batch_dims=1) for scores, label in pairs])
        beam.add(log_prob, self.prob_scale)
        return [beam.rows.lift(target) for target in targets]

    def _candidates(self, run: Call, beam: Beam) -> Candidates:
        classes, guide = self.input.dim, self.guide
        needs_all = self.custom_score_combine or self.random_sample_scale or self.cheating or self.prob_scale <= 0
        needs_all = needs_all or self.keep_beams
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
        if self.reads_logits:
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
        return tf.nn.log_softmax(scores) if self.reads_logits else self._logarithm(scores)

    def _logarithm(self, scores: Tensor) -> Tensor:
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

    def _sampled(self, run: Call, targets: list[Data]) -> list[Data]:
        drawn = [run.input.placeholder]
        if self.input_type != "regression":
            noisy = (x - safe_log(-safe_log(run.uniform(tf.shape(x)))) for x in self._all_log_probs(run, run.rows))
            drawn = [tf.argmax(scores, -1, tf.int32) for scores in noisy]
        takes_gold = along(targets[0], BATCH, run.uniform([run.rows.count]) < self.gold_chance)
        return [
            target.with_placeholder(tf.where(takes_gold, tf.cast(target.placeholder, own.dtype), own))
            for target, own in zip(targets, drawn, strict=True)
        ]


def pruning_choices(layers: Iterable[Layer]) -> list[Choice]:
    """Those of `layers` that search, and do not give the target's label."""
    return [layer for layer in layers if isinstance(layer, Choice) and layer.prunes]


def _target_link(index: int) -> str:
    return f"target {index}" if index else "target"
