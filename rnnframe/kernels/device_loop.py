"""A `tf.while_loop` whose integers stay on a GPU.

TensorFlow takes int32 tensors for shapes. It computes with them on the host and keeps them there between a loop's
steps, so a step waits for the GPU whenever it uses a label or a back-pointer. It keeps int64 tensors on the device.
Here the step is traced once, and copied with int64 in place of those int32 values that come from the device. Sizes and
counters stay int32. The step's own code sees no difference, unless it counts on an overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rnnframe.kernels.replay import Operation, Replay, origin
from rnnframe.lazy import Tensor, tf

HOST_OPS = {
    *("Abs", "Add", "AddN", "AddV2", "ClipByValue", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Mul", "Neg", "Pow"),
    *("Sign", "Square", "Sub", "Max", "Sum", "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"),
    *("BroadcastTo", "ConcatV2", "EnsureShape", "ExpandDims", "Fill", "Pack", "Reshape", "Slice", "Squeeze"),
    *("StridedSlice", "ScatterNd", "TensorScatterAdd", "TensorScatterUpdate", "Rank", "Shape", "Size", "ZerosLike"),
}
"""A GPU leaves these to the host for int32, and runs them itself for int64."""
FLOAT_OPS = {"Min", "Pad", "PadV2", "ReverseV2", "SplitV", "Unpack"}
"""It leaves these to the host for both. They run in float64, which holds every int32 exactly."""
DEVICE_OPS = {"Cumsum", "GatherNd", "GatherV2", "Select", "SelectV2", "Tile", "Transpose"}
"""It runs these for both, so retyping them only saves casts."""
_HOST_SOURCES = {"Const", "Placeholder", "Range"}
_VALUE_TYPES = ("T", "Tparams")
_INDEX_TYPES = ("Tindices", "TI")
"""The attributes that hold the types of an operation's values and of its indices."""


def device_loop(goes_on: Callable[[Any], Tensor], step: Callable[[Any], Any], start: Any, shapes: Any) -> Any:
    """The state after repeating `step` while `goes_on`. `shapes` are the state's invariants. It has no gradient."""
    leaves = tf.nest.flatten(start)
    specs = [
        tf.TensorSpec([], tf.variant) if isinstance(leaf, tf.TensorArray) else tf.TensorSpec(shape, leaf.dtype)
        for leaf, shape in zip(leaves, tf.nest.flatten(shapes), strict=True)
    ]

    def packed(tensors: Iterable[Tensor]) -> Any:
        return tf.nest.pack_sequence_as(start, list(map(_like, leaves, tensors)))

    def flat_step(*tensors: Tensor) -> list[Tensor]:
        after = step(packed(tensors))
        return [*_tensors(after), goes_on(after)]

    function = tf.function(flat_step, autograph=False).get_concrete_function(*specs)
    graph, before = function.graph, function.graph.inputs[: len(specs)]
    types = _retyping(graph, before)
    outside = [(inner, outer) for outer, inner in graph.captures]
    # What the step reads from outside is cast once, and not in each step.
    casts = {
        (outer.ref(), dtype): tf.cast(outer, dtype)
        for inner, outer in outside
        for dtype in {types.operations[x] for x in _readers(inner) if x in types.operations}
        if outer.dtype.is_integer
    }
    effects = [x for x in graph.get_operations() if x.op_def.is_stateful]

    def body(state: Any, _: Tensor) -> tuple[Any, Tensor]:
        given = [*outside, *zip(before, _tensors(state), strict=True)]
        replay = _RetypingReplay(function, given, types.operations, casts)
        *after, going_on = replay(graph.outputs, effects)
        return packed(map(replay.cast, after, types.state)), going_on

    def cast(state: Any, dtypes: Iterable[Any]) -> Any:
        pairs = zip(tf.nest.flatten(state), dtypes, strict=True)
        return tf.nest.pack_sequence_as(start, [x if dtype == tf.variant else tf.cast(x, dtype) for x, dtype in pairs])

    first = cast(start, types.state), goes_on(start)
    last, _ = tf.while_loop(lambda _, going_on: going_on, body, first, (shapes, tf.TensorShape([])))
    return cast(last, (spec.dtype for spec in specs))


def _tensors(state: Any) -> list[Tensor]:
    return [x.flow if isinstance(x, tf.TensorArray) else x for x in tf.nest.flatten(state)]


