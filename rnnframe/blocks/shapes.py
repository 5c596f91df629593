"""`compute_output_shape`: a block applied to placeholders, for its shapes alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rnnframe.blocks.base import Block, leaves
from rnnframe.blocks.context import blamed, changed
from rnnframe.blocks.graph import mapped
from rnnframe.blocks.values import Placeholder, Value, any_shape
from rnnframe.errors import ConfigError
from rnnframe.tensor.shape import Shape

TRIAL_WIDTHS = (720_720, 2 * 720_720 + 5040)
"""The planner needs the number of features. An unknown one is tried as two numbers that many others divide."""


def output_shape(block: Block, given: Sequence[Any]) -> Any:
    with blamed(block.name), changed(trace=None, loop=None, function=None):
        if len(given) == 1 and isinstance(given[0], list | tuple) and all(map(_is_shape, given[0] or [0])):
            given = given[0]
        inputs = [x if isinstance(x, Value) else any_shape(x) for x in given]
        open_widths = [x.sizes[-1] for x in inputs if isinstance(x, Shape) and _has_open_width(x)]
        trials = [_applied(block, inputs, width) for width in (TRIAL_WIDTHS if open_widths else TRIAL_WIDTHS[:1])]
        bindings = _bindings(inputs)
        shapes = (
            _agreed(first, last, open_widths).subs(bindings)
            for first, last in zip(leaves(trials[0]), leaves(trials[-1]), strict=True)
        )
        return mapped(trials[0], lambda _: next(shapes))


def _is_shape(given: Any) -> bool:
    return (hasattr(given, "__iter__") and not isinstance(given, str)) or isinstance(given, Value)


def _has_open_width(shape: Shape) -> bool:
    return shape.rank > 1 and not isinstance(shape.sizes[-1], int)


def _is_stood_in_for(shape: Shape, axis: int) -> bool:
    """Time varies in a plan even where its size is given, and any unknown may be an expression."""
    return 0 < axis < shape.rank - 1 and (axis == 1 or not isinstance(shape.sizes[axis], int))


def _applied(block: Block, inputs: Sequence[Value | Shape], width: int) -> Any:
    def placeholder(index: int, shape: Shape) -> Value:
        sizes = [f"#{index}.{axis}" if _is_stood_in_for(shape, axis) else x for axis, x in enumerate(shape.sizes)]
        return Placeholder([*sizes[:-1], width] if _has_open_width(shape) else sizes, f"input{index}")

    try:
        return block.clone()(*(x if isinstance(x, Value) else placeholder(index, x) for index, x in enumerate(inputs)))
    except ConfigError as error:
        for name, size in _bindings(inputs).items():
            error.message = error.message.replace(name, str(size)) if name != "B" else error.message
        error.message = error.message.replace(str(width), "an unknown number")
        raise


def _bindings(inputs: Sequence[Value | Shape]) -> dict[str, Any]:
    shapes = {index: x for index, x in enumerate(inputs) if isinstance(x, Shape) and x.rank}
    batches = sorted((shape.sizes[0] for shape in shapes.values()), key=lambda size: not isinstance(size, int))
    bindings = {"B": batches[0]} if batches else {}
    for index, shape in shapes.items():
        bindings |= {f"#{index}.{axis}": x for axis, x in enumerate(shape.sizes) if _is_stood_in_for(shape, axis)}
    return bindings


def _agreed(first: Value, last: Value, open_widths: Sequence[Any]) -> Shape:
    """A size that differs between the trials depends on the unknown number of features."""
    if first.shape is None or last.shape is None:
        raise ConfigError("its shape depends on an input whose shape is not known here")

    def size(one: Any, other: Any) -> Any:
        if not isinstance(one, int) or one == other:
            return one
        return open_widths[0] if (one, other) == TRIAL_WIDTHS and len(set(open_widths)) == 1 else "F"

    return Shape(map(size, first.shape.sizes, last.shape.sizes))
