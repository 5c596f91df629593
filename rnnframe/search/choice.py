"""`choice`: the layer that picks labels under search."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rnnframe.core.activations import safe_log
from rnnframe.core.call import Call
from rnnframe.core.common_options import refs_in
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.losses.softmax import log_probs_of
from rnnframe.network.entries import class_of, with_subnetworks
from rnnframe.options import Configurable, option
from rnnframe.search.beam import Beam
from rnnframe.search.candidates import CandidateScoring
from rnnframe.search.ensemble import MeanProbability, exact_scores
from rnnframe.search.joint_labels import best_combinations
from rnnframe.search.scorer_layers import scorer_links
from rnnframe.tensor.data import Data, axis_size, labels
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import along
from rnnframe.tensor.rows import Rows


class ScheduledSampling(Configurable):
    option_noun = "key of 'scheduled_sampling'"

    gold_mixin_prob: float = option(0.0, "The chance that a step takes the target.", minimum=0, maximum=1)


@register_layer_class
class Choice(CandidateScoring):
    """Under search, extends each hypothesis by a label and keeps the best. Otherwise it gives the target's label.

    With several sources and a `target` for each, it picks a label from each at once, by the sum of their log-scores.

    Output: a label [B]; for "regression" like the input. The labels of the sources are "NAME/out_0", "NAME/out_1", ...
    """

    layer_class = "choice"
    chooses_labels = True
    differs_under_search = True
    defines_type = True
    ignored_options = {"control_dependencies_on_output": "it only adds checks"}

    search: bool | None = option(None, "Search always, or never. Default: when the network does.")
    source_beam_sizes: tuple[int, ...] | None = option(
        None, "For each of several sources, how many of its best labels are combined. Default: `beam_size`.", minimum=1
    )
    add_to_beam_scores: bool | None = option(
        None, "Whether the target's score counts for a hypothesis, where a search meets `search=False`. Default: yes."
    )
    scheduled_sampling: bool | Mapping[str, Any] | None = option(
        None, 'In training, draw the label from the input: True, or `{"gold_mixin_prob": chance of the target}`.'
    )

    blank: int | None = None
    """The class that emits no label, if the layer itself knows one."""
    scores_target = False
    """Whether it gives the target's label, and adds that label's score to the beam of another choice."""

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
        self.source_layers = [source]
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
        width = self.width(run.environment)
        log_probs, combined = best_combinations(each, self.source_beam_sizes or [width] * len(each))
        size = axis_size(log_probs, 1)
        candidates = self._scored(run, beam, tf.range(size)[None], size, log_probs)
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
