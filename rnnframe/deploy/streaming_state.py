"""The state with which a layer that works along time continues from one piece of a sequence to the next.

After any piece, the output frames so far are exactly those that the network gives for the whole input so far. If a
layer looks ahead within chunks, the input so far counts only up to the end of its last whole chunk.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.core.state import StateStore, select
from rnnframe.core.streaming import Recurrent
from rnnframe.deploy.flat import COUNTER, states_of
from rnnframe.lazy import Tensor, tf
from rnnframe.network.runner import Values, evaluate
from rnnframe.rec.layer import RecLayer
from rnnframe.rec.nodes import StepIndex
from rnnframe.rec.step import Step
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import reindexed
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.rows import flatten, per_row, shape_invariants, unflatten
from rnnframe.tensor.windows import Slide

NamedValues = dict[str, Data]


def time_of(data: Data) -> Dim:
    """The time axis of a value that comes in pieces, which is its only dynamic axis."""
    (dim,) = data.dynamic_dims
    return dim


def streamed_inputs(layer: Layer) -> list[Layer]:
    return [other for other in dict.fromkeys(layer.inputs) if other.output.dynamic_dims]


def stretch(data: Data, start: Tensor, lengths: Tensor) -> Data:
    """Each sequence's `lengths` frames from `start` on, padded to the longest, so that equal lengths give one size."""
    time, start = time_of(data), tf.reshape(start, [-1, 1])
    tensor = reindexed(data, time, tf.maximum(tf.reduce_max(lengths), 1), lambda position, _: position + start)
    return data.replace(placeholder=tensor, lengths={time: lengths})


class StreamingState:
    """What a stream keeps for one layer between pieces, and how the layer continues from it."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.counter = f"{layer.path}/frames"
        self.templates: dict[str, Data] = {self.counter: COUNTER}
        """The entries of the state, by their names in an export. The counter holds each sequence's frames so far."""

    def count(self, frames: np.ndarray) -> np.ndarray:
        """The number of output frames after the given number of input frames."""
        return frames

    def first_state(self, environment: Environment, values: Values) -> NamedValues:
        """The state before the first piece. `values` holds those of the layers that have no time axis."""
        return {name: _filled(template, environment) for name, template in self.templates.items()}

    def __call__(self, environment: Environment, values: Values, state: NamedValues) -> tuple[Values, NamedValues]:
        """The values of the layer and its sub-outputs for this piece, and the state for the next piece."""
        raise NotImplementedError


class RecurrentState(StreamingState):
    """The state of a layer that can itself run a piece from a given state, such as an LSTM."""

    def __init__(self, layer: Layer, declared: Recurrent) -> None:
        super().__init__(layer)
        self.declared = declared
        self.keys = {name: f"{layer.path}/{name}" for name in declared.states}
        self.templates |= {self.keys[name]: template for name, template in declared.states.items()}

    def first_state(self, environment: Environment, values: Values) -> NamedValues:
        initial = self.declared.initial(self._call(environment, values))
        given = {self.keys[name]: value for name, value in initial.items()}
        return {key: _filled(template, environment, given.get(key)) for key, template in self.templates.items()}

    def __call__(self, environment: Environment, values: Values, state: NamedValues) -> tuple[Values, NamedValues]:
        run = self._call(environment, values)
        tensor, last = self.declared.call_piece(run, {name: state[key] for name, key in self.keys.items()})
        output = masked(run.result(tensor).replace(rows=environment.rows))
        after = {self.counter: COUNTER.with_placeholder(state[self.counter].placeholder + _lengths(output))}
        for name, key in self.keys.items():
            value = last[name]
            after[key] = _trimmed(value) if isinstance(value, Data) else state[key].with_placeholder(value)
        return {self.layer: output}, after

    def _call(self, environment: Environment, values: Values) -> Call:
        """Before the first piece, the inputs with a time axis are missing from `values`, and so from the result."""
        layer, rows = self.layer, environment.rows
        sources = [rows.lift(values[other]) for other in layer.source_layers if other in values]
        links = {key: rows.lift(values[other]) for key, other in layer.links.items() if other in values}
        return Call(layer, environment, rows, sources, links)


