"""Conversions of TensorFlow's operations that tf2onnx lacks, or has only for some of their arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

OPSET = 18


class Builder:
    """Adds ONNX nodes to tf2onnx's graph in the place of one of TensorFlow's. Values are known by their names."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node = graph, node
        self.dtype = graph.get_dtype(node.output[0])

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is no name becomes a constant."""
        from tf2onnx.utils import make_name

        names = [
            x if isinstance(x, str) else self.graph.make_const(make_name("constant"), np.array(x)).output[0]
            for x in inputs
        ]
        return self.graph.make_node(kind, names, attributes).output[0]

    def indices(self, value: str) -> str:
        from onnx import TensorProto

        return self("Cast", value, to=TensorProto.INT64)

    def replace_by(self, value: str) -> None:
        node, shapes = self.node, self.node.output_shapes
        self.graph.remove_node(node.name)
        self.graph.make_node(
            "Cast", [value], {"to": self.dtype}, name=node.name, outputs=node.output, shapes=shapes, dtypes=[self.dtype]
        )


def _segment_sum(make: Builder, values: str, segments: str, count: str) -> str:
    """There is one segment more than was asked for. It takes the segment -1, and is dropped."""
    rank, count = len(make.graph.get_shape(segments)), make("Reshape", make.indices(count), [1])
    rows, segments = make("Flatten", values, axis=rank), make("Reshape", make.indices(segments), [-1, 1])
    places = make("Expand", make("Where", make("Less", segments, 0), count, segments), make("Shape", rows))
    shape = make("Concat", make("Add", count, [1]), make("Shape", rows, start=1), axis=0)
    zeros = make("Expand", make("Cast", 0, to=make.dtype), shape)
    sums = make("Slice", make("ScatterElements", zeros, places, rows, reduction="add"), [0], count)
    return make("Reshape", sums, make("Concat", count, make("Shape", values, start=rank), axis=0), allowzero=1)


def _inverted_permutation(make: Builder, permutation: str) -> str:
    permutation = make.indices(permutation)
    return make("ScatterElements", permutation, permutation, make("Range", 0, make("Size", permutation), 1))


def _where(make: Builder, condition: str, if_true: str, if_false: str) -> str:
    """tf2onnx would multiply by the condition, which turns an infinity that is not chosen into NaN."""
    from onnx import TensorProto

    if make.dtype == TensorProto.BOOL:  # ONNX Runtime selects only numbers.
        if_true, if_false = make.indices(if_true), make.indices(if_false)
    return make("Where", condition, if_true, if_false)


_CONVERSIONS: dict[str, Callable[..., str]] = {
    "UnsortedSegmentSum": _segment_sum,
    "SelectV2": _where,
    "Erfc": lambda make, value: make("Sub", make("Cast", 1, to=make.dtype), make("Erf", value)),
    "InvertPermutation": _inverted_permutation,
}


def handlers() -> dict[str, tuple[Any, list[str]]]:
    """In the form of tf2onnx's `custom_op_handlers`."""

    def handle(graph: Any, node: Any, *_: Any, **__: Any) -> None:
        builder = Builder(graph, node)
        builder.replace_by(_CONVERSIONS[node.type](builder, *node.input))

    return {name: (handle, []) for name in _CONVERSIONS}
