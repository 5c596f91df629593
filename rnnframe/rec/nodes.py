"""The nodes that connect a loop's step with the other steps and with the network around it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Confidence, Guess, Layer, SubOutput
from rnnframe.core.scope import Place, Scope
from rnnframe.core.state import StateStore, match_initial_value, select
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.axes import Axis, find_dim
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH
from rnnframe.tensor.masking import along
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import Rows, finest, per_row


def with_batch(template: Data) -> Data:
    return template if template.batch_dim else template.with_dims((BATCH, *template.dims))


class Feed(Layer):
    """A value that is known for every step before the loop starts."""

    takes_sources = False
    varies_by_step = True
    keeps_padding = True

    def all_steps(self, frames: PackedSequences, values: Mapping[Layer, Data]) -> Data:
        raise NotImplementedError

    def one_step(self, index: Tensor, rows: Rows, values: Mapping[Layer, Data]) -> Data:
        """`index` is a scalar, or has an entry for each row."""
        raise NotImplementedError


class StepIndex(Feed):
    """What ":i" reads."""

    layer_class = "step_index"

    def plan(self) -> Data:
        return Data.of([BATCH], "int32")

    def all_steps(self, frames: PackedSequences, values: Mapping[Layer, Data]) -> Data:
        return self.output.replace(placeholder=frames.copied_step, rows=frames)

    def one_step(self, index: Tensor, rows: Rows, values: Mapping[Layer, Data]) -> Data:
        return self.output.replace(placeholder=tf.broadcast_to(index, [rows.count]), rows=rows)


class StepOf(Feed):
    """This step's frame of a sequence from outside the loop. A value without time is the same in every step."""

    layer_class = "source"

    def __init__(self, name: str, sequence: Layer, scope: Scope, axis: Axis | None = None) -> None:
        super().__init__(name, {}, scope)
        self.axis = axis
        self.source_layers = [sequence]
        self.loop = self.enclosing_loop

    def link(self) -> None:
        self.template_links = self.loop.time_links()

    def plan(self) -> Data:
        source, steps = self.input, self.loop.time
        self.time = steps if steps in source.dims else source.time_dim
        if self.axis is not None:
            self.time = find_dim(source, self.axis)
        if self.time and self.time.is_static and steps.is_static and self.time.size != steps.size:
            raise ConfigError(f"expected a frame for each of the loop's {steps.size} steps, found {source}")
        if self.time and self.time != steps and not self.loop.runs_to_end:
            self.declare_pairs([(self.time, steps)])
        return with_batch(source.without(self.time)).with_first()

    def all_steps(self, frames: PackedSequences, values: Mapping[Layer, Data]) -> Data:
        sequence = per_row(values[self.source_layers[0]], frames.sequences)
        return frames.pack(sequence, self.time, refit=bool(self.pairs)) if self.time else frames.lift(sequence)

    def one_step(self, index: Tensor, rows: Rows, values: Mapping[Layer, Data]) -> Data:
        """Beyond the end of a sequence, the frame is zeros."""
        sequence = values[self.source_layers[0]]
        if self.time is None:
            return per_row(sequence, rows)
        place = tf.minimum(index, sequence.size(self.time) - 1)
        if index.shape.rank:
            sequence = per_row(sequence, sequence.rows or rows)
            own = rows.index_in(sequence.rows or rows)
            tensor = tf.gather_nd(sequence.with_first(self.time).placeholder, tf.stack([own, place], 1))
            others = {dim: tf.gather(value, own) for dim, value in sequence.lengths.items() if dim != self.time}
            frame = sequence.without(self.time, placeholder=tensor, lengths=others, rows=rows)
            lengths = tf.gather(sequence.lengths_of(self.time), own)
        else:
            tensor = tf.gather(sequence.placeholder, place, axis=sequence.axis(self.time))
            frame, lengths = sequence.without(self.time, placeholder=tensor), sequence.lengths_of(self.time)
        valid = along(frame, frame.batch_dim, index < lengths)
        return per_row(
            frame.with_placeholder(tf.where(valid, frame.placeholder, tf.zeros_like(frame.placeholder))), rows
        )


