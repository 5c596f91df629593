"""`RecLayer`: a net dict that is one step of a loop."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Mapping
from typing import Any, Literal, cast

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place, Scope
from rnnframe.core.state import StateStore, StateVar
from rnnframe.errors import ConfigError
from rnnframe.layers.attention.positional_encoding import too_long
from rnnframe.layers.extents import Extent
from rnnframe.layers.nn.recurrent import RecWithCell
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_SEARCH_STEPS
from rnnframe.network.composite import CompositeLayer
from rnnframe.network.entries import class_of, names_with, outer_names_behind, with_subnetworks
from rnnframe.network.runner import Values, run_layers
from rnnframe.network.scopes import InnerScope, NetScope
from rnnframe.network.templates import blame_layer
from rnnframe.options import option
from rnnframe.rec.beam_search import BeamSearch
from rnnframe.rec.known_lengths import run_known_lengths
from rnnframe.rec.nodes import Previous, Stacked, StepIndex, StepOf, with_batch
from rnnframe.rec.prompt import Prompt, PromptPlan
from rnnframe.rec.schedule import Schedule
from rnnframe.rec.states import LoopStates
from rnnframe.rec.unstacking import RecUnstack
from rnnframe.search.choice import pruning_choices
from rnnframe.search.guide import Guide
from rnnframe.search.step_limit import StepLimit
from rnnframe.tensor.axes import Axis, find_dim
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim, dims_in, distinct
from rnnframe.tensor.packed_sequences import PackedSequences


class LoopScope(InnerScope):
    """In a loop's unit, "data:KEY" is this step's frame of that key, and "data:source" of the loop's sources."""

    loop: RecLayer

    def __init__(self, net_dict: Mapping[str, Any], loop: RecLayer) -> None:
        super().__init__(net_dict, loop)
        self.loop, self.gate = loop, None
        self.param_path += "rec/" if loop.common.name_scope is None else ""

    def data(self, key: str) -> Layer:
        if key in ("", "source"):
            if not self.loop.source_names():
                raise ConfigError(
                    f"'data:source' is a frame of the sources of {self.loop.path!r}, but its 'from' is empty"
                )
            return self.once("data:source", lambda: StepOf("data:source", self.owners_input("source"), self))
        return self.once(f"data:{key}", functools.partial(StepOf, f"data:{key}", super().data(key), self))

    def target(self, key: str) -> Layer:
        assert self.parent is not None
        name = key.removeprefix("layer:")
        if key.startswith("layer:") and name not in self.net_dict and not name.startswith("prev:"):
            outer = self.parent.resolve(name.removeprefix("base:"))
            return self.once(f"target:{name}", lambda: StepOf(key, outer, self))
        return super().target(key)


