"""How a layer that works along time goes on from one piece of a sequence to the next.

After any piece, the frames given so far are exactly those of the whole network on the input so far.
"""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.state import select
from rnnframe.deploy.flat import COUNTER, states_of
from rnnframe.lazy import Tensor, tf
from rnnframe.network.runner import Values, evaluate
from rnnframe.rec.layer import RecLayer
from rnnframe.rec.nodes import StepIndex, StepOf
from rnnframe.rec.schedule import Schedule
from rnnframe.rec.step import Step
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import reindexed
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.rows import flatten, per_row, shape_invariants, unflatten
from rnnframe.tensor.windows import Slide

Carried = dict[str, Data]


def time_of(data: Data) -> Dim:
    """A value that comes in pieces has one dynamic axis."""
    (dim,) = data.dynamic_dims
    return dim


def streamed_inputs(layer: Layer) -> list[Layer]:
    return [other for other in dict.fromkeys(layer.inputs) if other.output.dynamic_dims]


def stretch(data: Data, start: Tensor, lengths: Tensor) -> Data:
    """Each sequence's `lengths` frames from `start` on. Values with equal lengths get equal padding."""
    time, start = time_of(data), tf.reshape(start, [-1, 1])
    tensor = reindexed(data, time, tf.maximum(tf.reduce_max(lengths), 1), lambda position, _: position + start)
    return data.replace(placeholder=tensor, lengths={time: lengths})


class Carrier:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.counter = f"{layer.path}/frames"
        self.states: dict[str, Data] = {self.counter: COUNTER}
        """Templates, by name. The counter holds the frames so far."""

    def count(self, frames: np.ndarray) -> np.ndarray:
        """How many frames it has given once it has got so many."""
        return frames

    def first_state(self, environment: Environment, values: Values) -> Carried:
        """`values` are those of the layers without time."""
        return {name: _zeros(template, environment) for name, template in self.states.items()}

    def __call__(self, environment: Environment, values: Values, state: Carried) -> tuple[Values, Carried]:
        """The values of the layer and its parts for this piece, and the next state."""
        raise NotImplementedError


class Stepping(Carrier):
    """Drives a loop's step over the frames of a piece. `results` are the inner layers, by the outer that they fill."""

    def __init__(self, layer: Layer, loop: RecLayer, results: dict[Layer, Layer]) -> None:
        super().__init__(layer)
        self.loop, self.results = loop, results
        self.states |= states_of(loop.order.body)

    @classmethod
    def of_loop(cls, loop: RecLayer) -> Stepping:
        return cls(loop, loop, {loop: loop.template_links["output"], **{part: part.inner for part in loop.emitted}})

    @classmethod
    def of_layer(cls, layer: Layer) -> Stepping:
        """Plans a layer anew as the whole unit of a loop, where it takes one step and keeps state."""
        sources = streamed_inputs(layer)
        loop = RecLayer(layer.name, {"unit": {}, "axis": time_of(layer.output)}, layer.scope)
        loop.lengths_from = sources[0]
        frames: dict[Layer, Layer] = {source: StepOf(source.name, source, loop.inner) for source in sources}
        for frame in frames.values():
            frame.link()
            frame.replan()
        twin: Any = copy.copy(layer)
        twin.scope, twin.sub_outputs = loop.inner, {}
        twin.source_layers = [frames.get(other, other) for other in layer.source_layers]
        twin.links = {key: frames.get(other, other) for key, other in layer.links.items()}
        twin.defines_type = True  # an `out_type` speaks of the whole sequence
        if "axis" in layer.options():
            twin.axis = None if layer.options()["axis"].default is None else "T"
        twin.replan()
        twin.params = layer.params
        loop.order = Schedule(loop, [twin])
        return cls(layer, loop, {layer: twin})

    def first_state(self, environment: Environment, values: Values) -> Carried:
        _, step = self._prepared(environment, dict(values))
        return {self.counter: _zeros(COUNTER, environment)} | {var.name: var.initial for var in step.state_vars}

    def _prepared(self, environment: Environment, values: Values) -> tuple[Environment, Step]:
        environment = self.loop.prepare(environment, values, None)
        assert environment.store is not None
        step = Step(self.loop.order.body, environment.store)
        for state_var in step.state_vars:
            state_var.gated = True  # the sequences' pieces differ in length
        return environment, step

    def __call__(self, environment: Environment, values: Values, state: Carried) -> tuple[Values, Carried]:
        assert self.loop.lengths_from is not None
        piece, time, rows = values[self.loop.lengths_from], self.loop.time, environment.rows
        values = {layer: values[layer] for layer in self.loop.order.outer}
        environment, step = self._prepared(environment, values)
        lengths, seen = piece.lengths_of(time), state[self.counter].placeholder
        first = [state[var.name] for var in step.state_vars]

        def advance(index: Tensor, carried: list, arrays: list) -> tuple[Tensor, list, list]:
            known = values | {
                feed: feed.one_step(seen + index if isinstance(feed, StepIndex) else index, rows, values)
                for feed in self.loop.order.feeds
            }
            before = unflatten(first, carried, rows)
            after = step(environment.in_step(tf.reduce_max(seen) + index, rows), known, before)
            after = [select(index < lengths, new, old) for new, old in zip(after, before, strict=True)]
            frames = (per_row(known[inner], rows).placeholder for inner in self.results.values())
            return index + 1, flatten(after), [x.write(index, frame) for x, frame in zip(arrays, frames, strict=True)]

        inner_templates = [inner.output for inner in self.results.values()]
        arrays = [tf.TensorArray(x.dtype, piece.size(time), element_shape=[None, *x.shape]) for x in inner_templates]
        _, carried, arrays = tf.while_loop(
            lambda index, *_: index < piece.size(time),
            advance,
            (tf.constant(0), flatten(first), arrays),
            (tf.TensorShape([]), shape_invariants(first), [tf.TensorShape(None)] * len(arrays)),
        )
        results = {}
        for layer, array in zip(self.results, arrays, strict=True):
            steps = layer.output.transposed((time, *layer.output.with_first().without(time).dims))
            steps = steps.replace(placeholder=array.stack(), lengths={time: lengths}, rows=rows)
            results[layer] = masked(steps.transposed(layer.output.with_first().dims))
        last = {var.name: _trimmed(x) for var, x in zip(step.state_vars, unflatten(first, carried, rows), strict=True)}
        return results, last | {self.counter: COUNTER.with_placeholder(seen + lengths)}


