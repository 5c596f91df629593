"""The graph that applying blocks builds. Its nodes become the entries of a net dict."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.tensor.data import Data

_SERIALS = itertools.count()


class Identity:
    """A token for parameter sharing: layers with the same identity use the same parameters."""

    def __init__(self, clones: frozenset[Identity] = frozenset()) -> None:
        self.shapes: dict[str, tuple[int, ...]] | None = None
        """The shapes of the parameters, from the first application in which they were known."""
        self._clones = clones
        self._children: dict[Any, Identity] = {}

    def child(self, key: Any) -> Identity:
        """The identity of a block that this function block creates. The same `key` always gives the same identity."""
        return self._children.setdefault(key, Identity())

    def within(self, clone: Identity) -> Identity:
        if clone in self._clones:
            return self
        return clone._children.setdefault(self, Identity(self._clones | {clone}))


@dataclass(eq=False)
class Loop:
    """The scope of the nodes of one step."""

    outer: Loop | None
    losses: list[Node] = field(default_factory=list)
    """The nodes with a loss. They belong to the step even if nothing reads them."""


def enclosing(loop: Loop | None) -> list[Loop]:
    """`loop` and those around it, outermost first."""
    return [*enclosing(loop.outer), loop] if loop else []


@dataclass(eq=False, kw_only=True)
class Node:
    name: str
    loop: Loop | None = None
    line: str = ""
    """Where the user's code made it."""
    layer: Layer | None = None
    """Its planned layer, unless the shape of an input is unknown."""
    serial: int = field(default_factory=_SERIALS.__next__, init=False)
    """A running number. It is greater than those of the node's inputs, so sorting by it is topological."""

    @property
    def template(self) -> Data | None:
        return self.layer.output if self.layer else None

    @property
    def inputs(self) -> list[Node]:
        return []


@dataclass(eq=False, kw_only=True)
class Given(Node):
    """An input that no block computes. `name` is its reference in a net dict, such as "data:classes" or "prev:x"."""


@dataclass(eq=False, kw_only=True)
class Applied(Node):
    """An applied layer. Its options hold nodes where a net dict would hold the names of layers."""

    layer_class: str
    options: dict[str, Any]
    identity: Identity | None
    """Decides which layers share parameters. It is None for a loop, whose layers each have their own identity."""

    @property
    def inputs(self) -> list[Node]:
        found: list[Node] = []
        with_nodes(self.options, found.append)
        return found

    @property
    def unit(self) -> Unit | None:
        unit = self.options.get("unit")
        return unit if isinstance(unit, Unit) else None


@dataclass(eq=False, kw_only=True)
class PartOf(Node):
    """A sub-output of a layer, which a net dict refers to as "OWNER/NAME"."""

    owner: Node

    @property
    def inputs(self) -> list[Node]:
        return [self.owner]


@dataclass(frozen=True)
class Unit:
    """The option `unit` of a loop: the nodes whose layer names are fixed, and the other nodes that have a loss."""

    loop: Loop
    named: Mapping[str, Node]
    losses: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Phrase:
    """A string option that contains the name of a layer. The name of `node` replaces `{}` in `text`."""

    text: str
    node: Node


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts, lists and tuples, with `convert` applied to all else."""
    if type(value) in (list, tuple):
        return type(value)(mapped(item, convert) for item in value)
    return {key: mapped(item, convert) for key, item in value.items()} if type(value) is dict else convert(value)


def with_nodes(options: Any, convert: Callable[[Node], Any]) -> Any:
    """A copy of `options` with each node converted."""

    def converted(value: Any) -> Any:
        if isinstance(value, Unit):
            return Unit(value.loop, mapped(dict(value.named), converted), mapped(value.losses, converted))
        if isinstance(value, Phrase):
            return dataclasses.replace(value, node=convert(value.node))
        return convert(value) if isinstance(value, Node) else value

    return mapped(options, converted)


def ancestors(roots: Iterable[Node], is_wanted: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """`roots` and what they need, each after its inputs."""
    found, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in found and is_wanted(node):
            found.add(node)
            pending += node.inputs
    return sorted(found, key=lambda node: node.serial)
