"""A loop whose backward pass never makes the host wait for a GPU.

TensorFlow's gradient of a `tf.while_loop` saves every value that the backward step needs in a list on the device. That
includes shapes and indices, which kernels read on the host, so each is uploaded and later copied back. Here the step
is traced once, together with its gradient. Each operation then gets the earliest `Stage` in which its inputs are
known, and both loops are built from copies of the operations.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rnnframe.kernels.replay import Operation, Replay, in_order, origin
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.custom_gradient import custom_gradient

_READ_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank")

Body = Callable[[Tensor, list[Tensor]], list[Tensor]]


class Stage(enum.IntEnum):
    CONSTANT = enum.auto()
    INVARIANT = enum.auto()
    """The same in all steps. It is computed once, before the loop."""
    INDEXED = enum.auto()
    """An int32 function of the step's index, which either loop computes for itself."""
    FORWARD = enum.auto()
    """The forward loop saves it, if the backward loop reads it."""
    BACKWARD = enum.auto()


def staged_loop(
    steps: Tensor, body: Body, first: Sequence[Tensor], shapes: Sequence[Any], has_gradient: Sequence[bool]
) -> list[Tensor]:
    """The variables after `variables = body(index, variables)` for each index below `steps`, which is at least 1.

    For each variable, `shapes` holds its shape invariant, and `has_gradient` whether gradients pass through it.
    """
    trained = [place for place, flag in enumerate(has_gradient) if flag]
    step = _TracedStep(body, [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, first, strict=True)], trained)
    last: list[Tensor] = []

    @custom_gradient
    def run(*_: Tensor) -> tuple[list[Tensor], Callable]:
        variables, log, lists = step.forward_loop(steps, first)
        last.extend(variables)
        return [last[x] for x in trained], lambda *gradients: step.backward_loop(steps, log, lists, gradients)

    for place, tensor in zip(trained, run(*(first[x] for x in trained), *step.differentiated), strict=True):
        last[place] = tensor
    return last