@register_layer_class
class RecLayer(CompositeLayer):
    """A loop whose step is the net dict `unit`. If `unit` is a name, such as "lstm", this is the class `rnn_cell`.

    Output: the unit's layer "output" in all steps. Its other layers are read as "NAME/LAYER".
    """

    layer_class = "rec"
    net_option = "unit"
    is_recurrent = True
    keeps_padding = True
    selects_rows = True
    ignored_options = {
        "cheating": "each `choice` has this option itself",
        "unroll": "it would not change the result",
        "debug": "use `eager=True` and a debugger",
        "input_projection": "only a unit such as the LSTM has one",
    }

    unit: Mapping[str, Any] = option(help='It reads "data:source", "prev:NAME", "base:NAME" and the step index ":i".')
    axis: Axis | None = option(
        None, "The sources' axis to run along. Default: time. Another `Dim` decides the steps, or receives them if new."
    )
    max_seq_len: int | str | None = option(
        None,
        "The most steps of a search: a number, or such as \"max_len_from('base:encoder') * 2\". Default: 10000.",
        minimum=0,
        maximum=MAX_SEARCH_STEPS,
    )
    max_seq_len_via: Ref | None = option(None, "A layer that gives the most steps, for all sequences or for each.")
    prompt: Ref | None = option(
        None, "Labels that the loop reads before its first step, the first in place of its choice's `initial_output`."
    )
    include_eos: bool = option(False, 'Whether the step at which "end" is true counts in the lengths.')
    optimize_move_layers_out: bool | None = option(None, "In place of the setting of this name.")
    back_prop: bool | None = option(None, "If False, no gradient passes through the loop.")
    use_global_rec_step_offset: Literal[False] = option(False, 'The step index ":i" starts at 0 in each batch.')
    initial_state: Literal[False] | None = option(None, "Each of the unit's layers states its own.")
    direction: Literal[1, -1] | None = option(None, "As in RETURNN, a loop runs forward whatever this says.")

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, place: Place[Layer] | None = None) -> None:
        super().__init__(name, given, scope, place)
        self.inner = LoopScope(self.unit, self)
        self.limit = StepLimit(self.max_seq_len)
        self._own_time = Dim.dynamic(f"time:{self.path}", f"T_{self.name}")
        self._previous: dict[Layer, Layer] = {}
        self._order: Schedule | None = None
        self._prompt_plan: PromptPlan | None = None
        self.step_capacity: int | None = None
        """The least `most_steps` of its layers."""
        self._states = LoopStates()
        if self.direction == -1:
            warnings.warn(f"layer {self.path!r}: 'direction' is ignored for a unit that is a net dict", stacklevel=1)

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Layer]:
        return RecWithCell if isinstance(given.get("unit"), str) else cls

    # What the unit's references resolve to

    def previous(self, layer: Layer, scope: NetScope) -> Layer:
        if layer not in self._previous:
            self._previous[layer] = scope.add(Previous(layer, layer.scope if layer.scope.loop is self else scope))
        return self._previous[layer]

    def step_index(self) -> Layer:
        return self.inner.once(":i", lambda: StepIndex(":i", {}, self.inner))

    def stacked(self, layer: Layer) -> Layer:
        if layer.scope.loop is not self:
            return layer
        if layer.path not in self.sub_outputs:
            self.sub_outputs[layer.path] = Stacked(self, layer)
            self.inner.add(self.sub_outputs[layer.path])
        return self.sub_outputs[layer.path]

    def sub_output(self, name: str) -> Layer:
        return self.stacked(self.inner.resolve(name))

    def passed_on(self) -> Layer:
        return self.sub_output("output")

    # The number of steps

    @functools.cached_property
    def _choices(self) -> list[Mapping[str, Any]]:
        """The entries of the unit's `choice` layers. They decide what the loop links, so they are not built yet."""
        return [entry for entry in with_subnetworks(self.unit.values()) if class_of(entry).chooses_labels]

    @functools.cached_property
    def _target_key(self) -> str | None:
        given = (choice.get("target") for choice in self._choices)
        targets = (next(iter(x), None) if isinstance(x, list | tuple) else x for x in given)
        return self.common.size_target or self.common.target_key or next(filter(None, targets), None)

    @functools.cached_property
    def _knows_target(self) -> bool:
        """Whether the loop may read the target's lengths. A search may only under `cheating`."""
        may_read = not self.scope.search or any(choice.get("cheating") for choice in self._choices)
        return may_read and self._target_key is not None

    @functools.cached_property
    def runs_to_end(self) -> bool:
        """Whether the layer "end" decides the lengths."""
        return "end" in self.unit and not self._knows_target

    @functools.cached_property
    def lengths_from(self) -> Layer | None:
        """The layer whose lengths give the number of steps. In a loop that runs to its end, they are only a limit."""
        if self._declaring:
            return self._declaring.sequence()
        follows_target = self._knows_target and (self.common.size_target or "end" in self.unit)
        has_source = self.common.sources if "end" in self.unit or self._target_key else self.source_names()
        if has_source and not follows_target:
            return self.inner.owners_input("source")
        if self.runs_to_end:
            return None
        if isinstance(self.axis, Dim) and not self._knows_target and self.common.sources is not None:
            return self.scope.add(Extent(self, self.axis, "steps"))
        if self.common.sources is None and not follows_target and self.scope.behavior_version < 1:
            return self.inner.owners_input("source")
        if self._target_key is None:
            raise ConfigError("nothing decides the number of steps: give it a source, a 'target' or a layer 'end'")
        return self.scope.target(self._target_key)

    @functools.cached_property
    def _declaring(self) -> RecUnstack | None:
        """The `rec_unstack` layer whose axis decides the steps, if there is one."""
        found = (self.inner.resolve(name) for name in names_with(self.unit, "declare_rec_time"))
        return next((layer for layer in found if isinstance(layer, RecUnstack)), None)

    def named_dims(self) -> list[Dim]:
        return [*super().named_dims(), *dims_in(self.axis)]

    def time_links(self) -> dict[str, Layer]:
        return {"lengths": self.lengths_from} if self.lengths_from else {}

    @property
    def _given_time(self) -> Dim:
        assert self.lengths_from is not None
        given, axis = self.lengths_from.output, self.axis
        if self._declaring and self._declaring.axis is not None:
            axis = self._declaring.axis
        return given.time if axis is None or (axis is self.axis and self._names_steps) else find_dim(given, axis)

    @property
    def _names_steps(self) -> bool:
        """Whether `axis` is a new dim, which receives the number of steps."""
        is_varying = isinstance(self.axis, Dim) and self.axis.is_dynamic
        return is_varying and not (self.lengths_from and cast(Dim, self.axis).among(self.lengths_from.output.dims))

    @property
    def time(self) -> Dim:
        """The axis of the steps."""
        if self._names_steps:
            return cast(Dim, self.axis)
        return self._own_time if self.runs_to_end else self._given_time

    def over_time(self, template: Data) -> Data:
        template = with_batch(template).with_first()
        return template.with_dims(distinct((self.time, *template.dims)), self.time, template.feature_dim)

    # Planning

    def link(self) -> None:
        self.template_links = {"output": self.inner.resolve("output"), **self.time_links()}
        self.end = self.inner.resolve("end") if self.runs_to_end else None
        references = self.limit.references if self.runs_to_end else []
        self.limit_layers = {name: self.scope.resolve(name.removeprefix("base:")) for name in references}
        via = self.max_seq_len_via if self.runs_to_end else None
        self.limit_values = [self.scope.resolve(via.removeprefix("base:"))] if via else []
        self.compiles = not via
        self.prompt_layers = [self.scope.resolve(self.prompt)] if self.prompt else []
        list(self.inner.roots())
        if self.scope.has_losses and not self.runs_to_end:
            self._build_what_search_reads()

    def _build_what_search_reads(self) -> None:
        """As in RETURNN, training saves the parameters of the outer layers that only `end` and the limit read."""
        limits = [name.removeprefix("base:") for name in (*self.limit.references, self.max_seq_len_via or "")]
        for name in sorted({*limits, *outer_names_behind("end", self.unit)}):
            if name.partition("/")[0] in self.scope.net_dict:
                self.scope.resolve(name)

    @property
    def requires(self) -> list[Layer]:
        outer = [*self.limit_layers.values(), *self.limit_values, *self.prompt_layers]
        return [*self.template_links.values(), *outer, *([self.end] if self.end else [])]

    def plan(self) -> Data:
        return self.over_time(self.template("output"))

    @functools.cached_property
    def _members(self) -> list[Layer]:
        """All layers of the unit and of its subnetworks. They are known once the network is linked."""
        return [layer for layer in self.scope.made if layer.scope.loop is self]

    def hypotheses(self) -> int | None:
        choices = pruning_choices(self._order.body if self._order else self._members)
        outer = [*self.links.values(), *self.time_links().values()]
        return choices[-1].hypotheses() if choices else max((x.output.beam or 0 for x in outer), default=0) or None

    def schedule(self, running: Collection[Layer]) -> None:
        self.emitted = [part for part in self.sub_outputs.values() if part in running and isinstance(part, Stacked)]
        results = [self.template_links["output"], *(part.inner for part in self.emitted)]
        self._order = Schedule(self, list(dict.fromkeys(results)), self.end)
        if self.searches and self.scope.mode.has_losses:
            self.compiles = False  # The gradient of a search has sizes that XLA cannot know.
        outer = [*self.order.outer, *self.time_links().values(), *self.limit_layers.values(), *self.prompt_layers]
        outer += self.limit_values
        for limit in (x.output for x in self.limit_values if x.output.shape or "int" not in x.output.dtype):
            raise ConfigError(f"expected an integer as 'max_seq_len_via', or one for each sequence, found {limit}")
        self._prompt_plan = PromptPlan(self, self.order, *self.prompt_layers) if self.prompt_layers else None
        limits = [x.most_steps for x in self.order.body if not x.scope.gate]  # A gated layer skips steps.
        self.step_capacity = min(filter(None, limits), default=None)
        self.links = {f"outer {index}": layer for index, layer in enumerate(dict.fromkeys(outer))}
        if self.end and (self.end.output.dynamic_dims or set(self.end.output.shape) - {1}):
            raise ConfigError(f"expected its layer 'end' to give one flag for each sequence, found {self.end.output}")
        for name, layer in self.limit_layers.items():
            if layer.output.time_dim is None:
                raise ConfigError(f"in 'max_seq_len', expected a time axis in {name!r}, found {layer.output}")
        varying = {*self.order.body, *self.order.feeds}
        for start in (start for layer in self.order.body for start in layer.start_inputs if start in varying):
            raise ConfigError(f"{start.path!r} is an initial value, so it must be outside the loop: 'base:NAME'")
        for layer in results:
            if self.order.grows(layer.output):
                raise ConfigError(f"{layer.path!r} grows with each step, so it can only be read inside the loop")

    def misfit(self, lengths: Mapping[Dim, Any], values: Mapping[Layer, Any]) -> tuple[int, str] | None:
        if self.step_capacity is None:
            return None
        prompts = sum(np.maximum(lengths.get(layer.output.time, 0) - 1, 0) for layer in self.prompt_layers)
        return too_long(np.atleast_1d(prompts + lengths.get(self.time, 1)), self.step_capacity)

    @property
    def order(self) -> Schedule:
        assert self._order is not None, "only a loop that runs has a schedule"
        return self._order

    @property
    def searches(self) -> bool:
        """Whether it runs a beam search, or runs until its layer "end" is true."""
        return self.runs_to_end or bool(self._order and pruning_choices(self._order.body))

    # Running

    @property
    def state_vars(self) -> dict[str, StateVar]:
        """Those of the latest trace, as "LAYER/NAME", and also under any name that `create_state_var` got."""
        return self._states.by_name

    def create_state_var(self, name: str, initial_value: Any = None, data_shape: Data | None = None) -> Tensor:
        """Register a `StateVar` in `state_vars` and return its `read()`. It runs once per trace, before the loop.

        Every value that the loop's layers carry from step to step is created here.
        """
        return self._states.create(name, initial_value, data_shape)

    def call(self, run: Call) -> Data:
        values = {layer: run[key] for key, layer in self.links.items()}
        environment = run.environment.replace(rows=run.rows, search=None)
        if self.optimize_move_layers_out is not None:
            environment = environment.replace(optimize_loops=self.optimize_move_layers_out)
        if self.searches:
            limits, capacity = self.step_limits(values, environment)
            environment = self.prepare_search(environment, values, capacity)
            results = BeamSearch(self.order, environment, values, self.end, self.include_eos, limits, capacity).run(
                self.time
            )
        else:
            results = self._run_known_lengths(environment, values)
        if self.back_prop is False:
            results = [result.with_placeholder(tf.stop_gradient(result.placeholder)) for result in results]
        # A step's value may itself have the loop's time axis, as attention weights over the loop's own source do.
        # The stacked result would then hold that dim twice, so the inner one is replaced by a distinct copy.
        by_layer = {
            x: result.replace(dims=distinct(result.dims)) for x, result in zip(self.order.results, results, strict=True)
        }
        for part in self.emitted:
            run.emit(part.key, by_layer[part.inner])
        return by_layer[self.template_links["output"]]

    def _run_known_lengths(self, environment: Environment, values: Values) -> list[Data]:
        steps, rows, prompt = (
            values[self.template_links["lengths"]],
            environment.rows,
            self._prompt(environment, values),
        )
        lengths, size = tf.broadcast_to(steps.lengths_of(self._given_time), [rows.count]), steps.size(self._given_time)
        extended = (lengths + prompt.steps, size + prompt.size) if prompt else (lengths, size)
        frames = PackedSequences(rows, *extended, environment.fixed_shapes)
        environment = self.prepare(environment, values, frames.size if frames.fixed_shapes else None)
        if prompt is None:
            return run_known_lengths(self.order, environment, values, frames, self.time)
        values = values | prompt.before_target(environment, values, frames)
        results = run_known_lengths(self.order, environment, values, frames, self.time)
        return [prompt.dropped_from(result, self.time, size) for result in results]

    def _prompt(self, environment: Environment, values: Values) -> Prompt | None:
        return Prompt(self._prompt_plan, environment, values) if self._prompt_plan else None

    def prepare_search(self, environment: Environment, values: Values, capacity: Tensor | None) -> Environment:
        """Like `prepare`, and the first state is that after the prompt."""
        if (prompt := self._prompt(environment, values)) is None:
            environment = self.prepare(environment, values, capacity)
            if (guide := Guide.of(self)) and "start_label" in guide.numbers:
                self._start_from(guide.start_labels(environment), guide.choice, environment)
            return environment
        environment = self.prepare(environment, values, None if capacity is None else capacity + prompt.size)
        prompt.read(environment, values)
        return environment

    def _start_from(self, labels: Tensor, choice: str, environment: Environment) -> None:
        assert environment.store is not None
        for layer in self.order.body:
            if isinstance(layer, Previous) and layer.target.path == choice:
                state = environment.store.state_vars[f"{layer.path}/output"]
                state.initial = state.current = state.initial.with_placeholder(tf.cast(labels, state.template.dtype))

    def prepare(self, environment: Environment, values: Values, capacity: Tensor | None) -> Environment:
        """Compute what all steps share, into `values`, and the first state. Gives the environment of the steps."""
        run_layers(self.order.before, environment, values)
        store = self._states.begin(StateStore(environment.rows, values.values(), capacity))
        known = {x: {key: values[y] for key, y in x.links.items() if y in values} for x in self.order.body}
        matrices = {x: Call(x, environment, environment.rows, [], known[x]).matrices for x in self.order.body}
        environment = environment.replace(store=store, matrices={**environment.matrices, **matrices})
        # `prev:` comes last, because it may start from the initial state of the layer that it reads.
        for layer in sorted((x for x in self.order.body if x.states), key=lambda layer: layer.closes_cycle):
            run = Call(layer, environment, environment.rows, [], known[layer])
            with blame_layer(layer), self._states.creating_for(layer):
                layer.first_state(run)
                for name in layer.states:
                    if f"{layer.path}/{name}" not in store.state_vars:
                        run.create_state_var(name)
        return environment

    def step_limits(self, values: Values, environment: Environment) -> tuple[Tensor, Tensor | None]:
        """The most steps for each sequence. If shapes must be fixed, also the most for this padded size."""
        each, most = [], []
        if self.runs_to_end:
            given = {name: values[layer] for name, layer in self.limit_layers.items()}
            each.append(
                self.limit.of_each({key: x.lengths_of(x.time) for key, x in given.items()}, environment.rows.count)
            )
            most.append(self.limit.of_one({key: x.size(x.time) for key, x in given.items()}))
        for layer in self.limit_values:
            each.append(tf.broadcast_to(tf.cast(values[layer].placeholder, tf.int32), [environment.rows.count]))
        if (guide := Guide.of(self)) and "max_length" in guide.numbers:  # It takes the place of `max_seq_len`.
            each, most = ([limit] for limit in guide.step_limits(environment))
        if self.lengths_from:
            lengths = values[self.lengths_from].lengths_of(self._given_time)
            each.append(tf.broadcast_to(lengths, [environment.rows.count]))
            most.append(values[self.lengths_from].size(self._given_time))
        if self.step_capacity:
            prompt = self._prompt(environment, values)
            each.append(tf.fill([environment.rows.count], self.step_capacity) - (prompt.steps if prompt else 0))
            most.append(self.step_capacity)
        capacity = tf.maximum(functools.reduce(tf.minimum, most), 1) if environment.fixed_shapes else None
        if capacity is not None and guide and guide.closes:
            capacity += 1
        return functools.reduce(tf.minimum, each), capacity


def loop_around(layer: Layer) -> RecLayer | None:
    """The loop in whose steps a layer runs."""
    return layer.scope.loop if isinstance(layer.scope.loop, RecLayer) else None
