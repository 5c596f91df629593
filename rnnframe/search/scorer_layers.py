"""Each scorer as a stateful layer of the searching loop, so that its state follows the beam, compiles and exports."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer
from rnnframe.core.scope import Place, Scope
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.network.scopes import NetScope
from rnnframe.search.beam import DEAD
from rnnframe.search.constraints import Constraint
from rnnframe.search.guide import Guide
from rnnframe.search.network_scorers import NetworkScorer
from rnnframe.search.scorer import ScorerInputs, State
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.labels import label_count
from rnnframe.tensor.rows import Hypotheses

UNUSED = "#unused"


def scorer_links(choice: Layer, guide: Guide) -> dict[str, Layer]:
    """Make the layers of the guide's scorers beside a choice, and give the links that the choice must add."""
    links: dict[str, Layer] = {}
    for name in guide.scorers:
        layer = choice.scope.add(ScorerLayer(name, choice, guide))
        links |= {f"scorer:{name}": layer, f"end:{name}": layer.sub_output("end")}
    return links


def scorer_networks(choice: Layer) -> list[Layer]:
    """The outputs of the networks that score beside a choice, and read its labels themselves."""
    scorers = [layer for layer in choice.links.values() if isinstance(layer, ScorerLayer)]
    return [layer.links["network"] for layer in scorers if isinstance(layer.scorer, NetworkScorer)]


def summed_scores(run: Call, guide: Guide) -> tuple[Tensor, Tensor]:
    """From a choice's `scorer_links`: what each class adds, [rows, classes], and what ending adds, [rows].

    The blank adds nothing, and an end label adds what ending does.
    """
    by_label, ending = (
        tf.add_n([run[f"{kind}:{name}"].placeholder for name in guide.scorers]) for kind in ("scorer", "end")
    )
    classes = tf.range(guide.labels.size)
    if guide.labels.ends:
        at_end = ending[:, None]
        if len(guide.labels.ends) > 1:  # A constraint may allow one end label and forbid another.
            at_end += sum(
                run[f"scorer:{name}"].placeholder for name, x in guide.scorers.items() if isinstance(x, Constraint)
            )
        by_label = tf.where(tf.reduce_any(tf.equal(classes[:, None], guide.labels.ends), 1), at_end, by_label)
    if guide.labels.blank is not None:
        by_label = tf.where(tf.equal(classes, guide.labels.blank), 0.0, by_label)
    return tf.maximum(by_label, DEAD), tf.maximum(ending, DEAD)


class AfterChoice(Layer):
    """A layer of one scorer, which reads the label that the choice picked in the step before."""

    takes_sources = False

    def __init__(self, name: str, choice: Layer, guide: Guide, role: str = "") -> None:
        super().__init__(f"{choice.name}:{name}{role}", {}, choice.scope)
        self.choice, self.guide, self.scorer_name, self.scorer = choice, guide, name, guide.scorers[name]

    def link(self) -> None:
        loop = self.enclosing_loop
        self.links = {"label": loop.previous(self.choice, self.scope), "step": loop.step_index()}

    def previous_label(self, run: Call) -> tuple[Tensor, Tensor, Tensor]:
        """A valid label for each row, whether the scorer is at its start, and whether it must advance by the label."""
        label, step, blank = run["label"].placeholder, run["step"].placeholder, self.guide.labels.blank
        if not self.scorer.reads_prompt:
            step -= self.guide.prompt_lengths(run.environment, run.environment.sequence_of(run.rows))
        is_new = step > 0
        if blank is not None:
            is_new &= tf.not_equal(label, blank)
        return tf.where(is_new, label, int(blank == 0)), tf.equal(step, 0), is_new


class StepNetworkLabel(AfterChoice):
    """What a scorer's `step_network` reads."""

    layer_class = "scorer_label"

    def guess(self) -> Guess | None:
        return Confidence.CERTAIN, self.plan()

    def plan(self) -> Data:
        return Data.of([BATCH], **labels(label_count(self.guide.labels.size, self.guide.labels.blank)))

    def call(self, run: Call) -> Tensor:
        label, is_start, _ = self.previous_label(run)
        return tf.where(is_start, self.scorer.start_label(self.guide.labels), label)


class StepNetworkGate(AfterChoice):
    """Whether a scorer's `step_network` runs in this step."""

    layer_class = "scorer_gate"

    def guess(self) -> Guess | None:
        return Confidence.CERTAIN, self.plan()

    def plan(self) -> Data:
        return Data.of([BATCH], "bool")

    def call(self, run: Call) -> Tensor:
        _, is_start, is_new = self.previous_label(run)
        return is_start | is_new


