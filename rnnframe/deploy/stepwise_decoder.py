"""The step of a searching loop, split at its `choice`, so that the caller's own search can pick the labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.deploy.flat import COUNTER, Layout, Tensors, states_of
from rnnframe.deploy.runtime import Runtime
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.network import Plan
from rnnframe.network.graph import names, reachable
from rnnframe.network.runner import Values
from rnnframe.network.templates import blame_layer
from rnnframe.rec.layer import RecLayer
from rnnframe.rec.nodes import Previous
from rnnframe.rec.step import Step
from rnnframe.search.beam_layers import ChoiceGetBeamScores, ChoiceGetSrcBeams, Decide
from rnnframe.search.choice import Choice, pruning_choices
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.rows import GridRows, Rows, per_row

SEQUENCE, STEP, ENDED = "sequence", "step", "ended"
MAX_STEPS, LOG_PROBS, LABELS = "max_steps", "log_probs", "labels"


@runtime_checkable
class ReplaceableChoice(Protocol):
    """A `Choice` with a `call` of its own, which says what remains of that when the caller chooses."""

    def callers_log_probs(self, log_probs: Tensor, links: Mapping[str, Data]) -> Tensor:
        """What the caller gets in the place of the input's log-probabilities."""

    def callers_sub_outputs(self, labels: Data) -> dict[str, Data]:
        """Their values for the caller's labels."""


class CallersRows(GridRows):
    """Hypotheses in any order, and any number of them for each sequence."""

    def __init__(self, sequences: Rows, index: Tensor) -> None:
        super().__init__(axis_size(index, 0), sequences, index)
        self.sequences = sequences
        order = tf.argsort(index, stable=True)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(index), index, sequences.count)
        firsts, self._width = tf.cumsum(counts, exclusive=True), tf.reduce_max(counts)
        self._places = index * self._width + tf.math.invert_permutation(order) - tf.gather(firsts, index)
        # The grid is padded to the sequence with the most hypotheses. Padding repeats another row and is never read.
        self._rows = tf.gather(order, tf.minimum(firsts[:, None] + tf.range(self._width), self.count - 1))

    def to_grid(self, tensor: Tensor) -> Tensor:
        return tf.gather(tensor, self._rows)

    def from_grid(self, tensor: Tensor) -> Tensor:
        return tf.gather(tf.reshape(tensor, [self.sequences.count * self._width, *sizes(tensor)[2:]]), self._places)