class InitialOutput:
    """What the option `initial_output` of `target` says, for the layer `holder` that keeps that output as state."""

    def __init__(self, holder: Layer, target: Layer) -> None:
        self.holder, self.target = holder, target
        self.given: Any = target.common.initial_output
        names_layer = isinstance(self.given, str) and self.given not in ("zeros", "ones", "var", "apply(0)")
        self.links = {"initial": target.scope.resolve(self.given)} if names_layer else {}
        """What the holder must add to its own links."""
        self.param = f"init_{target.name.rpartition('/')[2]}_var"

    def declare(self, template: Data) -> None:
        self.holder.declare_state("output", template)
        if isinstance(self.given, str) and self.given == "var":
            self.holder.declare_param(self.param, [size or 1 for size in template.shape], 0.0)

    def check(self) -> None:
        """Refuse an initial value that does not fit. The templates must be final."""
        template, found = self.holder.states["output"], self.holder.links.get("initial")
        if found:
            match_initial_value(found.output, template)
        elif shape := np.shape(self.given):
            sizes = zip(reversed(shape), reversed(template.shape), strict=False)
            if len(shape) > len(template.dims) or any(size not in (1, wanted) for size, wanted in sizes):
                raise ConfigError(f"expected an initial value like {template}, found the shape {list(shape)}")

    def value(self, run: Call) -> Any:
        if "initial" in self.holder.links:
            return run["initial"]
        if not isinstance(self.given, str):
            return self.given
        if self.given == "apply(0)":
            zeros = {x: run.store.filled(x.output, tf.zeros([], x.output.dtype)) for x in self.target.inputs}
            sources, links = (
                [zeros[x] for x in self.target.source_layers],
                {k: zeros[x] for k, x in self.target.links.items()},
            )
            return self.target.call(Call(self.target, run.environment, run.rows, sources, links))
        return run.param(self.param) if self.given == "var" else int(self.given == "ones")


class Previous(Layer):
    """What "prev:NAME" reads: the value of `target` one step ago."""

    layer_class = "prev"
    takes_sources = False
    closes_cycle = True
    keeps_padding = True

    def __init__(self, target: Layer, scope: Scope) -> None:
        super().__init__(
            f"prev:{target.name}", {"trainable": target.common.trainable}, scope, Place(param_path=target.param_path)
        )
        self.target = target

    def link(self) -> None:
        self.initial = InitialOutput(self, self.target)
        self.links = {"current": self.target, **self.initial.links}

    def offered(self, name: str) -> Layer | None:
        part = self.target.find_sub_output(name) if name in ("c", "h") else None
        return part and self.enclosing_loop.previous(part, self.scope)

    def last_guess(self) -> Guess | None:
        start = self.links.get("initial")
        return (Confidence.WIDTH_ONLY, with_batch(start.output)) if start and start.is_planned else None

    def plan(self) -> Data:
        template = with_batch(self.target.output)
        self.initial.declare(template)
        return template

    def schedule(self, running: Collection[Layer]) -> None:
        self.initial.check()

    def hypotheses(self) -> int | None:
        return self.enclosing_loop.hypotheses()

    def first_state(self, run: Call) -> None:
        holder = self.target.owner if isinstance(self.target, SubOutput) else self.target
        name = self.target.state_of_output()
        own = run.store.state_vars.get(f"{holder.path}/{name}") if name and self.initial.given is None else None
        run.create_state_var("output", own.initial if own else self.initial.value(run))

    def begin_step(self, store: StateStore) -> Data:
        return store.state_vars[f"{self.path}/output"].current

    def end_step(self, store: StateStore, values: Mapping[Layer, Data]) -> None:
        state, gate = store.state_vars[f"{self.path}/output"], self.scope.gate
        involved = [state.current, values[self.target], *([values[gate]] if gate else [])]
        rows = finest((value.rows for value in involved), store.rows)
        state.set_final_value(per_row(values[self.target], rows))
        if gate:
            state.final = select(rows.lift(values[gate]).placeholder, state.end_step(), rows.lift(state.current))

    def call_sequence(self, run: Call) -> Data:
        current = per_row(run["current"], run.frames)
        initial = run.state_vars["output"].initial
        return current.with_placeholder(run.frames.previous(current.placeholder, initial.placeholder))

    def states_after_sequence(self, run: Call) -> dict[str, Data | Tensor]:
        current = per_row(run["current"], run.frames).placeholder
        return {"output": run.frames.last(current, run.state_vars["output"].initial.placeholder)}


class Stacked(SubOutput):
    """The values of a loop's layer in all steps."""

    layer_class = "stacked"

    def __init__(self, owner: Layer, inner: Layer) -> None:
        """`owner` is the loop in which `inner` runs."""
        place = Place(f"{inner.path}:stacked", inner.param_path, (owner,))
        super().__init__(owner, inner.path, inner.path.removeprefix(owner.scope.path), place)
        self.loop, self.inner = inner.enclosing_loop, inner

    @property
    def template_inputs(self) -> list[Layer]:
        return [self.inner, *self.loop.time_links().values()]

    @property
    def requires(self) -> list[Layer]:
        return [self.owner, self.inner]

    def offered(self, name: str) -> Layer | None:
        part = self.inner.find_sub_output(name) if name.startswith("before_") or name in ("c", "h") else None
        return part and self.loop.stacked(part)

    def plan(self) -> Data:
        return self.loop.over_time(self.inner.output)

    def hypotheses(self) -> int | None:
        return self.loop.hypotheses()
