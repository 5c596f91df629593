"""The loop over known lengths: a step function under `tf.while_loop`, on the sequences that have not ended."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.frames import Frames
from rnnframe.tensor.matrix import Matrix, product
from rnnframe.tensor.rows import Rows, flatten, map_rows, shape_invariants, take, unflatten
from rnnframe.tensor.uneven import evened


class StepInputs(NamedTuple):
    index: Tensor
    rows: Rows
    state: list[Data]
    inputs: list[Data]
    shared: list[Data]
    matrices: dict[Any, Matrix]


StepFunction = Callable[[StepInputs], tuple[list[Data], list[Data]]]
"""Gives the next state and the outputs."""


def scan(
    frames: Frames,
    step: StepFunction,
    state: Sequence[Data],
    inputs: Sequence[Data],
    outputs: Sequence[Data],
    shared: Sequence[Data] = (),
    matrices: Mapping[Any, Matrix] | None = None,
    training: bool = False,
) -> list[Data]:
    """`inputs` and the results are frames, and `outputs` the results' templates. The rest has a row per sequence."""
    matrices = dict(matrices or {})
    taps = {key: _Tap(matrix, frames) for key, matrix in matrices.items() if training and matrix.once_per_step}

    def tapped_step(given: StepInputs) -> tuple[list[Data], list[Data]]:
        offsets = given.inputs[len(inputs) :]
        stand_ins = {key: tap.in_step(offset) for (key, tap), offset in zip(taps.items(), offsets, strict=True)}
        after, results = step(given._replace(inputs=given.inputs[: len(inputs)], matrices=matrices | stand_ins))
        return after, [*results, *(stand_in.seen[0] for stand_in in stand_ins.values())]

    all_inputs = [*inputs, *(tap.offsets for tap in taps.values())]
    all_outputs = [*outputs, *(_vectors(tap.matrix.shape[0]) for tap in taps.values())]
    results = _loop(frames, tapped_step, state, all_inputs, all_outputs, shared)
    for tap, seen in zip(taps.values(), results[len(outputs) :], strict=True):
        tap.inputs = seen.placeholder
    return results[: len(outputs)]


class _Tap:
    """Takes a matrix's gradient out of the backward loop, as one large product in place of a small one per step.

    In the loop the weights are constants, and each product gets an offset that is just the bias. The gradient of the
    offsets is that of the products. With the inputs, which the loop collects, it gives the gradient of the weights.
    """

    inputs: Tensor

    def __init__(self, matrix: Matrix, frames: Frames) -> None:
        self.matrix = matrix
        width = matrix.shape[1]

        @tf.custom_gradient
        def offsets(weights: Tensor, bias: Tensor) -> tuple[Tensor, Callable]:
            return tf.tile(bias[None], [frames.count, 1]), self._gradients

        tensor = offsets(matrix.weights, tf.zeros([width]) if matrix.bias is None else matrix.bias)
        self.offsets = _vectors(width).replace(placeholder=tensor, rows=frames)

    def _gradients(self, of_products: Tensor) -> tuple[Tensor, Tensor]:
        left, right = (of_products, self.inputs) if self.matrix.transposed else (self.inputs, of_products)
        return product(left, tf.cast(right, self.matrix.factor.dtype), transpose_a=True), tf.reduce_sum(of_products, 0)

    def in_step(self, offset: Data) -> _StandIn:
        return _StandIn(tf.stop_gradient(self.matrix.factor), offset.placeholder, self.matrix.transposed)


@dataclasses.dataclass(frozen=True)
class _StandIn(Matrix):
    seen: list[Data] = dataclasses.field(default_factory=list)

    def __call__(self, tensor: Tensor) -> Tensor:
        assert not self.seen, "a matrix that is `once_per_step` was used twice"
        self.seen.append(_vectors(self.shape[0]).replace(placeholder=tf.stop_gradient(tensor)))
        return add_alike(product(tensor, self.weights, transpose_b=self.transposed), self.bias)


def add_alike(*tensors: Tensor) -> Tensor:
    """A sum without broadcasting, whose gradient therefore needs no shapes."""
    return tf.add_n(list(tensors))


def _vectors(width: int) -> Data:
    return Data.of([BATCH, Dim.static(width, "vector")])


def _loop(
    frames: Frames,
    step: StepFunction,
    state: Sequence[Data],
    inputs: Sequence[Data],
    outputs: Sequence[Data],
    shared: Sequence[Data],
) -> list[Data]:
    fixed = frames.fixed_shapes
    if not fixed:
        state, shared = ([map_rows(x, lambda t: take(t, frames.order), None) for x in xs] for xs in (state, shared))
    sources = tf.nest.map_structure(frames.split, flatten(inputs))
    like = [data.with_first().replace(lengths=dict.fromkeys(data.dynamic_dims)) for data in outputs]
    sinks = [[frames.empty(x.dtype, x.shape), *(frames.empty(tf.int32, []) for _ in x.lengths)] for x in like]

    def body(index: Tensor, carried: list, sinks: list) -> tuple[Tensor, list, list]:
        count = axis_size(frames.lengths, 0) if fixed else frames.counts[index]
        rows = Rows(count, frames.sequences, frames.order[:count])

        def running(values: Sequence[Data]) -> list[Data]:
            return [map_rows(data, lambda tensor: tensor if fixed else tensor[:count], rows) for data in values]

        current = unflatten(inputs, tf.nest.map_structure(lambda array: array.read(index), sources), rows)
        before = running(unflatten(state, carried, rows))
        after, results = step(StepInputs(index, rows, before, current, running(shared), {}))
        written = [[data.placeholder, *map(data.lengths_of, data.dynamic_dims)] for data in results]
        sinks = tf.nest.map_structure(lambda array, tensor: array.write(index, tensor), sinks, written)
        return index + 1, flatten(after), sinks

    steps = tf.reduce_max(frames.lengths) if fixed else tf.size(frames.counts)
    *_, sinks = tf.while_loop(
        lambda index, *_: index < steps,
        body,
        (tf.constant(0), flatten(state), sinks),
        shape_invariants=(tf.TensorShape([]), shape_invariants(state), unknown_shapes(sinks)),
        maximum_iterations=frames.size if fixed else None,
    )
    if not fixed:
        sinks = [evened(arrays, x, [*inputs, *shared]) for arrays, x in zip(sinks, like, strict=True)]
    return unflatten(like, tf.nest.map_structure(frames.join, sinks), frames)


def unknown_shapes(nest: Any) -> Any:
    return tf.nest.map_structure(lambda _: tf.TensorShape(None), nest)
