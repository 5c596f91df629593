"""The inputs and outputs of a composed network: placeholders from `extern_data`, and the net dict from values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.blocks.adding import check_visible
from rnnframe.blocks.base import Block, Placeholder, Value
from rnnframe.blocks.context import blamed
from rnnframe.blocks.graph import Given, Node, ancestors, mapped, with_nodes
from rnnframe.blocks.writing import NetDictWriter
from rnnframe.errors import ConfigError
from rnnframe.network import Network


def placeholders(extern_data: Mapping[str, Any]) -> tuple[Placeholder, ...]:
    """A placeholder for each key of `extern_data`, in order."""
    templates = Network({}, extern_data).extern_data
    return tuple(Placeholder(x, "data" if key == "data" else f"data:{key}") for key, x in templates.items())


def net_dict(layers: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
    """A plain net dict, in which these names stand for these values.

    A block that has not been applied is applied to "data". A layer that is written as a dict is kept, and may hold
    values in place of layer names.
    """
    with blamed("net_dict"):
        if not isinstance(layers, Mapping | None):
            raise TypeError("net_dict takes its layers by name, as in net_dict(output=value)")
        given = {name: _nodes_of(name, value) for name, value in {**(layers or {}), **named}.items()}
        roots: list[Node] = []
        with_nodes(given, roots.append)
        check_visible(roots, None)
        nodes = ancestors(roots)
        if sum(isinstance(node, Given) and not node.name for node in nodes) > 1:
            raise ConfigError("of several placeholders, all but that for 'data' need a name, such as 'data:classes'")
        return NetDictWriter(nodes, given).net_dict(None)


def _nodes_of(name: str, value: Any) -> Any:
    if isinstance(value, Block) and not isinstance(value, Value):
        value = value(Placeholder(name="data"))
    if not isinstance(value, Value | Mapping) and not name.startswith("#"):
        raise ConfigError(f"expected one value or a layer's dict for {name!r}, found {value!r:.80}")
    return mapped(value, lambda leaf: leaf.node if isinstance(leaf, Value) else leaf)
