"""`Block` and `Value`: a block is applied to values, and gives values.

They share a file because each is defined by the other. A value is a block itself, its operators apply layers, and a
block finds its output shape by applying itself to placeholders.
"""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from rnnframe.blocks.adding import added, added_part, reapplied
from rnnframe.blocks.axes import axis_name, missing_axes, unit_axes
from rnnframe.blocks.context import blamed, changed, checked_name, current, prefixed
from rnnframe.blocks.graph import Applied, Given, Node, ancestors, mapped
from rnnframe.blocks.nesting import NotATupleError, leaves, nesting_mismatch
from rnnframe.blocks.planning import check_options, names_its_sources
from rnnframe.blocks.shapes import output_shape, placeholder_template
from rnnframe.core.layer import TemplateOnly
from rnnframe.core.registry import LAYERS
from rnnframe.errors import ConfigError
from rnnframe.layers.constants import Variable
from rnnframe.layers.math.eval import Eval
from rnnframe.layers.nn.linear import Dropout
from rnnframe.layers.nn.recurrent import RnnCell
from rnnframe.network.subnetwork import Subnetwork
from rnnframe.options import REQUIRED
from rnnframe.rec import RecLayer
from rnnframe.tensor.data import Data
from rnnframe.tensor.shape import Shape

Count = tuple[int, int | None]
"""The smallest and the largest number of inputs. None means that there is no upper limit."""
Link = Callable[..., Any] | tuple[Any, ...]
"""One side of `>>`: a block, a function of values, or a tuple of these as branches."""


_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}


class Block:
    """A part of a network, which is applied to values by calling it.

    All applications share the same parameters. `clone()` makes a block with parameters of its own.
    """

    is_value = False
    input_count: Count = (0, None)

    def __init__(self, name: str) -> None:
        self.name = name
        self.identity = current().new_identity(f"{type(self).__name__} {name}")
        current().print_trace(lambda: f"define {self!r}")

    def apply(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: Any) -> Any:
        """Apply the block, which gives a value or a tuple of values.

        Nested tuples of inputs are flattened if the block cannot take them as they are.
        """
        flat = tuple(leaves(inputs))
        for given in flat:
            if not getattr(given, "is_value", False):
                hint = "; apply it first, or compose with >>" if isinstance(given, Block) else ""
                raise TypeError(f"block {self.name!r} takes values, such as a Placeholder, not {given!r:.80}{hint}")
        if not self._accepts(len(inputs)):
            if not self._accepts(len(flat)):
                raise TypeError(f"block {self.name!r} takes {_in_words(self.input_count)}, but was given {len(flat)}")
            inputs = flat
        with blamed(self.name), changed(depth=current().depth + 1):
            results = self.apply(*inputs)
        current().print_trace(lambda: f"apply {self.name}: {_shapes(flat)} -> {_shapes(results)}")
        return results

    def __rshift__(self, other: Link) -> Block:
        return Chain(self, other) if callable(other) or isinstance(other, tuple) else NotImplemented

    def __rrshift__(self, other: Link) -> Block:
        return Chain(other, self) if callable(other) or isinstance(other, tuple) else NotImplemented

    def clone(self, name: str | None = None) -> Block:
        """The same block with parameters of its own. `name` goes before the names of its layers."""
        return Clone(self, name)

    def compute_output_shape(self, *shapes: Any) -> Shape | tuple[Any, ...]:
        """The result's shape for inputs of these shapes, batch first. A size may be None or a name."""
        return output_shape(self, shapes, Placeholder)

    @property
    def state_count(self) -> int:
        """The number of state values that this block takes after the frame when it is the cell of a `Recurrence`."""
        least, most = self.input_count
        return max(least - 1, most is None)

    def takes_labels(self, position: int, rank: int) -> bool:
        """Whether `compute_output_shape` reads a shape of this rank, for this input, as labels and not features."""
        return False

    def _accepts(self, count: int) -> bool:
        least, most = self.input_count
        return least <= count and (most is None or count <= most)

    def __repr__(self) -> str:
        return self.name


class FunctionBlock(Block):
    """A Python function of values. The blocks that it makes keep their parameters from one application to the next."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        own_name = getattr(function, "__name__", type(function).__name__)
        self.function, self.__doc__ = function, function.__doc__
        self.prefix = checked_name(name) if name else own_name if re.fullmatch(r"[^\W_]\w*", own_name) else ""
        parameters = inspect.signature(function).parameters.values()
        positional = [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
        is_open = any(x.kind is x.VAR_POSITIONAL for x in parameters)
        self.input_count = sum(x.default is x.empty for x in positional), None if is_open else len(positional)
        super().__init__(name or own_name)

    def apply(self, *inputs: Any) -> Any:
        with changed(function=self.identity, made=Counter(), prefix=prefixed(self.prefix)):
            try:
                results = self.function(*inputs)
            except (ValueError, NotATupleError) as error:
                if mismatch := nesting_mismatch(error, inputs):
                    raise TypeError(f"block {self.name!r} {mismatch}").with_traceback(error.__traceback__) from None
                raise
        if not all(getattr(result, "is_value", False) for result in leaves(results)) or results in ((), []):
            raise TypeError(f"block {self.name!r} must return a value or a tuple of values, not {results!r:.80}")
        return results


class Composite(Block):
    """A block made of other blocks. The block `first` decides how its inputs are interpreted."""

    first: Block

    @property
    def state_count(self) -> int:
        return self.first.state_count

    def takes_labels(self, position: int, rank: int) -> bool:
        return self.first.takes_labels(position, rank)


class Chain(Composite):
    """The result of `first >> second`. A tuple of results becomes the next block's inputs."""

    def __init__(self, *links: Link) -> None:
        blocks = [Branches(link) if isinstance(link, tuple) else as_block(link) for link in links]
        self.links: list[Block] = [x for link in blocks for x in (link.links if isinstance(link, Chain) else [link])]
        self.first, self.input_count = self.links[0], self.links[0].input_count
        self.name = " >> ".join(link.name for link in self.links)

    def apply(self, *inputs: Any) -> Any:
        for link in self.links:
            results = link(*inputs)
            inputs = results if isinstance(results, tuple) else (results,)
        return results


