"""The loop over known lengths: a step function under `tf.while_loop`, on the sequences that have not ended."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rnnframe.kernels.hoisted_gradients import HoistedMatrix
from rnnframe.kernels.loop_buffers import ArraySink, ArraySource, LoopBuffer, SlicedSource, StackBuffer, first_rows
from rnnframe.kernels.matrix import Matrix
from rnnframe.kernels.policy import PLAIN_POLICY, DevicePolicy
from rnnframe.kernels.shape_gradients import gradients_from_shapes
from rnnframe.kernels.staged_loop import is_differentiable, staged_loop
from rnnframe.kernels.uneven_steps import padded_to_longest, symbols_of
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.packed_sequences import PackedSequences
from rnnframe.tensor.rows import (
    Rows,
    dtypes_and_shapes,
    expecting_all_lengths,
    flatten,
    map_rows,
    shape_invariants,
    take,
    unflatten,
    with_all_lengths,
)


class StepRows(Rows):
    """The rows of one step. Under fixed shapes they include the sequences that have ended."""

    def __init__(self, frames: PackedSequences, step: Tensor) -> None:
        count = axis_size(frames.lengths, 0) if frames.fixed_shapes else frames.counts[step]
        super().__init__(count, frames.sequences, frames.order[:count])
        self._frames, self.step = frames, step

    @property
    def valid(self) -> Tensor:
        """For each row, whether its sequence has this step."""
        return self.step < self._frames.lengths if self._frames.fixed_shapes else tf.fill([self.count], True)


class StepInputs(NamedTuple):
    step: Tensor
    rows: Rows
    state: list[Data]
    inputs: list[Data]
    shared: list[Data]
    matrices: dict[Any, Matrix]


StepFunction = Callable[[StepInputs], tuple[list[Data], list[Data]]]
"""It gives the next state and the outputs."""


def scan(
    frames: PackedSequences,
    step: StepFunction,
    state: Sequence[Data],
    inputs: Sequence[Data],
    outputs: Sequence[Data],
    shared: Sequence[Data] = (),
    matrices: Mapping[Any, Matrix] | None = None,
    hoists: bool = False,
    buffers: Sequence[LoopBuffer] = (),
    policy: DevicePolicy = PLAIN_POLICY,
) -> list[Data]:
    """Run `step` along `frames`, and give its outputs in all frames. `outputs` holds their templates.

    `inputs` have a row for each frame. The first `state` and the values that are `shared` by all steps have a row for
    each sequence. With `hoists`, gradients are computed after the backward loop wherever that is possible.
    `buffers` are further buffers that `step` uses, and that the loop must therefore carry.
    """
    fixed, outside = frames.fixed_shapes, [*inputs, *shared]
    state, shared = ([map_rows(x, lambda t: take(t, frames.order), None) for x in xs] for xs in (state, shared))
    hoisted = {key: HoistedMatrix(x, frames) for key, x in (matrices or {}).items() if hoists and x.once_per_step}
    sources = tf.nest.map_structure(lambda x: (SlicedSource if hoists else ArraySource)(frames, x), flatten(inputs))
    like = [expecting_all_lengths(data) for data in outputs]
    sinks = [_sinks(frames, x, hoists and symbols_of([x]) <= symbols_of(outside)) for x in like]
    hooks = [source.hook for source in tf.nest.flatten(sources) if hoists and source.hook]
    carried = [*buffers, *hooks, *tf.nest.flatten(sinks), *(x for matrix in hoisted.values() for x in matrix.buffers)]

    def body(index: Tensor, before: list, variables: list) -> tuple[Tensor, list, list]:
        _assign(carried, variables)
        rows = StepRows(frames, index)

        def running(values: Sequence[Data]) -> list[Data]:
            return [map_rows(data, lambda x: x if fixed else first_rows(x, rows.count), rows) for data in values]

        current = unflatten(inputs, tf.nest.map_structure(lambda source: source.read(index), sources), rows)
        in_step = {**(matrices or {}), **{key: matrix.in_step(index) for key, matrix in hoisted.items()}}
        given = StepInputs(index, rows, running(unflatten(state, before, rows)), current, running(shared), in_step)
        with gradients_from_shapes() if fixed else contextlib.nullcontext():
            after, results = step(given)
        if fixed:
            goes_on = index + 1 < tf.gather(frames.lengths, frames.order)
            after = [_unless_ended(goes_on, new, old) for new, old in zip(after, given.state, strict=True)]
        written = [with_all_lengths(data) for data in results]
        tf.nest.map_structure(lambda sink, tensor: sink.write(index, tensor), sinks, written)
        return index + 1, flatten(after), [buffer.variable for buffer in carried]

    steps = tf.reduce_max(frames.lengths) if fixed else tf.size(frames.counts)
    variables = [buffer.variable for buffer in carried]
    first, shapes = (flatten(state), variables), (shape_invariants(state), unknown_shapes(variables))
    if hoists and policy.stages_loops and not any(isinstance(buffer, ArraySink) for buffer in carried):
        variables = _staged(steps, body, first, shapes, carried)
    else:
        *_, variables = tf.while_loop(
            lambda index, *_: index < steps,
            body,
            (tf.constant(0), *first),
            shape_invariants=(tf.TensorShape([]), *shapes),
            maximum_iterations=frames.size if fixed else None,
        )
    _assign(carried, variables)
    for own, template in zip(sinks, like, strict=True) if not fixed else ():
        _assign(own, padded_to_longest([sink.variable for sink in own], template, outside))
    return unflatten(like, tf.nest.map_structure(lambda sink: sink.joined(), sinks), frames)


def _staged(steps: Tensor, body: Callable, first: tuple, shapes: tuple, buffers: Sequence[LoopBuffer]) -> list[Tensor]:
    """The buffers' variables after a `staged_loop`. `first` and `shapes` are pairs of the state and those variables."""

    def flat_body(index: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        return tf.nest.flatten(body(index, *tf.nest.pack_sequence_as(first, tensors))[1:])

    has_gradient = [*map(is_differentiable, tf.nest.flatten(first[0])), *(x.has_gradient for x in buffers)]
    last = staged_loop(steps, flat_body, tf.nest.flatten(first), tf.nest.flatten(shapes), has_gradient)
    return tf.nest.pack_sequence_as(first, last)[1]


def _unless_ended(goes_on: Tensor, new: Data, old: Data) -> Data:
    """The next state. A sequence that has ended repeats its last step, since further steps might overflow."""
    if old.rows is None:
        return new
    pairs = zip(*flatten([new, old]), strict=True)
    kept = [tf.where(tf.reshape(goes_on, [-1] + [1] * (len(x.shape) - 1)), x, before) for x, before in pairs]
    return unflatten([new], [kept], old.rows)[0]


def _sinks(frames: PackedSequences, template: Data, stacks: bool) -> list[Any]:
    """One buffer for a value's tensor, and one for each of its lengths."""
    kinds = dtypes_and_shapes(template)
    return [StackBuffer(dtype, shape) if stacks else ArraySink(frames, dtype, shape) for dtype, shape in kinds]


def _assign(buffers: Sequence[LoopBuffer], variables: Sequence[Any]) -> None:
    for buffer, variable in zip(buffers, variables, strict=True):
        buffer.variable = variable


def unknown_shapes(nest: Any) -> Any:
    return tf.nest.map_structure(lambda _: tf.TensorShape(None), nest)
