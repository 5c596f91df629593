"""What each step of a traced loop would cost on a GPU, read from TensorFlow's kernel registry without running it.

The rules are those by which TensorFlow places tensors:

- A GPU kernel keeps the arguments that it lists as host memory on the host, and all others on the device.
- An operation without a GPU kernel runs on the host.
- At the border of a function or a loop, int32 is on the host and other numbers are on the device.
- A loop's condition and a branch's predicate are read on the host.

A tensor that is made on one side and read on the other is copied once. Identities, unused operations and those on
constants alone are left out, as TensorFlow removes them. Both branches of a conditional count, and so do repeats of an
expression. The registry has no public interface, which is why this module is not part of the package.
"""

import dataclasses
import functools
import graphlib

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry  # noqa: TID251  (no public way)

LOOPS = {"While", "StatelessWhile"}
BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase"}
CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
WAITING = {
    *("Where", "Unique", "UniqueV2", "DynamicPartition", "CheckNumerics", "CheckNumericsV2", "Bincount"),
    *("SegmentSum", "SegmentMean", "SegmentMax", "SegmentMin", "SegmentProd", "SparseSegmentSum", "SparseSegmentMean"),
    *("DenseBincount", "SparseFillEmptyRows", "SparseToDense", "CTCLossV2"),
}
"""Their GPU kernels wait for the device, to learn a size or to check values."""
FREE = {"IdentityN", "NoOp"}
VIEWS = {
    *("Reshape", "ExpandDims", "Squeeze", "Bitcast", "EnsureShape", "ReadVariableOp", "EmptyTensorList"),
    *("TensorListPushBack", "TensorListPopBack", "TensorListGetItem", "TensorListSetItem", "TensorListReserve"),
}
"""They pass a buffer on, and launch nothing."""


@dataclasses.dataclass
class Costs:
    """Of one step of a loop. The lists of operations hold their types, and a copy is named by its writer and reader."""

    name: str
    to_host: list = dataclasses.field(default_factory=list)
    uploads: list = dataclasses.field(default_factory=list)
    without_kernel: list = dataclasses.field(default_factory=list)
    waiting: list = dataclasses.field(default_factory=list)
    launched: list = dataclasses.field(default_factory=list)
    operations: list = dataclasses.field(default_factory=list)
    """All that run, on either side."""

    def __str__(self):
        return f"{self.name}: " + ", ".join(f"{len(x)} {key}" for key, x in vars(self).items() if key != "name")


def loop_costs(function):
    """The `Costs` of each loop of a concrete function, outer loops first. A step does not include its inner loops."""
    return _read(function)[1:]


def costs_outside_loops(function):
    return _read(function)[0]


@functools.cache
def gpu_kernels(op):
    found = [x for x in kernels.get_registered_kernels_for_op(op).kernel if not x.label]
    return [x for device in ("GPU", "DEFAULT") for x in found if x.device_type == device]


lists_kernels = pytest.mark.skipif(not gpu_kernels("MatMul"), reason="this build of TensorFlow has no GPU kernels")


def gpu_kernel(node):
    """The kernel that a GPU would run for this node, or None."""

    def takes(kernel):
        given = ((x.allowed_values.list.type, _attribute(node, x.name)) for x in kernel.constraint)
        return all({*value.list.type, value.type} - {0} <= {*allowed} for allowed, value in given if allowed)

    return next(filter(takes, gpu_kernels(node.op)), None)


def _attribute(node, name):
    if name in node.attr:
        return node.attr[name]
    return next(x.default_value for x in op_def_registry.get(node.op).attr if x.name == name)


def _arguments(node, side):
    """The argument's name and the dtype of each input or output."""
    found = []
    for argument in getattr(op_def_registry.get(node.op), side):
        if argument.type_list_attr:
            dtypes = _attribute(node, argument.type_list_attr).list.type
        else:
            count = _attribute(node, argument.number_attr).i if argument.number_attr else 1
            dtypes = [argument.type or _attribute(node, argument.type_attr).type] * count
        found += [(argument.name, tf.as_dtype(dtype)) for dtype in dtypes]
    return found


def _on_host_at_border(dtype):
    return dtype in (tf.int32, tf.string, tf.resource)


def _on_host(node, side):
    """For each input or output, whether it lies in the host's memory."""
    arguments = _arguments(node, side)
    if node.op in LOOPS | BRANCHES | CALLS:
        return [name in ("cond", "branch_index") or _on_host_at_border(dtype) for name, dtype in arguments]
    kernel = gpu_kernel(node)
    return [not kernel or x in kernel.host_memory_arg or dtype in (tf.string, tf.resource) for x, dtype in arguments]


