"""Shape inference for blocks: the template of a placeholder, and `compute_output_shape`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from rnnframe.blocks.context import blamed, changed
from rnnframe.blocks.graph import Node, ancestors, mapped
from rnnframe.blocks.nesting import leaves
from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.shape import Shape
from rnnframe.tensor.size import Size, Symbol

TRIAL_WIDTHS = (720_720, 2 * 720_720 + 5040)
"""Planning needs the number of features. An unknown one is tried with these two numbers, which have many divisors."""


@runtime_checkable
class Shaped(Protocol):
    """What shape inference needs of a `Value`."""

    node: Node

    @property
    def shape(self) -> Shape | None: ...


class Applicable(Protocol):
    """What shape inference needs of a `Block`."""

    name: str

    def clone(self) -> Callable[..., Any]: ...
    def takes_labels(self, position: int, rank: int) -> bool: ...


def output_shape(block: Applicable, given: Sequence[Any], make_placeholder: Callable[..., Shaped]) -> Any:
    """The shapes of the block's results for the `given` shapes or values."""
    with blamed(block.name), changed(trace=None, loop=None, function=None):
        if len(given) == 1 and isinstance(given[0], list | tuple) and all(map(_is_shape, given[0] or [0])):
            given = given[0]
        inputs = [
            x if isinstance(x, Shaped) else _Input(index, any_shape(x), block, make_placeholder)
            for index, x in enumerate(given)
        ]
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
    """An input that is given only as a shape, with the placeholder that stands for it during planning."""

    def __init__(self, position: int, shape: Shape, block: Applicable, make: Callable[..., Shaped]) -> None:
        self._make = make
        self.name, self.shape = f"input{position}", shape
        self.holds_labels = block.takes_labels(position, shape.rank)
        end = shape.rank if self.holds_labels else shape.rank - 1
        self.has_open_width = 0 < end < shape.rank and not isinstance(shape.sizes[end], int)
        # A plan treats time as dynamic even if its size is given, and an unknown size may be an expression. So these
        # axes get temporary names, and their sizes are substituted afterwards.
        self.stand_ins = {
            axis: f"<{position}.{axis}>"
            for axis, size in enumerate(shape.sizes[:end])
            if axis and (not isinstance(size, int) or (axis == 1 and size != 1))
        }

    def placeholder(self, width: int) -> Shaped:
        sizes = [self.stand_ins.get(axis, size) for axis, size in enumerate(self.shape.sizes)]
        classes = TRIAL_WIDTHS[0] if self.holds_labels else None
        return self._make([*sizes[:-1], width] if self.has_open_width else sizes, self.name, classes=classes)


def _is_shape(given: Any) -> bool:
    return (hasattr(given, "__iter__") and not isinstance(given, str)) or isinstance(given, Shaped)


def _bindings(inputs: Sequence[_Input]) -> dict[str, Any]:
    """The given sizes of the batch and of the temporarily named axes, by name."""
    batches = [x.shape.sizes[0] for x in inputs if x.shape.rank]
    known = sorted({size for size in batches if isinstance(size, int)})
    if len(known) > 1:
        raise ConfigError(f"expected inputs with one batch size, found {known[0]} and {known[1]}")
    stood_in_for = {name: x.shape.sizes[axis] for x in inputs for axis, name in x.stand_ins.items()}
    return stood_in_for | ({"B": (known or batches)[0]} if batches else {})


def _applied(block: Applicable, inputs: Sequence[Shaped | _Input], width: int, bindings: Mapping[str, Any]) -> Any:
    try:
        results = block.clone()(*(x if isinstance(x, Shaped) else x.placeholder(width) for x in inputs))
    except ConfigError as error:
        for name, size in bindings.items():
            error.message = error.message.replace(name, str(size)) if name != "B" else error.message
        error.message = error.message.replace(str(width), "an unknown number")
        raise
    _check_lengths(results, bindings)
    return results


def _check_lengths(results: Any, bindings: Mapping[str, Any]) -> None:
    """Check that sequences which a layer combines have equal lengths, as a run does for each batch."""
    for node in ancestors(value.node for value in leaves(results)):
        for pair in node.layer.pairs if node.layer else ():
            one, other = Shape(pair).subs(bindings).as_list()
            if one is not None and other is not None and one != other:
                raise ConfigError(f"{node.name!r} expects sequences of one length, found {one} and {other}")


def _common_shape(first: Shaped, last: Shaped, open_widths: Sequence[Any]) -> Shape:
    """Merge the shapes of two trials. A size that differs between them depends on the unknown number of features."""
    if first.shape is None or last.shape is None:
        raise ConfigError("its shape depends on an input whose shape is not known here")

    def size(one: Any, other: Any) -> Any:
        if not isinstance(one, int) or one == other:
            return one
        return open_widths[0] if (one, other) == TRIAL_WIDTHS and len(set(open_widths)) == 1 else "F"

    return Shape(map(size, first.shape.sizes, last.shape.sizes))


def any_shape(shape: Any) -> Shape:
    """Convert a `Shape`, a `tf.TensorShape` or a list, in which None is an unknown size."""
    if isinstance(shape, Shape | str) or not hasattr(shape, "__iter__"):
        return Shape(shape)
    usual = ["B", "T"]
    return Shape.from_tensor_shape([usual[axis] if x is None and axis < 2 else x for axis, x in enumerate(shape)])


def placeholder_template(shape: Any, name: str, classes: int | None, dtype: Any) -> Data | None:
    """The template of a placeholder, or None if the number of features is unknown."""
    sizes = any_shape(shape).sizes
    if classes is not None and not (isinstance(classes, numbers.Integral) and classes > 0):
        raise ConfigError(f"expected a positive number of 'classes', found {classes!r}")
    feature_axis = None if classes or len(sizes) < 2 else len(sizes) - 1
    if feature_axis and not isinstance(sizes[feature_axis], int):
        return None
    dims = [BATCH] if sizes else []
    for axis, size in list(enumerate(sizes))[1:]:
        if isinstance(size, int):
            dims.append(Dim("feature" if axis == feature_axis else "spatial", size, name, Symbol(name)))
        else:
            dims.append(Dim("spatial", size if isinstance(size, Size) else Size(Symbol(str(size))), f"time:{name}"))
    kind: dict[str, Any] = labels(int(classes)) if classes else {}
    time = dims[1] if len(dims) > 1 and feature_axis != 1 else None
    return Data.of(distinct(dims), time_dim=time, **kind | {"dtype": dtype_name(dtype or kind.get("dtype", "float32"))})