class ScorerLayer(AfterChoice):
    """Advances a scorer by the last label, and gives its scores for the next. The sub-output "end" scores ending."""

    layer_class = "scorer"
    varies_by_step = True
    reads_beam = True

    def link(self) -> None:
        super().link()
        assert isinstance(self.scope, NetScope)
        outermost = self.scope.outermost
        self.read_layers = {key: outermost.resolve(name) for key, name in self.scorer.reads().items()}
        self.links |= {f"reads:{key}": layer for key, layer in self.read_layers.items()}
        if isinstance(self.scorer, NetworkScorer):
            self.links["network"] = self.scorer.network.beside(self.choice)
        elif (entry := self.scorer.step_network(self.guide.labels)) is not None:
            self.links["network"] = self._step_network(self.scope, {"from": "data", **entry})

    def _step_network(self, scope: Scope, entry: dict[str, Any]) -> Layer:
        assert isinstance(scope, NetScope)

        def beside(kind: type[AfterChoice], role: str) -> str:
            layer = kind(self.scorer_name, self.choice, self.guide, role)
            scope.layers[layer.name] = scope.add(layer)
            return layer.name

        label = beside(StepNetworkLabel, ":label")
        skips_steps = self.guide.labels.blank is not None or "prompt" in self.guide.numbers
        if skips_steps:
            entry = {"class": "masked_computation", "mask": beside(StepNetworkGate, ":gate"), "unit": entry}
        return scope.build(f"{self.name}:network", {**entry, "from": label}, Place(param_path=f"{self.scorer_name}/"))

    def sub_output_names(self) -> Iterable[str]:
        return ["end"]

    def plan(self) -> Data:
        declared = self.scorer.states(self.guide.labels)
        if not declared:  # A loop calls `first_state` only for layers with a state.
            self.declare_state(UNUSED, Data.of([BATCH], "bool"))
        for name, (shape, dtype) in declared.items():
            dims = [self._dim(size, f"{name} {axis}") for axis, size in enumerate(shape)]
            self.declare_state(name, Data.of([BATCH, *dims], dtype))
        self.declare_sub_output("end", Data.of([BATCH]))
        return Data.of([BATCH, self.new_dim(self.guide.labels.size)])

    @functools.cached_property
    def _labels_so_far(self) -> Dim:
        return Dim.dynamic(f"labels:{self.path}", "U")

    def _dim(self, size: int | str | None, role: str) -> Dim:
        if size is None:
            return self._labels_so_far
        return self.read_layers[size].output.time if isinstance(size, str) else self.new_dim(size, role)

    def first_state(self, run: Call) -> None:
        environment, prefix = run.environment, f"{self.scorer_name}/"
        tensors = {key.removeprefix(prefix): x for key, x in environment.fed.items() if key.startswith(prefix)}
        inputs = ScorerInputs(self.guide.labels, tensors, environment.sequence_of(run.rows))
        prepared = self.scorer.prepare(inputs, {key: run[f"reads:{key}"] for key in self.read_layers})
        run.store.prepared[self.path] = inputs = dataclasses.replace(inputs, tensors={**tensors, **prepared})
        for name, value in self.scorer.first_state(inputs).items():
            run.create_state_var(name, value)

    def call(self, run: Call) -> Tensor:
        inputs = dataclasses.replace(
            run.store.prepared[self.path],
            sequence=run.environment.sequence_of(run.rows),
            width=run.rows.width if isinstance(run.rows, Hypotheses) else 1,
            step_output=run["network"].placeholder if "network" in self.links else None,
        )
        state, size = self._advanced(run, inputs), self.guide.labels.size
        scores = self.scorer.label_scores(inputs, state)
        scores = tf.zeros([1, size]) if scores is None else tf.cast(scores, tf.float32)
        if not scores.shape.is_compatible_with([None, size]):
            raise ConfigError(f"expected its `label_scores` to give [rows, {size}], found {scores.shape}")
        ending = tf.cast(self.scorer.end_score(inputs, state), tf.float32)
        run.emit("end", tf.broadcast_to(ending, [run.rows.count]))
        return tf.broadcast_to(scores, [run.rows.count, size])

    def _advanced(self, run: Call, inputs: ScorerInputs) -> State:
        if unused := run.state_vars.get(UNUSED):
            unused.set_final_value(unused.current)
            return {}
        label, _, is_new = self.previous_label(run)
        old = {name: self._with_room(var.current, var.preallocated) for name, var in run.state_vars.items()}
        new = self.scorer.advance(inputs, {name: value.placeholder for name, value in old.items()}, label)
        if new.keys() != old.keys():
            raise ConfigError(f"expected its `advance` to give the states {sorted(old)}, found {sorted(new)}")
        state = {}
        for name, value in old.items():
            flags = tf.reshape(is_new, [-1, *[1] * (len(value.dims) - 1)])
            state[name] = tf.where(flags, tf.cast(new[name], value.dtype), value.placeholder)
            run.state_vars[name].set_final_value(value.replace(placeholder=state[name]))
        return state

    def _with_room(self, value: Data, preallocated: bool) -> Data:
        """A state with a place for one more label."""
        if preallocated or self._labels_so_far not in value.dims:
            return value
        return value.replace(
            placeholder=tf.pad(value.placeholder, [[0, int(dim == self._labels_so_far)] for dim in value.dims])
        )
