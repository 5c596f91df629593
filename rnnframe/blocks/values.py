"""Values, the placeholders that they start from, and the blocks that are one layer."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rnnframe.blocks.axes import axis_name, missing_axes, unit_axes
from rnnframe.blocks.base import Block, Count, NotATupleError, checked_name, leaves, prefixed
from rnnframe.blocks.context import blamed, changed, current, users_line
from rnnframe.blocks.graph import Applied, Given, Loop, Node, PartOf, Unit, ancestors, enclosing, mapped, with_nodes
from rnnframe.blocks.planning import check_options, names_its_sources, plan_node, plan_part
from rnnframe.core.common_options import CommonOptions
from rnnframe.core.layer import TemplateOnly
from rnnframe.core.registry import LAYERS
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.recurrent import RnnCell
from rnnframe.options import REQUIRED
from rnnframe.tensor.data import Data, labels
from rnnframe.tensor.data_options import dtype_name
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.shape import Shape
from rnnframe.tensor.size import Size, Symbol

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}


class Value(Block):
    """What a block gives. As a function of the placeholders that it depends on, it is a block itself."""

    is_value = True
    __array_ufunc__ = None  # a NumPy number on the left leaves the operator to us

    def __init__(self, node: Node) -> None:
        self.node, self.name = node, node.name or "data"

    @property
    def shape(self) -> Shape | None:
        """Batch first; in a loop, that of one step. None while the shape of an input is unknown."""
        template = self.node.template
        return template.symbolic_shape if template else None

    def part(self, name: str) -> Value:
        """A further output of the layer, such as an LSTM's "c" or a piece of a `Split`."""
        node = PartOf(name=str(name), owner=self.node, loop=self.node.loop)
        with blamed(self.name):
            plan_part(node)
        return Value(node)

    @functools.cached_property
    def _placeholders(self) -> list[Node]:
        return [node for node in ancestors([self.node]) if isinstance(node, Given) and node.loop is None]

    @property
    def input_count(self) -> Count:  # type: ignore[override]
        return len(self._placeholders), len(self._placeholders)

    def apply(self, *inputs: Any) -> Value:
        given = [value.node for value in leaves(inputs)]
        if len(given) != len(self._placeholders):
            return self(*leaves(inputs))
        return Value(_reapplied(self.node, dict(zip(self._placeholders, given, strict=True))))

    def _combined(self, other: Any, kind: str, is_left: bool = True) -> Any:
        if isinstance(other, Value):
            return elementwise(kind, (self, other) if is_left else (other, self), kind)
        if not isinstance(other, numbers.Real) or not math.isfinite(other):
            return NotImplemented
        sides = ["source(0)", _literal(other)]
        return LayerBlock("eval", f" {_OPERATORS[kind]} ".join(sides if is_left else sides[::-1]), name=kind)(self)

    __add__ = functools.partialmethod(_combined, kind="add")
    __sub__ = functools.partialmethod(_combined, kind="sub")
    __mul__ = functools.partialmethod(_combined, kind="mul")
    __truediv__ = functools.partialmethod(_combined, kind="truediv")
    __radd__ = functools.partialmethod(_combined, kind="add", is_left=False)
    __rsub__ = functools.partialmethod(_combined, kind="sub", is_left=False)
    __rmul__ = functools.partialmethod(_combined, kind="mul", is_left=False)
    __rtruediv__ = functools.partialmethod(_combined, kind="truediv", is_left=False)

    def __neg__(self) -> Value:
        return LayerBlock("eval", "-source(0)", name="negative")(self)

    def __pow__(self, exponent: float) -> Value:
        if not isinstance(exponent, numbers.Real):
            return NotImplemented
        return LayerBlock("eval", f"source(0) ** {_literal(exponent)}", name="power")(self)

    def __getitem__(self, key: Any) -> NoReturn:
        raise NotATupleError(
            f"{self.name!r} cannot be unpacked or indexed. A cell gets a tuple if its initial state is one, "
            "as in Recurrence(cell, (0, 0)); Slice and Gather take a part of a value"
        )

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> NoReturn:
        raise TypeError(
            f"{self.name!r} is a value of blocks, which TensorFlow's functions cannot take. "
            'Use a block, such as Activation("tanh") or Eval("tf.tanh(source(0))")'
        )

    def __repr__(self) -> str:
        return f"<{self.name}: {self.node.template or 'unknown shape'}>"


class Placeholder(Value):
    """Stands for an input. `name` is how a net dict reads it: "data", "data:classes", or a hand-written layer's name.

    `shape` starts with the batch, as in ["B", "T", 40]. With `classes` it holds labels, and has no feature axis.
    """

    def __init__(self, shape: Any = None, name: str = "", *, classes: int | None = None, dtype: Any = None) -> None:
        with blamed(name or "Placeholder"):
            if not isinstance(name, str):
                raise ConfigError(f"expected a name that is a string, found {name!r:.80}")
            template = shape if shape is None or isinstance(shape, Data) else _template(shape, name, classes, dtype)
        super().__init__(Given(name=name, layer=TemplateOnly(name, template.copy_template()) if template else None))
        current().print_trace(lambda: f"define Placeholder {self!r}")


