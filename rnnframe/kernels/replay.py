"""Copying operations of a traced function into the graph that is being built."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable
from typing import Any

from rnnframe.kernels.size_arithmetic import on_host
from rnnframe.lazy import Tensor, tf

Operation = Any

_IDENTITIES = ("Identity", "IdentityN", "StopGradient")


def origin(tensor: Tensor) -> Tensor:
    """The tensor itself, or the one that identities pass on as it."""
    while tensor.op.type in _IDENTITIES and not tensor.op.control_inputs:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def in_order(operations: Iterable[Operation], needs: Callable[[Operation], Iterable[Operation]]) -> list[Operation]:
    """These operations and all that they need, each after those that it needs."""
    needed: dict[Operation, list[Operation]] = {}
    waiting = list(operations)
    while waiting:
        if (operation := waiting.pop()) not in needed:
            needed[operation] = list(needs(operation))
            waiting += needed[operation]
    return list(graphlib.TopologicalSorter(needed).static_order())


class Replay:
    """Builds tensors of a concrete `function` anew, from those that are `given` in their place.

    The copies lack the gradients that the function's code had written out, so they must not be differentiated.
    """

    def __init__(self, function: Any, given: Iterable[tuple[Tensor, Tensor]]) -> None:
        self._function = function
        self._tensors = {old.ref(): new for old, new in given}
        self._copies: dict[Operation, Operation] = {}

    def __call__(self, tensors: Iterable[Tensor], effects: Iterable[Operation] = ()) -> list[Tensor]:
        """The copies of `tensors`. The stateful `effects` are copied too, and the graph keeps them in their order."""
        wanted = [origin(x) for x in tensors]
        for operations in (*([x] for x in effects), self._missing(wanted)):
            for operation in in_order(operations, lambda x: self._missing(map(origin, x.inputs))):
                if operation not in self._copies:
                    self._copy(operation)
        return [self._tensors[x.ref()] for x in wanted]

    def _missing(self, tensors: Iterable[Tensor]) -> list[Operation]:
        return [x.op for x in tensors if x.ref() not in self._tensors]

    def _copy(self, operation: Operation) -> None:
        graph, attributes = tf.compat.v1.get_default_graph(), operation.node_def.attr
        if any(x.func.name or x.list.func for x in attributes.values()):
            self._function.add_to_graph(graph)
        inputs = [self._tensors[origin(x).ref()] for x in operation.inputs]
        earlier = [self._copies[x] for x in operation.control_inputs if x in self._copies]
        with tf.control_dependencies(earlier), graph.device(operation.device or (lambda op: op.device)):
            if (sizes := on_host(operation, inputs)) is not None:
                outputs = [sizes]
            else:
                kept = {key: attributes[key] for key in attributes if key not in ("_class", "_gradient_op_type")}
                self._copies[operation] = self._create(operation, inputs, kept)
                outputs = self._copies[operation].outputs
        for old, new in zip(operation.outputs, outputs, strict=True):
            new.set_shape(old.shape)
            self._tensors.setdefault(old.ref(), new)

    def _create(self, operation: Operation, inputs: list[Tensor], attributes: dict[str, Any]) -> Operation:
        return tf.compat.v1.get_default_graph().create_op(operation.type, inputs, name=operation.name, attrs=attributes)
