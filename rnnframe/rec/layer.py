"""`RecLayer`: a net dict that is one step of a loop."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Scope
from rnnframe.core.state import StateStore, StateVar
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.recurrent import RecWithCell
from rnnframe.lazy import Tensor, tf
from rnnframe.limits import MAX_SEARCH_STEPS
from rnnframe.network.runner import Values, run_layers
from rnnframe.network.scopes import InnerScope, NetScope
from rnnframe.network.templates import blame_layer
from rnnframe.options import option
from rnnframe.rec.beam_search import BeamSearch
from rnnframe.rec.known_lengths import run_known_lengths
from rnnframe.rec.nodes import Previous, Stacked, StepIndex, StepOf, with_batch
from rnnframe.rec.schedule import Schedule
from rnnframe.search.choice import Choice
from rnnframe.search.step_limit import StepLimit
from rnnframe.tensor.axes import Axis, find_dim
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim, distinct
from rnnframe.tensor.packed_sequences import PackedSequences


class LoopScope(InnerScope):
    """Here a data key is this step's frame, and "data:source" that of the loop's sources."""

    def __init__(self, net_dict: Mapping[str, Any], loop: RecLayer) -> None:
        super().__init__(net_dict, loop)
        self.loop, self.gate = loop, None
        self.param_path += "rec/"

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
class RecLayer(Layer):
    """A loop whose step is the net dict `unit`. If `unit` is a name, such as "lstm", this is the class `rnn_cell`.

    Output: the unit's layer "output" in all steps. Its other layers are read as "NAME/LAYER".
    """

    layer_class = "rec"
    selects_rows = True
    ignored_options = {"cheating": "each `choice` has this option itself", "unroll": "it would not change the result"}

    unit: Mapping[str, Any] = option(help='It reads "data:source", "prev:NAME", "base:NAME" and the step index ":i".')
    axis: Axis | None = option(None, "The sources' axis to run along. Default: time.")
    max_seq_len: int | str | None = option(
        None,
        "The most steps of a search: a number, or such as \"max_len_from('base:encoder') * 2\". Default: 10000.",
        minimum=0,
        maximum=MAX_SEARCH_STEPS,
    )
    include_eos: bool = option(False, 'Whether the step at which "end" is true counts in the lengths.')
    optimize_move_layers_out: bool | None = option(None, "In place of the setting of this name.")
    back_prop: bool | None = option(None, "If False, no gradient passes through the loop.")
    direction: Literal[1, -1] | None = option(None, "As in RETURNN, a loop runs forward whatever this says.")

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope) -> None:
        super().__init__(name, given, scope)
        self.inner = LoopScope(self.unit, self)
        self.limit = StepLimit(self.max_seq_len)
        self._own_time = Dim.dynamic(f"time:{self.path}", f"T_{self.name}")
        self._previous: dict[Layer, Layer] = {}
        self._store: StateStore | None = None
        self._starting: Layer | None = None
        self._given_names: dict[str, str] = {}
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
    def _target_key(self) -> str | None:
        targets = (choice.get("target") for choice in _choices(self.unit))
        return self.common.size_target or self.common.target_key or next(filter(None, targets), None)

    @functools.cached_property
    def _knows_target(self) -> bool:
        """Whether it may take the target's lengths. A search may only if it keeps the target in its beam."""
        may_read = not self.scope.search or any(choice.get("cheating") for choice in _choices(self.unit))
        return may_read and self._target_key is not None

    @functools.cached_property
    def runs_to_end(self) -> bool:
        """Whether the layer "end" decides the lengths."""
        return "end" in self.unit and not self._knows_target

    @functools.cached_property
    def lengths_from(self) -> Layer | None:
        """The layer with a frame for each step; if the loop runs to its end, for each step that it may take."""
        follows_target = self._knows_target and (self.common.size_target or "end" in self.unit)
        has_source = self.common.sources if "end" in self.unit or self._target_key else self.source_names()
        if has_source and not follows_target:
            return self.inner.owners_input("source")
        if self.runs_to_end:
            return None
        if self.common.sources is None and not follows_target and self.scope.behavior_version < 1:
            return self.inner.owners_input("source")
        if self._target_key is None:
            raise ConfigError("nothing decides the number of steps: give it a source, a 'target' or a layer 'end'")
        return self.scope.target(self._target_key)

    def time_links(self) -> dict[str, Layer]:
        return {"lengths": self.lengths_from} if self.lengths_from else {}

    @property
    def _given_time(self) -> Dim:
        assert self.lengths_from is not None
        return self.lengths_from.output.time if self.axis is None else find_dim(self.lengths_from.output, self.axis)

    @property
    def time(self) -> Dim:
        """The axis of the steps."""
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
        list(self.inner.roots())

    @property
    def requires(self) -> list[Layer]:
        return [*self.template_links.values(), *self.limit_layers.values(), *([self.end] if self.end else [])]

    def plan(self) -> Data:
        return self.over_time(self.template("output"))

    def hypotheses(self) -> int | None:
        layers = self.order.body if hasattr(self, "order") else self.inner.layers.values()
        choices = [x for x in layers if isinstance(x, Choice) and x.prunes]
        outer = [*self.links.values(), *self.time_links().values()]
        return choices[-1].hypotheses() if choices else max((x.output.beam or 0 for x in outer), default=0) or None

    def schedule(self, running: Collection[Layer]) -> None:
        self.emitted = [part for part in self.sub_outputs.values() if part in running and isinstance(part, Stacked)]
        results = [self.template_links["output"], *(part.inner for part in self.emitted)]
        self.order = Schedule(self, list(dict.fromkeys(results)), self.end)
        self.searches = self.runs_to_end or any(isinstance(x, Choice) and x.prunes for x in self.order.body)
        outer = [*self.order.outer, *self.time_links().values(), *self.limit_layers.values()]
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

    # Running

    @property
    def state_vars(self) -> dict[str, StateVar]:
        """Those of the latest trace, as "LAYER/NAME", and also under any name that `create_state_var` got."""
        own = self._store.state_vars if self._store else {}
        return own | {name: own[key] for name, key in self._given_names.items()}

    def create_state_var(self, name: str, initial_value: Any = None, data_shape: Data | None = None) -> Tensor:
        """Register a `StateVar` in `state_vars` and return its `read()`. It runs once per trace, before the loop."""
        layer = self._starting
        if layer is None or self._store is None:
            raise ConfigError(f"the state {name!r} can only be created while the network runs, in `first_state`")
        if name in self._given_names:
            raise ConfigError(f"the state {name!r} is created twice")
        declared = layer.declared_state(name)
        self._given_names[name] = f"{layer.path}/{name}"
        data_shape = data_shape or (declared if layer.scope.gate else None)  # each row skips steps of its own
        return self._store.create_state_var(self._given_names[name], initial_value, data_shape)

    def call(self, run: Call) -> Data:
        values = {layer: run[key] for key, layer in self.links.items()}
        environment = run.environment.replace(rows=run.rows, search=None)
        if self.optimize_move_layers_out is not None:
            environment = environment.replace(optimize_loops=self.optimize_move_layers_out)
        if self.searches:
            limits, capacity = self.step_limits(values, environment)
            environment = self.prepare(environment, values, capacity)
            results = BeamSearch(self.order, environment, values, self.end, self.include_eos, limits, capacity).run(
                self.time
            )
        else:
            steps = values[self.template_links["lengths"]]
            lengths = tf.broadcast_to(steps.lengths_of(self.time), [run.rows.count])
            frames = PackedSequences(run.rows, lengths, steps.size(self.time), environment.fixed_shapes)
            environment = self.prepare(environment, values, frames.size if frames.fixed_shapes else None)
            results = run_known_lengths(self.order, environment, values, frames, self.time)
        if self.back_prop is False:
            results = [result.with_placeholder(tf.stop_gradient(result.placeholder)) for result in results]
        # An inner axis that is the loop's own time becomes its twin.
        by_layer = {
            x: result.replace(dims=distinct(result.dims)) for x, result in zip(self.order.results, results, strict=True)
        }
        for part in self.emitted:
            run.emit(part.key, by_layer[part.inner])
        return by_layer[self.template_links["output"]]

    def prepare(self, environment: Environment, values: Values, capacity: Tensor | None) -> Environment:
        """Compute what all steps share, into `values`, and the first state. Gives the environment of the steps."""
        run_layers(self.order.before, environment, values)
        self._store, self._given_names = StateStore(environment.rows, values.values(), capacity), {}
        matrices = {layer: Call(layer, environment, environment.rows, [], {}).matrices for layer in self.order.body}
        environment = environment.replace(store=self._store, matrices={**environment.matrices, **matrices})
        for layer in sorted((x for x in self.order.body if x.states), key=lambda layer: layer.closes_cycle):
            known = {key: values[other] for key, other in layer.links.items() if other in values}
            run = Call(layer, environment, environment.rows, [], known)
            self._starting = layer
            with blame_layer(layer):
                layer.first_state(run)
            self._starting = None
            for name in layer.states:
                if f"{layer.path}/{name}" not in self.state_vars:
                    run.create_state_var(name)
                self.state_vars[f"{layer.path}/{name}"].gated = layer.scope.gate is not None
        return environment

    def step_limits(self, values: Values, environment: Environment) -> tuple[Tensor, Tensor | None]:
        """The most steps for each sequence and, if shapes must be fixed, for any that is padded as these are."""
        each, most = [], []
        if self.runs_to_end:
            given = {name: values[layer] for name, layer in self.limit_layers.items()}
            each.append(
                self.limit.of_each({key: x.lengths_of(x.time) for key, x in given.items()}, environment.rows.count)
            )
            most.append(self.limit.of_one({key: x.size(x.time) for key, x in given.items()}))
        if self.lengths_from:
            each.append(values[self.lengths_from].lengths_of(self._given_time))
            most.append(values[self.lengths_from].size(self._given_time))
        capacity = tf.maximum(functools.reduce(tf.minimum, most), 1) if environment.fixed_shapes else None
        return functools.reduce(tf.minimum, each), capacity


def _choices(net_dict: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The entries of the `choice` layers, also in subnetworks."""
    for entry in net_dict.values():
        if isinstance(entry, Mapping) and entry.get("class") == "choice":
            yield entry
        elif isinstance(entry, Mapping) and isinstance(entry.get("subnetwork"), Mapping):
            yield from _choices(entry["subnetwork"])