def is_differentiable(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_complex


class _TracedStep:
    """One step and its gradient in one graph, which is never run."""

    def __init__(self, body: Body, specs: list[Any], trained: list[int]) -> None:
        def trace(index: Tensor, before: list[Tensor], of_after: list[Tensor]) -> None:
            graph = tf.compat.v1.get_default_graph()
            self.index, self.before, self.of_after, self.after = index, before, of_after, body(index, list(before))
            self.of_the_body = set(graph.get_operations())
            captured = [pair for pair in graph.captures if is_differentiable(pair[1])]
            sources = [before[x] for x in trained]
            found = tf.gradients([self.after[x] for x in trained], [*sources, *(x for _, x in captured)], of_after)
            found = [x if x is None else tf.convert_to_tensor(x) for x in found]
            self.of_before = [
                tf.zeros(tf.shape(source), source.dtype) if gradient is None else gradient
                for source, gradient in zip(sources, found, strict=False)
            ]
            reached = [(x, y) for (x, _), y in zip(captured, found[len(sources) :], strict=True) if y is not None]
            self.differentiated, self.of_captured = [x for x, _ in reached], [y for _, y in reached]

        signature = [tf.TensorSpec([], tf.int32), specs, [specs[x] for x in trained]]
        self.function = tf.function(trace, signature, autograph=False).get_concrete_function()
        self.captures = [(inner, outer) for outer, inner in self.function.graph.captures]
        self.stages = self._stages()
        effects = [x for x in self.function.graph.get_operations() if x.op_def.is_stateful]
        self.effects = {x: [y for y in effects if self.stages[y] is x] for x in (Stage.FORWARD, Stage.BACKWARD)}
        self.backward_reads = self._read_by(Stage.BACKWARD, [*self.of_before, *self.of_captured])
        saved = [x for x in self.backward_reads if self.stages[x.op] is Stage.FORWARD]
        self.logged = [x for x in saved if _is_a_size(x)]
        self.listed = [x for x in saved if not _is_a_size(x)]
        self.widths = [x.shape.num_elements() for x in self.logged]

    def _stages(self) -> dict[Operation, Stage]:
        stages = {x.op: Stage.INVARIANT for x, _ in self.captures} | {self.index.op: Stage.INDEXED}
        stages |= {x.op: Stage.FORWARD for x in self.before} | {x.op: Stage.BACKWARD for x in self.of_after}

        def needs(operation: Operation) -> list[Operation]:
            return [*(origin(x).op for x in operation.inputs), *operation.control_inputs]

        for operation in in_order(self.function.graph.get_operations(), needs):
            stage = max((stages[x] for x in needs(operation)), default=Stage.CONSTANT)
            is_integer = all(x.dtype == tf.int32 for x in operation.outputs)
            if operation.op_def.is_stateful or (stage is Stage.INDEXED and not is_integer):
                stage = max(stage, Stage.FORWARD)
            if stage is Stage.FORWARD and operation not in self.of_the_body and operation.type not in _READ_ONLY_SHAPES:
                stage = Stage.BACKWARD
            stages.setdefault(operation, stage)
        return stages

    def _read_by(self, loop: Stage, results: Iterable[Tensor]) -> list[Tensor]:
        """What a loop's step reads of other stages, to compute `results` and its effects."""

        def is_own(tensor: Tensor) -> bool:
            return self.stages[tensor.op] in (loop, Stage.INDEXED, Stage.CONSTANT)

        tensors = [origin(x) for x in results]
        own = [*self.effects[loop], *(x.op for x in tensors if is_own(x))]
        operations = in_order(own, lambda operation: [x.op for x in map(origin, operation.inputs) if is_own(x)])
        tensors += [origin(x) for operation in operations for x in operation.inputs]
        return list({x.ref(): x for x in tensors if not is_own(x)}.values())

    def _invariants(self, reads: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
        invariant = [x for x in reads if self.stages[x.op] is Stage.INVARIANT]
        return list(zip(invariant, Replay(self.function, self.captures)(invariant), strict=True))

    def forward_loop(self, steps: Tensor, first: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """The last variables, the `logged` values as a row for each step, and a list for each of `listed`.

        The log is an int32 loop variable, which TensorFlow keeps on the host.
        """
        invariants = self._invariants(self._read_by(Stage.FORWARD, [*self.after, *self.logged, *self.listed]))

        def body(index: Tensor, variables: list[Tensor], log: Tensor, lists: list[Tensor]) -> tuple:
            given = [*invariants, (self.index, index), *zip(self.before, variables, strict=True)]
            replay = Replay(self.function, given)
            after = replay(self.after, self.effects[Stage.FORWARD])
            row = [x if x.shape.rank == 1 else tf.reshape(x, [-1]) for x in replay(self.logged)]
            pairs = zip(lists, replay(self.listed), strict=True)
            lists = [tf.raw_ops.TensorListPushBack(input_handle=x, tensor=tensor) for x, tensor in pairs]
            return index + 1, after, tf.concat([log, *row], 0), lists

        empty = [
            tf.raw_ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=x.dtype)
            for x in self.listed
        ]
        scalar = tf.TensorShape([])
        _, last, log, lists = tf.while_loop(
            lambda index, *_: index < steps,
            body,
            (tf.constant(0), list(first), tf.zeros([0], tf.int32), empty),
            (scalar, [x.shape for x in self.before], tf.TensorShape([None]), [scalar] * len(empty)),
        )
        return last, tf.reshape(log, [steps, sum(self.widths)]), lists

    def backward_loop(self, steps: Tensor, log: Tensor, lists: list[Tensor], of_last: Sequence[Tensor]) -> list[Tensor]:
        """The gradients of the first variables, and then those of `differentiated`."""
        invariants = self._invariants(self.backward_reads)

        def body(index: Tensor, of_after: list[Tensor], totals: list[Tensor], lists: list[Tensor]) -> tuple:
            given = [*invariants, (self.index, index), *zip(self.of_after, of_after, strict=True)]
            row = tf.split(log[index], self.widths) if self.widths else []
            for tensor, part in zip(self.logged, row, strict=True):
                given.append((tensor, part if tensor.shape.rank == 1 else tf.reshape(part, tensor.shape)))
            popped = [
                tf.raw_ops.TensorListPopBack(input_handle=x, element_shape=-1, element_dtype=tensor.dtype)
                for x, tensor in zip(lists, self.listed, strict=True)
            ]
            for tensor, (_, item) in zip(self.listed, popped, strict=True):
                item.set_shape(tensor.shape)
                given.append((tensor, item))
            replay = Replay(self.function, given)
            of_before = replay(self.of_before, self.effects[Stage.BACKWARD])
            totals = [x + y for x, y in zip(totals, replay(self.of_captured), strict=True)]
            return index - 1, of_before, totals, [rest for rest, _ in popped]

        zeros = [tf.zeros_like(x) for x in self.differentiated]
        scalar, unknown = tf.TensorShape([]), tf.TensorShape(None)
        _, of_first, totals, _ = tf.while_loop(
            lambda index, *_: index >= 0,
            body,
            (steps - 1, [tf.convert_to_tensor(x) for x in of_last], zeros, lists),
            (scalar, [x.shape for x in self.of_after], [unknown] * len(zeros), [scalar] * len(lists)),
        )
        for total, like in zip(totals, zeros, strict=True):
            total.set_shape(like.shape)
        return [*of_first, *totals]


def _is_a_size(tensor: Tensor) -> bool:
    return tensor.dtype == tf.int32 and tensor.shape.is_fully_defined()
