"""A loop's `prompt`: labels that it reads before its first step, as a language model does."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.core.call import Call
from rnnframe.core.common_options import refs_in
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.state import StateStore, select
from rnnframe.errors import ConfigError
from rnnframe.kernels.keyed_noise import mixed
from rnnframe.lazy import Tensor, tf
from rnnframe.network.graph import names, reachable
from rnnframe.network.runner import Values, run_layers
from rnnframe.rec.nodes import Previous
from rnnframe.rec.schedule import Schedule
from rnnframe.rec.step import Step
from rnnframe.search.choice import Choice
from rnnframe.search.scorer_layers import scorer_networks
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import reindexed
from rnnframe.tensor.masking import fit
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import flatten, per_row, shape_invariants, unflatten


class PromptPlan:
    """The layers of a loop that a prompt passes through."""

    def __init__(self, loop: Layer, order: Schedule, prompt: Layer) -> None:
        choices = [layer for layer in order.body if isinstance(layer, Choice)]
        if len(choices) != 1 or choices[0].samples:
            raise ConfigError("a 'prompt' needs a unit with one 'choice', without scheduled sampling")
        self.prompt, self.choice = prompt, choices[0]
        given = prompt.output
        if not given.sparse or given.shape != (None,) or given.dim != self.choice.output.dim:
            raise ConfigError(f"expected a 'prompt' that is a sequence of the choice's labels, found {given}")
        previous = [layer for layer in order.body if isinstance(layer, Previous) and layer.target is self.choice]
        if not previous:
            raise ConfigError(f"a 'prompt' begins as 'prev:{self.choice.name}', but the unit does not read that")
        self.first_label = f"{previous[0].path}/output"

        # Of the scorers, only those with a network read the prompt. The others judge what follows it.
        further = refs_in(self.choice.explicit_search_sources) if self.choice.prunes else ()
        scored = [self.choice.links[name] for name in further]
        model = reachable(
            [*self.choice.source_layers, *scored, *scorer_networks(self.choice), *order.results],
            lambda layer: layer.inputs if layer.scope.loop is loop and layer is not self.choice else [],
        )
        target = None if self.choice.prunes else self.choice.links["target"]
        if feeds := [layer for layer in model if layer in order.feeds and layer is not target]:
            raise ConfigError(f"the steps of a 'prompt' have only labels, but the unit reads {names([*feeds])}")
        self.stateful = [layer for layer in model if layer.states and layer in order.body]
        self.schedule = Schedule(loop, self.stateful, given=[self.choice])
        self.takes_one_pass = (
            not any(stage.stepwise for stage in self.schedule.stages)
            and not any(layer.draws_by_position for layer in self.schedule.body)
            and all(layer.has_shortcut("states_after_sequence") for layer in self.stateful)
        )


class Prompt:
    """The prompts of a batch. The first label of each replaces the choice's `initial_output`.

    Each further label takes one step, in which it counts as chosen.
    """

    def __init__(self, plan: PromptPlan, environment: Environment, values: Values) -> None:
        self.plan = plan
        self.labels = per_row(values[plan.prompt], environment.rows)
        self.time = self.labels.time
        self.steps = tf.maximum(self.labels.lengths_of(self.time) - 1, 0)
        self.size = at_least(self.labels.size(self.time) - 1, 1)
        """No prompt takes more steps."""
        self._chosen = fit(tf.cast(self.labels.placeholder[:, 1:], tf.int32), 1, self.size)

    def _set_first_label(self, store: StateStore | None) -> None:
        assert store is not None
        state = store.state_vars[self.plan.first_label]
        first, is_given = (
            tf.cast(self.labels.placeholder[:, 0], state.template.dtype),
            self.labels.lengths_of(self.time),
        )
        state.initial = state.current = state.initial.with_placeholder(
            tf.where(is_given > 0, first, state.initial.placeholder)
        )

    # Where the labels after the prompt are known, the loop runs over both, and the prompt's steps are dropped.

    def before_target(self, environment: Environment, values: Values, frames: PackedSequences) -> Values:
        """The value of the choice's target in the steps of the prompt and of the target, which are `frames`."""
        self._set_first_label(environment.store)
        feed = self.plan.choice.links["target"]
        target = per_row(values[feed.source_layers[0]], environment.rows)
        place, steps = tf.range(frames.size)[None], self.steps[:, None]
        later = tf.cast(reindexed(target, target.time, frames.size, lambda position, _: position - steps), tf.int32)
        labels = tf.where(place < steps, fit(self._chosen, 1, frames.size), later)
        return {feed: feed.output.replace(placeholder=tf.cast(frames.from_grid(labels), target.dtype), rows=frames)}

    def dropped_from(self, result: Data, time: Dim, size: Tensor) -> Data:
        tensor = reindexed(result, time, size, lambda position, _: position + self.steps[:, None])
        return result.replace(placeholder=tensor, lengths={**result.lengths, time: result.lengths[time] - self.steps})

    # A search begins with the state that the prompt leaves.

    def read(self, environment: Environment, values: Values) -> None:
        """Move the initial values of the loop's `StateVar`s to the end of the prompt."""
        store = environment.store
        assert store is not None
        self._set_first_label(store)
        step = Step(self.plan.schedule.body, store)
        for state in step.state_vars:
            state.gated = True  # Prompts differ in length, and so do the caches that they leave.
        in_one_pass = self.plan.takes_one_pass and environment.optimize_loops
        final = self._at_once(environment, values) if in_one_pass else self._step_by_step(environment, values, step)
        for state, value in zip(step.state_vars, final, strict=True):
            tensor = value.placeholder
            for dim in value.dynamic_dims if state.preallocated else ():
                tensor = fit(tensor, value.axis(dim), state.initial.size(dim))
            state.initial = state.current = value.replace(placeholder=tensor, rows=state.initial.rows)

    def _at_once(self, environment: Environment, values: Values) -> list[Data]:
        frames = PackedSequences(environment.rows, self.steps, self.size, environment.fixed_shapes)
        chosen = self.plan.choice.output.replace(placeholder=frames.from_grid(self._chosen), rows=frames)
        environment, values = environment.replace(rows=frames), values | {self.plan.choice: chosen}
        for stage in self.plan.schedule.stages:
            run_layers(stage.layers, environment, values)
        final = []
        for layer in self.plan.schedule.body:
            if layer.states:
                sources = [frames.lift(values[source]) for source in layer.source_layers]
                run = Call(layer, environment, frames, sources, {key: values[x] for key, x in layer.links.items()})
                found = layer.states_after_sequence(run)
                final += [_as_state(found[name], state.initial) for name, state in run.state_vars.items()]
        return final

    def _step_by_step(self, environment: Environment, values: Values, step: Step) -> Sequence[Data]:
        rows, first = environment.rows, step.first_state

        def advance(index: Tensor, tensors: list) -> tuple[Tensor, list]:
            chosen = self.plan.choice.output.replace(placeholder=self._chosen[:, index], rows=rows)
            before = unflatten(first, tensors, rows)
            after = step(_in_step(environment, index), values | {self.plan.choice: chosen}, before)
            pairs = zip(after, before, strict=True)
            return index + 1, flatten([select(index < self.steps, per_row(new, rows), old) for new, old in pairs])

        _, tensors = tf.while_loop(
            lambda index, _: index < tf.reduce_max(self.steps),
            advance,
            (tf.constant(0), flatten(first)),
            (tf.TensorShape([]), shape_invariants(first)),
            maximum_iterations=self.size,
        )
        return unflatten(first, tensors, rows)


def _in_step(environment: Environment, index: Tensor) -> Environment:
    """Every step of a prompt has the same rows, so the sequences' keys must change for it to draw anew."""
    keys = environment.sequence_keys
    keys = keys and keys.with_placeholder(mixed(keys.placeholder, index))
    return environment.in_step(index, environment.rows).replace(sequence_keys=keys)


def _as_state(value: Data | Tensor, like: Data) -> Data:
    return value if isinstance(value, Data) else like.with_placeholder(value)