class _Body:
    """A function of the graph. A tensor is (name, index), where the name is that of a node or of an argument."""

    def __init__(self, definition, library):
        self.library = library
        self.nodes = {node.name: node for node in definition.node_def}
        self.arguments = {x.name: tf.as_dtype(x.type) for x in definition.signature.input_arg}
        self.results = [self._tensor(definition.ret[x.name]) for x in definition.signature.output_arg]
        self.inputs = {name: [self._tensor(x) for x in n.input if x[0] != "^"] for name, n in self.nodes.items()}
        order = graphlib.TopologicalSorter({name: [x for x, _ in inputs] for name, inputs in self.inputs.items()})
        self.nodes = {name: self.nodes[name] for name in order.static_order() if name in self.nodes}
        self.effects = [name for name, node in self.nodes.items() if self._has_effect(node)]
        self.constants = set()
        for name, node in self.nodes.items():
            is_pure = node.op not in LOOPS | BRANCHES | CALLS and not op_def_registry.get(node.op).is_stateful
            if is_pure and all(source in self.constants for source, _ in self.inputs[name]):
                self.constants.add(name)

    def _tensor(self, reference):
        name, *output = reference.split(":")
        if not output:
            return name, 0
        if self.nodes[name].op in ("Identity", "StopGradient"):
            return self._tensor(self.nodes[name].input[0])
        return name, [x for x, _ in _arguments(self.nodes[name], "output_arg")].index(output[0]) + int(output[1])

    def _has_effect(self, node):
        if node.op in LOOPS | BRANCHES | CALLS:
            return any(body.effects for body in self._called(node))
        return op_def_registry.get(node.op).is_stateful and node.op != "ReadVariableOp"

    def _called(self, node):
        names = (x.name for _, value in sorted(node.attr.items()) for x in (value.func, *value.list.func))
        return [self.library(name) for name in names if name]

    def used(self, results):
        """For each node and argument that these results need, the numbers of its outputs that are read."""
        used = {name: set() for name in self.effects}
        for name, index in (self.results[x] for x in results):
            used.setdefault(name, set()).add(index)
        for name, node in reversed(self.nodes.items()):
            if name in used and name not in self.constants:
                for source, index in (self.inputs[name][x] for x in self._read_inputs(node, used[name])):
                    used.setdefault(source, set()).add(index)
        return used

    def _used_arguments(self, results):
        used = self.used(results)
        return {index for index, name in enumerate(self.arguments) if name in used}

    def _read_inputs(self, node, outputs):
        if node.op not in LOOPS:
            return range(len(self.inputs[node.name]))
        body, condition = self._called(node)
        carried = outputs | condition._used_arguments([0])
        while more := body._used_arguments(carried) - carried:
            carried |= more
        return carried

    def count(self, results, costs, loops, is_condition=False):
        """Add what it takes to compute these results to `costs`, and the costs of inner loops to `loops`."""
        used, copied = self.used(results), set()

        def read(tensor, on_host, reader):
            name, index = tensor
            node = self.nodes.get(name)
            if node is None or name in self.constants:
                dtype = _arguments(node, "output_arg")[index][1] if node else self.arguments[name]
                lies_on_host = _on_host_at_border(dtype) or (node and on_host)  # A constant is placed with its reader.
            else:
                lies_on_host = _on_host(node, "output_arg")[index]
            if bool(lies_on_host) != on_host and tensor not in copied:
                copied.add(tensor)
                (costs.to_host if on_host else costs.uploads).append(f"{name} -> {reader}")

        for name, node in self.nodes.items():
            if name not in used or name in self.constants:
                continue
            inputs, on_host = self._read_inputs(node, used[name]), _on_host(node, "input_arg")
            for index in sorted(inputs):
                read(self.inputs[name][index], on_host[index], name)
            if node.op in LOOPS:
                body, condition = self._called(node)
                loops.append(step := Costs(name))
                condition.count([0], step, loops, is_condition=True)
                body.count(inputs, step, loops)
            elif node.op in BRANCHES | CALLS and not (
                "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
            ):
                for body in self._called(node):
                    body.count(used[name], costs, loops)
            elif node.op not in FREE:
                self._count_operation(node, costs)
        for name, index in (self.results[x] for x in sorted(results)):
            dtype = self.arguments.get(name) or _arguments(self.nodes[name], "output_arg")[index][1]
            read((name, index), is_condition or _on_host_at_border(dtype), "condition" if is_condition else "result")

    @staticmethod
    def _count_operation(node, costs):
        costs.operations.append(node.op)
        if not gpu_kernel(node):
            costs.without_kernel.append(node.op)
        elif node.op in WAITING:
            costs.waiting.append(node.op)
        if node.op not in VIEWS and not all(_on_host(node, "output_arg")):
            costs.launched.append(node.op)


def _read(function):
    definitions = {x.signature.name: x for x in function.graph.as_graph_def().library.function}
    library = functools.cache(lambda name: _Body(definitions[name], library))
    top, costs = _Body(function.function_def, library), [Costs("outside the loops")]
    top.count(range(len(top.results)), costs[0], costs)
    return costs
