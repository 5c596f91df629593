"""`compute_output_shape`: a block applied to placeholders, for its shapes alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rnnframe.blocks.base import Block, leaves
from rnnframe.blocks.context import blamed, changed
from rnnframe.blocks.graph import ancestors, mapped
from rnnframe.blocks.values import Placeholder, Value, any_shape
from rnnframe.errors import ConfigError
from rnnframe.tensor.shape import Shape

TRIAL_WIDTHS = (720_720, 2 * 720_720 + 5040)
"""The planner needs the number of features. An unknown one is tried as two numbers that many others divide."""


def output_shape(block: Block, given: Sequence[Any]) -> Any:
    with blamed(block.name), changed(trace=None, loop=None, function=None):
        if len(given) == 1 and isinstance(given[0], list | tuple) and all(map(_is_shape, given[0] or [0])):
            given = given[0]
        inputs = [x if isinstance(x, Value) else _Input(index, any_shape(x), block) for index, x in enumerate(given)]
        shapes = [x for x in inputs if isinstance(x, _Input)]
        open_widths = [x.shape.sizes[-1] for x in shapes if x.has_open_width]
        bindings = _bindings(shapes)
        trials = [_applied(block, inputs, width, bindings) for width in TRIAL_WIDTHS[: 2 if open_widths else 1]]
        results = (
            _common_shape(first, last, open_widths).subs(bindings)
            for first, last in zip(leaves(trials[0]), leaves(trials[-1]), strict=True)
        )
        return mapped(trials[0], lambda _: next(results))


class _Input:
    """A bare shape, as the planner can take it."""

    def __init__(self, position: int, shape: Shape, block: Block) -> None:
        self.name, self.shape = f"input{position}", shape
        self.holds_labels = block.takes_labels(position, shape.rank)
        end = shape.rank if self.holds_labels else shape.rank - 1
        self.has_open_width = 0 < end < shape.rank and not isinstance(shape.sizes[end], int)
        # Time varies in a plan even where its size is given, and any unknown may be an expression.
        self.stand_ins = {
            axis: f"<{position}.{axis}>"
            for axis, size in enumerate(shape.sizes[:end])
            if axis and (not isinstance(size, int) or (axis == 1 and size != 1))
        }

    def placeholder(self, width: int) -> Value:
        sizes = [self.stand_ins.get(axis, size) for axis, size in enumerate(self.shape.sizes)]
        classes = TRIAL_WIDTHS[0] if self.holds_labels else None
        return Placeholder([*sizes[:-1], width] if self.has_open_width else sizes, self.name, classes=classes)


def _is_shape(given: Any) -> bool:
    return (hasattr(given, "__iter__") and not isinstance(given, str)) or isinstance(given, Value)


def _bindings(inputs: Sequence[_Input]) -> dict[str, Any]:
    """The given size of the batch, and of each stand-in."""
    batches = [x.shape.sizes[0] for x in inputs if x.shape.rank]
    known = sorted({size for size in batches if isinstance(size, int)})
    if len(known) > 1:
        raise ConfigError(f"expected inputs with one batch size, found {known[0]} and {known[1]}")
    stood_in_for = {name: x.shape.sizes[axis] for x in inputs for axis, name in x.stand_ins.items()}
    return stood_in_for | ({"B": (known or batches)[0]} if batches else {})


def _applied(block: Block, inputs: Sequence[Value | _Input], width: int, bindings: Mapping[str, Any]) -> Any:
    try:
        results = block.clone()(*(x if isinstance(x, Value) else x.placeholder(width) for x in inputs))
    except ConfigError as error:
        for name, size in bindings.items():
            error.message = error.message.replace(name, str(size)) if name != "B" else error.message
        error.message = error.message.replace(str(width), "an unknown number")
        raise
    _check_lengths(results, bindings)
    return results


def _check_lengths(results: Any, bindings: Mapping[str, Any]) -> None:
    """What a run would check for each batch."""
    for node in ancestors(value.node for value in leaves(results)):
        for pair in node.layer.pairs if node.layer else ():
            one, other = Shape(pair).subs(bindings).as_list()
            if one is not None and other is not None and one != other:
                raise ConfigError(f"{node.name!r} expects sequences of one length, found {one} and {other}")


def _common_shape(first: Value, last: Value, open_widths: Sequence[Any]) -> Shape:
    """A size that differs between the trials depends on the unknown number of features."""
    if first.shape is None or last.shape is None:
        raise ConfigError("its shape depends on an input whose shape is not known here")

    def size(one: Any, other: Any) -> Any:
        if not isinstance(one, int) or one == other:
            return one
        return open_widths[0] if (one, other) == TRIAL_WIDTHS and len(set(open_widths)) == 1 else "F"

    return Shape(map(size, first.shape.sizes, last.shape.sizes))