class DecoderFunctions:
    """`start`, `step` and `feed`, as functions of named tensors."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.loop, self.choice = _searching_loop(runtime.plan)
        body = self.loop.order.body
        self._early, self._late = _cut(body, self.choice)
        read_late = {other for layer in self._late for other in layer.inputs} | {self.loop.end}
        self._carried = {f"{layer.path}:now": layer for layer in self._early if layer in read_late}
        for layer in self._carried.values():
            if layer.output.batch_dim is None:
                raise ConfigError(f"cannot decode step by step: {layer.path!r} has no value for each hypothesis")
        shared = [*self.loop.links.values(), *self.loop.order.before]
        self._shared = {f"base:{layer.path}": layer for layer in shared}
        states = states_of(layer for layer in body if layer is not self.choice)

        self.encoded = Layout({MAX_STEPS: COUNTER} | {name: x.output for name, x in self._shared.items()})
        self.state = Layout({SEQUENCE: COUNTER, STEP: COUNTER, ENDED: Data.of([BATCH], "bool")} | states)
        self.waiting = Layout(self.state.templates | {name: x.output for name, x in self._carried.items()})
        """The state between `step` and `feed`, which also holds what the rest of the step will read."""
        self.functions = {
            "start": runtime.function(self._start, runtime.inputs),
            "step": runtime.function(self._step, self.encoded, self.state),
            "feed": runtime.function(self._feed, self.encoded, self.waiting, Layout({LABELS: COUNTER})),
        }

    def _start(self, tensors: Tensors) -> Tensors:
        needed = set(reachable(self.loop.inputs, lambda layer: layer.inputs))
        environment, values = self._runtime.run((x for x in self._runtime.plan.order if x in needed), tensors)
        values = {layer: values[layer] for layer in self.loop.links.values()}
        limits, _ = self.loop.step_limits(values, environment)
        store = self.loop.prepare_search(environment, values, None).store
        assert store is not None
        encoded = {MAX_STEPS: _vector(limits)} | {name: values[layer] for name, layer in self._shared.items()}
        zeros = tf.zeros_like(limits)
        own = {SEQUENCE: tf.range(environment.rows.count), STEP: zeros, ENDED: tf.cast(zeros, tf.bool)}
        state = {name: var.initial for name, var in store.state_vars.items()} | {k: _vector(x) for k, x in own.items()}
        return self.encoded.flat(encoded) | self.state.flat(state)

    def _step(self, tensors: Tensors) -> Tensors:
        environment, values, state = self._resumed(tensors, self.state)
        state |= _advanced(self._early, environment, values, state)
        state |= {name: per_row(values[layer], environment.rows) for name, layer in self._carried.items()}
        scores = per_row(values[self.choice.source_layers[0]], environment.rows).placeholder
        log_probs = self.choice.log_probs(scores)
        if isinstance(self.choice, ReplaceableChoice):
            links = {name: per_row(values[layer], environment.rows) for name, layer in self.choice.links.items()}
            log_probs = self.choice.callers_log_probs(log_probs, links)
        return {LOG_PROBS: log_probs} | self.waiting.flat(state)

    def _feed(self, tensors: Tensors) -> Tensors:
        environment, values, state = self._resumed(tensors, self.waiting)
        values |= {layer: state[name] for name, layer in self._carried.items()}
        values[self.choice] = self.choice.output.replace(placeholder=tensors[LABELS], rows=environment.rows)
        if isinstance(self.choice, ReplaceableChoice):
            parts = self.choice.callers_sub_outputs(values[self.choice])
            values |= {layer: parts[name] for name, layer in self.choice.sub_outputs.items()}
        state |= _advanced(self._late, environment, values, state)
        state[STEP] = _vector(tensors[STEP] + 1)
        if self.loop.end:
            ends = tf.reshape(per_row(values[self.loop.end], environment.rows).placeholder, [-1])
            state[ENDED] = _vector(tensors[ENDED] | tf.cast(ends, tf.bool))
        return self.state.flat(state)

    def _resumed(self, tensors: Tensors, layout: Layout) -> tuple[Environment, Values, dict[str, Data]]:
        """Rebuild the loop's environment, inputs and state from the caller's tensors, for `step` and `feed`."""
        sequences = Rows(axis_size(tensors[MAX_STEPS], 0))
        encoded = self.encoded.values(tensors, sequences)
        values = {layer: encoded[name] for name, layer in self._shared.items()}
        environment = self.loop.prepare(self._runtime.environment().replace(rows=sequences), values, None)
        assert environment.store is not None
        for state_var in environment.store.state_vars.values():
            state_var.gated = True  # The caller's hypotheses may be at different steps.
        rows = CallersRows(sequences, tensors[SEQUENCE])
        state = layout.values(tensors, rows)
        values |= {feed: feed.one_step(tensors[STEP], rows, values) for feed in self.loop.order.feeds}
        values |= {x: state[f"{x.path}/output"] for x in self._late if isinstance(x, Previous)}
        return environment.in_step(tf.reduce_max(tensors[STEP]), rows), values, state


def _advanced(layers: list[Layer], environment: Environment, values: Values, state: dict[str, Data]) -> dict[str, Data]:
    assert environment.store is not None
    step = Step(layers, environment.store)
    after = step(environment, values, [state[var.name] for var in step.state_vars])
    return {var.name: per_row(value, environment.rows) for var, value in zip(step.state_vars, after, strict=True)}


def _vector(tensor: Tensor) -> Data:
    return COUNTER.with_placeholder(tensor)


def _cut(body: list[Layer], choice: Layer) -> tuple[list[Layer], list[Layer]]:
    """The layers that can run before the label is known, and those that must wait. The choice is in neither list."""
    waiting = {choice}
    for layer in body:
        if not isinstance(layer, Previous) and not waiting.isdisjoint(layer.inputs):
            waiting.add(layer)
    late = [x for x in body if x is not choice and not waiting.isdisjoint(x.inputs)]
    return [x for x in body if x is not choice and x not in late], late


def _searching_loop(plan: Plan) -> tuple[RecLayer, Choice]:
    """The last loop that chooses labels, with its choice."""
    loops = {
        loop: choices
        for loop in plan.order
        if isinstance(loop, RecLayer) and (choices := pruning_choices(loop.order.body))
    }
    if not loops:
        raise ConfigError(
            f"nothing to decode step by step: {', '.join(map(repr, plan.outputs))} reads no 'choice' loop"
        )
    loop, choices = loops.popitem()
    with blame_layer(loop):
        if len(choices) > 1:
            raise ConfigError(f"decoding step by step takes one label in each step, but there are {names([*choices])}")
        # The caller takes the place of `Choice.call`, and cannot do what a subclass does there.
        needs_beam: list[Layer] = [
            *(x for x in loop.order.body if isinstance(x, ChoiceGetBeamScores | ChoiceGetSrcBeams | Decide)),
            *(x for x in loop.order.body if isinstance(x, Choice) and (x.scores_target or x.factors > 1)),
            *(x for x in choices if type(x).call is not Choice.call and not isinstance(x, ReplaceableChoice)),
            *(x for x in loop.links.values() if x.output.beam),
        ]
        if needs_beam:
            raise ConfigError(f"cannot decode step by step: {names(needs_beam)} needs the built-in search's beam")
    return loop, choices[0]
