"""`Block`: something to apply to values. Functions, chains and clones of blocks are blocks too."""

from __future__ import annotations

import inspect
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rnnframe.blocks.context import blamed, changed, current
from rnnframe.errors import ConfigError
from rnnframe.tensor.shape import Shape

Count = tuple[int, int | None]
"""The least and the most inputs. None is no limit."""
Link = Callable[..., Any] | tuple[Any, ...]
"""One side of `>>`: a block, a function of values, or a tuple of these as branches."""

_UNPACKING = re.compile(r"(?:too many|not enough) values to unpack \(expected (\d+)")


class NotATupleError(TypeError):
    """One value was unpacked or indexed."""


class Block:
    """Calling it applies it. Every application uses the same parameters, and `clone()` makes fresh ones."""

    is_value = False
    input_count: Count = (0, None)

    def __init__(self, name: str) -> None:
        self.name = name
        self.identity = current().new_identity(f"{type(self).__name__} {name}")
        current().print_trace(lambda: f"define {self!r}")

    def apply(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: Any) -> Any:
        """Gives a value or a tuple of them. Nested tuples of inputs are flattened if their number requires it."""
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
        from rnnframe.blocks.shapes import output_shape  # it needs placeholders, which are blocks

        return output_shape(self, shapes)

    @property
    def state_count(self) -> int:
        """As a recurrence's cell: how many values of state follow the frame."""
        least, most = self.input_count
        return max(least - 1, most is None)

    def takes_labels(self, position: int, rank: int) -> bool:
        """Whether a bare shape of this rank, given for this input, stands for labels and not for features."""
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
                if mismatch := _nesting_mismatch(error, inputs):
                    raise TypeError(f"block {self.name!r} {mismatch}").with_traceback(error.__traceback__) from None
                raise
        if not all(getattr(result, "is_value", False) for result in leaves(results)) or results in ((), []):
            raise TypeError(f"block {self.name!r} must return a value or a tuple of values, not {results!r:.80}")
        return results


class Composite(Block):
    """Made of other blocks. Its inputs mean what they mean to `first`."""

    first: Block

    @property
    def state_count(self) -> int:
        return self.first.state_count

    def takes_labels(self, position: int, rank: int) -> bool:
        return self.first.takes_labels(position, rank)


class Chain(Composite):
    """What `first >> second` gives. A tuple of results becomes the next block's inputs."""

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
    """What `original.clone()` gives."""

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


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, tuple | list):
        for item in nested:
            yield from leaves(item)
    else:
        yield nested


def prefixed(name: str) -> str:
    prefix = current().prefix
    return name if prefix == name else "_".join(filter(None, (prefix, name)))


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        with blamed(str(name)):
            raise ConfigError("a name consists of letters, digits, '_', '.' and '-'")
    return name


def _nesting_mismatch(error: Exception, inputs: Sequence[Any]) -> str | None:
    """How a function's inputs are nested otherwise than it unpacks them, if that is what `error` says.

    Only unpacking shows how long a function expects a tuple to be: its signature does not.
    """
    if isinstance(error, NotATupleError):
        return f"expects a tuple, but was given 1 value: {error}"
    _, *frames = traceback.walk_tb(error.__traceback__)
    unpacking = _UNPACKING.match(str(error))
    if not unpacking or len(frames) != 1:  # it arose in something that the function called
        return None
    found = [size for size in _tuple_sizes(inputs) if size != int(unpacking[1])]
    return f"takes a tuple of {unpacking[1]} values, but was given {found[0]}" if found else None


def _tuple_sizes(inputs: Sequence[Any]) -> Iterator[int]:
    for given in inputs:
        if isinstance(given, tuple | list):
            yield len(given)
            yield from _tuple_sizes(given)


def _in_words(count: Count) -> str:
    least, most = count
    amount = str(least) if least == most else f"at least {least}" if most is None else f"{least} to {most}"
    return f"{amount} input{'' if (least if most is None else most) == 1 else 's'}"


def _shapes(values: Any) -> str:
    return ", ".join("unknown" if value.shape is None else str(value.shape) for value in leaves(values)) or "nothing"