class Sliding(Carrier):
    """Runs a layer whose frames each read one window, which has no padding at its end, on the recent past too."""

    def __init__(self, layer: Layer, slide: Slide) -> None:
        super().__init__(layer)
        self.slide = slide
        self.lead = -(-slide.most_before // slide.stride)
        """The windows that reach into the layer's own padding, and so are computed and thrown away."""
        self.kept = slide.span - 1 - slide.most_before + self.lead * slide.stride
        self.past = layer.new_dim(self.kept, "past")
        self.sources = {f"{layer.path}/past{number or ''}": x for number, x in enumerate(streamed_inputs(layer))}
        self.states |= {
            name: x.output.with_replaced({time_of(x.output): self.past}) for name, x in self.sources.items()
        }

    def count(self, frames: np.ndarray) -> np.ndarray:
        return np.maximum(self.slide.count(frames), 0)

    def __call__(self, environment: Environment, values: Values, state: Carried) -> tuple[Values, Carried]:
        seen = state[self.counter].placeholder
        done = tf.maximum(self.slide.count(seen), 0)
        start = (done - self.lead) * self.slide.stride - (seen - self.kept)
        inputs, after = {}, {}
        for name, source in self.sources.items():
            piece, time = values[source], time_of(source.output)
            lengths = piece.lengths_of(time)
            tensor = tf.concat([state[name].placeholder, piece.placeholder], piece.axis(time))
            joined = piece.replace(placeholder=tensor, lengths={time: self.kept + lengths})
            inputs[source] = stretch(joined, start, tf.maximum(self.kept + lengths - start, 0))
            latest = reindexed(joined, time, self.kept, lambda position, length: position + length - self.kept)
            after[name] = state[name].replace(placeholder=latest)
        new = tf.maximum(self.slide.count(seen + lengths), 0) - done
        results = evaluate(self.layer, environment, values | inputs)
        after[self.counter] = COUNTER.with_placeholder(seen + lengths)
        return {layer: stretch(value, self.lead, new) for layer, value in results.items()}, after


class Prefixing(Carrier):
    """Runs a layer that puts `amount` frames before its input, and keeps them in the first piece only."""

    def __init__(self, layer: Layer, amount: int) -> None:
        super().__init__(layer)
        self.amount = amount

    def count(self, frames: np.ndarray) -> np.ndarray:
        return frames + self.amount

    def __call__(self, environment: Environment, values: Values, state: Carried) -> tuple[Values, Carried]:
        given, value = state[self.counter].placeholder, evaluate(self.layer, environment, values)[self.layer]
        start = tf.minimum(given, self.amount)
        lengths = value.lengths_of(time_of(value)) - start
        return {self.layer: stretch(value, start, lengths)}, {self.counter: COUNTER.with_placeholder(given + lengths)}


def _zeros(template: Data, environment: Environment) -> Data:
    template = template.with_first()
    return template.replace(placeholder=tf.zeros([environment.rows.count, *template.shape], template.dtype))


def _trimmed(data: Data) -> Data:
    """A cache grows in every step, even for a sequence that takes none."""
    for dim, lengths in data.lengths.items():
        data = data.replace(placeholder=fit(data.placeholder, data.axis(dim), tf.reduce_max(lengths)))
    return data