class Branches(Composite):
    """Applies each branch to the same inputs, and gives the tuple of all their results."""

    def __init__(self, branches: Sequence[Callable[..., Any]]) -> None:
        if not branches:
            raise TypeError("expected at least one branch, found none")
        self.branches = [as_block(branch) for branch in branches]
        self.first = self.branches[0]
        self.name = f"({', '.join(branch.name for branch in self.branches)})"

    def apply(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(leaves([branch(*inputs) for branch in self.branches]))


class Clone(Composite):
    """The result of `original.clone()`: the same computation with parameters of its own."""

    def __init__(self, original: Block, name: str | None) -> None:
        self.first, self.input_count = original, original.input_count
        self.prefix = checked_name(name) if name else ""
        super().__init__(name or f"clone of {original.name}")

    def apply(self, *inputs: Any) -> Any:
        with changed(clones=(*current().clones, self.identity), prefix=prefixed(self.prefix)):
            return self.first.apply(*inputs)


def block(function: Callable[..., Any], name: str | None = None) -> Block:
    """Make a function of values a block. Works as a decorator. Its name goes before the names of its layers."""
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"expected a block or a function of values, not {function!r:.80}")
    return FunctionBlock(function, name)


def as_block(given: Block | Callable[..., Any]) -> Block:
    return given if isinstance(given, Block) else block(given)


def _in_words(count: Count) -> str:
    least, most = count
    amount = str(least) if least == most else f"at least {least}" if most is None else f"{least} to {most}"
    return f"{amount} input{'' if (least if most is None else most) == 1 else 's'}"


def _shapes(values: Any) -> str:
    return ", ".join("unknown" if value.shape is None else str(value.shape) for value in leaves(values)) or "nothing"


class Value(Block):
    """The result of applying a block.

    A value is also a block itself, whose inputs are the placeholders that it depends on.
    """

    is_value = True
    __array_ufunc__ = None  # This makes NumPy defer to our operators when one of its numbers is the left operand.

    def __init__(self, node: Node) -> None:
        self.node, self.name = node, node.name or "data"

    @property
    def shape(self) -> Shape | None:
        """The shape, batch first. In a loop it is that of one step. It is None while an input's shape is unknown."""
        template = self.node.template
        return template.symbolic_shape if template else None

    def part(self, name: str) -> Value:
        """A further output of the layer, such as an LSTM's "c" or a piece of a `Split`."""
        return Value(added_part(self.node, str(name)))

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
        return Value(reapplied(self.node, dict(zip(self._placeholders, given, strict=True))))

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
            template = (
                shape if shape is None or isinstance(shape, Data) else placeholder_template(shape, name, classes, dtype)
            )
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
        if issubclass(LAYERS[layer_class], RecLayer | Subnetwork | Eval):
            self.input_count = (0, None)
        super().__init__(checked_name(name or self.layer_class))

    def apply(self, *inputs: Any) -> Value:
        sources = [value.node for value in leaves(inputs)]
        options = {"from": sources[0] if len(sources) == 1 else sources} if self.input_count != (0, 0) else {}
        context = current()
        node = Applied(
            name=prefixed(self.name),
            loop=None if issubclass(self.kind, Variable) else context.loop,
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
    """Apply the layer `combine`.

    It matches axes by role and size; where that is ambiguous, we line them up by position.
    """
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


def _literal(number: numbers.Real) -> str:
    return repr(int(number) if isinstance(number, numbers.Integral) else float(number))


def _by_name(layer_class: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    kind = LAYERS[layer_class]
    own_first = dict.fromkeys(name for base in kind.__mro__ for name in vars(base) if name in kind.options())
    required = [name for name in own_first if kind.options()[name].default is REQUIRED]
    last = "dropout" if issubclass(kind, Dropout) else "n_out"  # This allows Dropout(0.1) beside Linear(5).
    names = [name for name in (*required, last) if name not in options]
    if len(arguments) > len(names):
        wanted = f"only {', '.join(names)}" if names else "no further option"
        raise TypeError(f"block {layer_class!r} takes {wanted} by position, but was given {len(arguments)} arguments")
    return dict(zip(names, arguments, strict=False))