class LayerBlock(Block):
    """One layer of a registered class. `arguments` are its required options in order, and then `n_out`."""

    def __init__(self, layer_class: str, /, *arguments: Any, name: str | None = None, **options: Any) -> None:
        with blamed(name or str(layer_class)):
            self.kind = LAYERS[layer_class]
            given = {**_by_name(self.kind.layer_class, arguments, options), **options}
            if {"from", "sources", "class"} & given.keys():
                raise ConfigError("a block gets its sources when it is applied, as in Linear(5)(x)")
            self.options = mapped(given, lambda value: value.node if isinstance(value, Value) else value)
            check_options(self.kind.layer_class, self.options)
        self.kind = self.kind.variant(self.options)
        self.layer_class = LAYERS[layer_class].layer_class
        self.input_count = (1, None) if self.kind.takes_sources and not names_its_sources(self.kind) else (0, 0)
        if self.layer_class in ("rec", "subnetwork", "eval"):
            self.input_count = (0, None)
        super().__init__(checked_name(name or self.layer_class))

    def apply(self, *inputs: Any) -> Value:
        sources = [value.node for value in leaves(inputs)]
        options = {"from": sources[0] if len(sources) == 1 else sources} if self.input_count != (0, 0) else {}
        context = current()
        node = Applied(
            name=prefixed(self.name),
            loop=None if self.layer_class == "variable" else context.loop,
            layer_class=self.layer_class,
            options=options | self.options,
            identity=context.cloned(self.identity),
        )
        return Value(added(node))

    @property
    def state_count(self) -> int:
        return 0 if issubclass(self.kind, RnnCell) else 1

    def __repr__(self) -> str:
        options = mapped(self.options, lambda value: Value(value) if isinstance(value, Node) else value)
        return f"{self.name}({', '.join(f'{key}={reprlib.repr(value)}' for key, value in options.items())})"


def elementwise(kind: str, values: Sequence[Value], name: str) -> Value:
    """The layer `combine`. It pairs axes by role and size; where that is ambiguous, their places decide."""
    for line_up in (_with_missing_axes, _without_unit_axes):
        templates = [template for value in values if (template := value.node.template)]
        if len(templates) == len(values):
            values = [line_up(value, own, templates) for value, own in zip(values, templates, strict=True)]
    return LayerBlock("combine", kind=kind, name=name)(values)


def _with_missing_axes(value: Value, template: Data, operands: Sequence[Data]) -> Value:
    if not (count := missing_axes(template, operands)):
        return value
    return LayerBlock("split_dims", axis_name(template, 0), [*[1] * count, -1], name="expanded")(value)


def _without_unit_axes(value: Value, template: Data, operands: Sequence[Data]) -> Value:
    multiples, dropped = unit_axes(template, operands)
    for axis, times in multiples.items():
        value = LayerBlock("tile", {axis: times}, name="stretched")(value)
    return LayerBlock("squeeze", dropped, name="squeezed")(value) if dropped else value


def added(node: Applied) -> Applied:
    """A new node, checked and planned."""
    node.line = node.line or users_line()
    visible = [None, *enclosing(node.unit.loop if node.unit else node.loop)]
    if hidden := [other for other in node.inputs if other.loop not in visible]:
        raise ConfigError(f"{hidden[0].name!r} is a value of one step, and cannot be read outside its loop")
    plan_node(node)
    if node.loop and node.options.get("loss"):
        node.loop.losses.append(node)
    return node


def _reapplied(result: Node, replacements: Mapping[Node, Node]) -> Node:
    """`result` made again from other inputs, on the same parameters."""
    context, nodes, new = current(), ancestors([result]), dict(replacements)
    loops: dict[Loop | None, Loop] = {}
    for holder in reversed(nodes):
        if isinstance(holder, Applied) and holder.unit:
            loops[holder.unit.loop] = Loop(loops.get(holder.loop, context.loop))
    for node in (node for node in nodes if node not in replacements):
        loop = loops.get(node.loop, context.loop)
        if isinstance(node, Applied):
            options = with_nodes(node.options, new.__getitem__)
            if isinstance(unit := options.get("unit"), Unit):
                options["unit"] = dataclasses.replace(unit, loop=loops[unit.loop])
            identity = node.identity and context.cloned(node.identity)
            name = node.name if node.loop in loops else prefixed(node.name)
            loop = None if node.layer_class == "variable" else loop
            changes = {"name": name, "loop": loop, "options": options, "identity": identity}
            new[node] = added(dataclasses.replace(node, layer=None, line=users_line(), **changes))
        elif isinstance(node, PartOf):
            with changed(trace=None):
                new[node] = Value(new[node.owner]).part(node.name).node
        else:  # a loop's own input, whose shape is found anew with the whole loop
            new[node] = Given(name=node.name, loop=loop) if node.loop in loops else node
    return new[result]


def _literal(number: numbers.Real) -> str:
    return repr(int(number) if isinstance(number, numbers.Integral) else float(number))


def _by_name(layer_class: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    kind = LAYERS[layer_class]
    own_first = dict.fromkeys(name for base in kind.__mro__ for name in vars(base) if name in kind.options())
    required = [name for name in own_first if kind.options()[name].default is REQUIRED]
    last = layer_class if layer_class in CommonOptions.options() else "n_out"  # Dropout(0.1)
    names = [name for name in (*required, last) if name not in options]
    if len(arguments) > len(names):
        wanted = f"only {', '.join(names)}" if names else "no further option"
        raise TypeError(f"block {layer_class!r} takes {wanted} by position, but was given {len(arguments)} arguments")
    return dict(zip(names, arguments, strict=False))


def any_shape(shape: Any) -> Shape:
    """From a `Shape`, a `tf.TensorShape` or a list, in which None is an unknown."""
    if isinstance(shape, Shape | str) or not hasattr(shape, "__iter__"):
        return Shape(shape)
    usual = ["B", "T"]
    return Shape.from_tensor_shape([usual[axis] if x is None and axis < 2 else x for axis, x in enumerate(shape)])


def _template(shape: Any, name: str, classes: int | None, dtype: Any) -> Data | None:
    """None if the number of features is unknown."""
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