class LoopState(StreamingState):
    """The `StateVar`s of a `rec` layer, whose step is run for each frame of a piece."""

    def __init__(self, loop: RecLayer) -> None:
        super().__init__(loop)
        self.loop = loop
        self.results: dict[Layer, Layer] = {loop: loop.template_links["output"], **{x: x.inner for x in loop.emitted}}
        """For the loop and each of its sub-outputs, the inner layer that gives its frames."""
        self.templates |= states_of(loop.order.body)

    def first_state(self, environment: Environment, values: Values) -> NamedValues:
        _, step = self._prepared(environment, dict(values))
        return {self.counter: _filled(COUNTER, environment)} | {var.name: var.initial for var in step.state_vars}

    def _prepared(self, environment: Environment, values: Values) -> tuple[Environment, Step]:
        environment = self.loop.prepare(environment, values, None)
        assert environment.store is not None
        step = Step(self.loop.order.body, environment.store)
        for state_var in step.state_vars:
            state_var.gated = True  # A sequence with a shorter piece skips the last steps.
        return environment, step

    def __call__(self, environment: Environment, values: Values, state: NamedValues) -> tuple[Values, NamedValues]:
        assert self.loop.lengths_from is not None
        piece, time, rows = values[self.loop.lengths_from], self.loop.time, environment.rows
        values = {layer: values[layer] for layer in self.loop.order.outer}
        environment, step = self._prepared(environment, values)
        (frame_axis,) = piece.dynamic_dims  # The loop may have given its steps another name.
        lengths, size, seen = piece.lengths_of(frame_axis), piece.size(frame_axis), state[self.counter].placeholder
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
        arrays = [tf.TensorArray(x.dtype, size, element_shape=[None, *x.shape]) for x in inner_templates]
        _, carried, arrays = tf.while_loop(
            lambda index, *_: index < size,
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


class WindowState(StreamingState):
    """The latest input frames of a layer that slides a window. The layer runs on these, followed by the piece."""

    def __init__(self, layer: Layer, slide: Slide) -> None:
        super().__init__(layer)
        self.slide = slide
        self.lead = -(-slide.most_before // slide.stride)
        """How many first windows reach into the layer's own padding. They are computed and then dropped."""
        self.kept = slide.span - 1 - slide.most_before + self.lead * slide.stride
        """How many input frames the state holds."""
        self.past = layer.new_dim(self.kept, "past")
        self.sources = {f"{layer.path}/past{number or ''}": x for number, x in enumerate(streamed_inputs(layer))}
        self.templates |= {
            name: x.output.with_replaced({time_of(x.output): self.past}) for name, x in self.sources.items()
        }

    def count(self, frames: np.ndarray) -> np.ndarray:
        return np.maximum(self.slide.count(frames), 0)

    def __call__(self, environment: Environment, values: Values, state: NamedValues) -> tuple[Values, NamedValues]:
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


class PrefixState(StreamingState):
    """For a layer that puts `amount` frames before its input. They are dropped from every piece but the first."""

    def __init__(self, layer: Layer, amount: int) -> None:
        super().__init__(layer)
        self.amount = amount

    def count(self, frames: np.ndarray) -> np.ndarray:
        return frames + self.amount

    def __call__(self, environment: Environment, values: Values, state: NamedValues) -> tuple[Values, NamedValues]:
        given, value = state[self.counter].placeholder, evaluate(self.layer, environment, values)[self.layer]
        start = tf.minimum(given, self.amount)
        lengths = _lengths(value) - start
        return {self.layer: stretch(value, start, lengths)}, {self.counter: COUNTER.with_placeholder(given + lengths)}


class ChunkBoundaries(NamedTuple):
    """The numbers of input frames after which all layers have whole chunks: `first`, and then every `period` more."""

    first: int
    period: int

    def whole(self, frames: Any) -> Any:
        """How many of the first `frames` make whole chunks. It takes an integer or a tensor."""
        whole = frames - (frames - self.first) % self.period
        return whole * (whole >= self.first if isinstance(whole, int) else tf.cast(whole >= self.first, tf.int32))


class HeldInput(StreamingState):
    """The frames of an input that do not yet complete a chunk. They are held back until they do, or the input ends."""

    def __init__(self, layer: Layer, chunks: ChunkBoundaries) -> None:
        super().__init__(layer)
        self.chunks, self.kept, self.held = chunks, max(chunks), f"{layer.path}/held"
        self.templates[self.held] = layer.output.with_replaced(
            {time_of(layer.output): layer.new_dim(self.kept, "held")}
        )

    def released(self, piece: Data, is_last: Tensor, state: NamedValues) -> tuple[Data, NamedValues]:
        """The frames that the network gets in place of `piece`, and the state for the next piece."""
        time, seen, lengths = time_of(piece), state[self.counter].placeholder, _lengths(piece)
        tensor = tf.concat([state[self.held].placeholder, piece.placeholder], piece.axis(time))
        joined = piece.replace(placeholder=tensor, lengths={time: self.kept + lengths})
        first, end = self.chunks.whole(seen), tf.where(is_last, seen + lengths, self.chunks.whole(seen + lengths))
        latest = reindexed(joined, time, self.kept, lambda position, length: position + length - self.kept)
        return stretch(joined, self.kept - seen + first, end - first), {
            self.held: state[self.held].replace(placeholder=latest),
            self.counter: COUNTER.with_placeholder(seen + lengths),
        }


def _lengths(data: Data) -> Tensor:
    return data.lengths_of(time_of(data))


def _filled(template: Data, environment: Environment, value: Any = None) -> Data:
    """`value`, or zeros, for each sequence. A dynamic axis, as in an attention cache, starts empty."""
    tensor = tf.zeros([], template.dtype) if value is None else tf.cast(value, template.dtype)
    return StateStore(environment.rows).filled(template, tensor)


def _trimmed(data: Data) -> Data:
    """Cut a cache to its longest sequence. It has also grown in steps that no sequence took."""
    for dim, lengths in data.lengths.items():
        data = data.replace(placeholder=fit(data.placeholder, data.axis(dim), tf.reduce_max(lengths)))
    return data
