"""Adds nodes to the graph: a new one, a sub-output, or copies of those that gave an earlier result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from rnnframe.blocks.context import blamed, current, prefixed, users_line
from rnnframe.blocks.graph import Applied, Given, Loop, Node, PartOf, Unit, ancestors, enclosing, with_nodes
from rnnframe.blocks.planning import plan_node, plan_part
from rnnframe.core.registry import LAYERS
from rnnframe.errors import ConfigError
from rnnframe.layers.constants import Variable


def check_visible(nodes: Iterable[Node], reader: Loop | None) -> None:
    visible = [None, *enclosing(reader)]
    if hidden := [node for node in nodes if node.loop not in visible]:
        raise ConfigError(f"{hidden[0].name!r} is a value of one step, and cannot be read outside its loop")


def added(node: Applied) -> Applied:
    """Check and plan a new node, and return it."""
    node.line = node.line or users_line()
    check_visible(node.inputs, node.unit.loop if node.unit else node.loop)
    plan_node(node)
    if node.loop and node.options.get("loss"):
        node.loop.losses.append(node)
    return node


def added_part(owner: Node, name: str) -> PartOf:
    node = PartOf(name=name, owner=owner, loop=owner.loop)
    with blamed(owner.name or "data"):
        plan_part(node)
    return node


def reapplied(result: Node, replacements: Mapping[Node, Node]) -> Node:
    """Rebuild the graph of `result` on other inputs, with the same parameters."""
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
            loop = None if issubclass(LAYERS[node.layer_class], Variable) else loop
            changes = {"name": name, "loop": loop, "options": options, "identity": identity}
            new[node] = added(dataclasses.replace(node, layer=None, line=users_line(), **changes))
        elif isinstance(node, PartOf):
            new[node] = added_part(new[node.owner], node.name)
        else:  # This is an input that a loop provides. Its shape is inferred when the whole loop is planned again.
            new[node] = Given(name=node.name, loop=loop) if node.loop in loops else node
    return new[result]