def _like(leaf: Any, tensor: Tensor) -> Any:
    if not isinstance(leaf, tf.TensorArray):
        return tensor
    return tf.TensorArray(leaf.dtype, dynamic_size=leaf.dynamic_size, flow=tensor, infer_shape=False)


def _readers(tensor: Tensor) -> list[Operation]:
    """The operations that read a tensor's values, also through identities."""
    found = []
    for reader in tensor.consumers():
        found += [x for output in reader.outputs if origin(output) is origin(tensor) for x in _readers(output)]
        found += [reader] * any(x is tensor for x in _values(reader))
    return found


class _Types(NamedTuple):
    state: list[Any]
    operations: dict[Operation, Any]
    """The type of their values, for those in which it changes."""


def _retyping(graph: Any, before: Sequence[Tensor]) -> _Types:
    """Part of the state lies on the device if its next value does, which may in turn move other parts there."""
    on_device: set[Any] = set()
    operations = {}
    while True:
        for operation in graph.get_operations():
            dtype = _better_type(operation, any(origin(x).ref() in on_device for x in _values(operation)))
            if dtype is not None:
                operations[operation] = dtype
                outputs = _typed_by(_VALUE_TYPES, operation, operation.op_def.output_arg, operation.outputs)
            else:
                outputs = [] if _gives_int32_on_host(operation) else operation.outputs
            on_device.update(x.ref() for x in outputs if x.dtype == tf.int32)
        moved = {x.ref() for x, after in zip(before, graph.outputs, strict=False) if origin(after).ref() in on_device}
        if moved <= on_device:
            return _Types([tf.int64 if x.ref() in on_device else x.dtype for x in before], operations)
        on_device |= moved


def _better_type(operation: Operation, reads_device: bool) -> Any:
    dtype = next((x.dtype for x in _values(operation)), None)
    if dtype in (tf.int8, tf.uint8) and operation.type == "GatherV2":  # It has no GPU kernel for bytes.
        return tf.float16
    if dtype != tf.int32:
        return None
    if operation.type in DEVICE_OPS or (reads_device and operation.type in HOST_OPS):
        return tf.int64
    return tf.float64 if reads_device and operation.type in FLOAT_OPS else None


def _gives_int32_on_host(operation: Operation) -> bool:
    calls_function = any(x.type in ("func", "list(func)") for x in operation.op_def.attr)
    return calls_function or any(operation.type in kinds for kinds in (HOST_OPS, FLOAT_OPS, _HOST_SOURCES))


def _values(operation: Operation) -> list[Tensor]:
    """The inputs apart from axes, shapes and indices."""
    return _typed_by(_VALUE_TYPES, operation, operation.op_def.input_arg, operation.inputs)


def _typed_by(names: Sequence[str], operation: Operation, arguments: Any, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x for name, x in zip(_type_names(operation, arguments), tensors, strict=True) if name in names]


def _type_names(operation: Operation, arguments: Any) -> list[str]:
    """For each input or output, the attribute that holds its type, or "" if there is none."""
    names = []
    for argument in arguments:
        count = operation.get_attr(argument.number_attr) if argument.number_attr else 1
        count = len(operation.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
        names += [argument.type_attr] * count
    return names


class _RetypingReplay(Replay):
    """A tensor's copy has the type in which its operation ran, and is cast where a reader needs another."""

    def __init__(
        self, function: Any, given: Any, types: Mapping[Operation, Any], casts: Mapping[tuple[Any, Any], Tensor]
    ) -> None:
        super().__init__(function, given)
        self._types, self._casts = types, dict(casts)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        if tensor.dtype != dtype and (tensor.ref(), dtype) not in self._casts:
            self._casts[tensor.ref(), dtype] = tf.cast(tensor, dtype)
        return self._casts.get((tensor.ref(), dtype), tensor)

    def _create(self, operation: Operation, inputs: list[Tensor], attributes: dict[str, Any]) -> Operation:
        names = _type_names(operation, operation.op_def.input_arg)
        types = {name: self._types[operation] for name in names if name in _VALUE_TYPES and operation in self._types}
        for name, tensor in zip(names, inputs, strict=True):
            if name == "SrcT" or (name in _INDEX_TYPES and tensor.dtype == tf.int64):  # These need no cast.
                types[name] = tensor.dtype
        inputs = [
            self.cast(new, types.get(x, old.dtype)) for x, old, new in zip(names, operation.inputs, inputs, strict=True)
        ]
        changed = {name: tf.compat.v1.AttrValue(type=dtype.as_datatype_enum) for name, dtype in types.items()}
        return super()._create(operation, inputs, attributes | changed)
