"""From nodes to the entries of a net dict: names, references across loops, and `reuse_params`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from rnnframe.blocks.graph import Applied, Given, Identity, Loop, Node, PartOf, Phrase, Unit, enclosing, mapped
from rnnframe.core.registry import LAYERS

BEHAVIOR_VERSION = 1000
"""Blocks use the defaults of this version and write them out, so a config's `behavior_version` does not affect them."""
RESERVED = ("data", "output", "end")


class NetDictWriter:
    """Names the layers among `nodes`. `named` are the entries of the outermost net dict whose names are fixed."""

    def __init__(self, nodes: Iterable[Node], named: Mapping[str, Any], top: Loop | None = None) -> None:
        self.layers = [node for node in nodes if isinstance(node, Applied)]
        self.holders = {node.unit.loop: node for node in self.layers if node.unit}
        self.fixed: dict[Loop | None, Mapping[str, Any]] = {top: named}
        self.fixed.update((node.unit.loop, node.unit.named) for node in self.layers if node.unit)
        self.members: dict[Loop | None, list[Applied]] = defaultdict(list)
        self.param_owners: dict[Identity | None, Applied] = {}
        for node in self.layers:
            self.members[node.loop].append(node)
            self.param_owners.setdefault(node.identity, node)
        self.names: dict[Node, str] = {}
        for loop in self.fixed:
            self._name_members(loop)

    def net_dict(self, loop: Loop | None) -> dict[str, Any]:
        entries = {self.names[node]: self._entry(node) for node in self.members[loop]}
        for name, value in self.fixed[loop].items():
            if not isinstance(value, Node):
                entries[name] = self._written(value, loop)
            elif name not in entries:
                entries[name] = {"class": "copy", "from": self.reference(value, loop)}
        return entries

    def reference(self, node: Node, reader: Loop | None) -> str:
        """The reference by which a layer inside the loop `reader` reads `node`."""
        if isinstance(node, PartOf):
            return f"{self.reference(node.owner, reader)}/{node.name}"
        theirs, ours = enclosing(node.loop), enclosing(reader)
        inward = [self.names[self.holders[loop]] for loop in theirs if loop not in ours]
        name = (node.name or "data") if isinstance(node, Given) else self.names[node]
        return "base:" * sum(loop not in theirs for loop in ours) + "/".join([*inward, name])

    def target(self, node: Node, reader: Loop | None) -> str:
        name = node.name or "data"
        if isinstance(node, Given) and node.loop in (None, reader) and name.partition(":")[0] == "data":
            return name.removeprefix("data:")
        return f"layer:{self.reference(node, reader)}"

    def _name_members(self, loop: Loop | None) -> None:
        for name, node in self.fixed[loop].items():
            if isinstance(node, Applied) and node.loop is loop and (name in ("output", node.name) or _has_loss(node)):
                self.names.setdefault(node, name)
        inputs = (other for node in self.members[loop] for other in node.inputs)
        taken = {*RESERVED, *self.fixed[loop], *(other.name for other in inputs if isinstance(other, Given))}
        counts: Counter[str] = Counter()
        for node in self.members[loop]:
            while node not in self.names:
                counts[node.name] += 1
                name = node.name if counts[node.name] == 1 else f"{node.name}_{counts[node.name]}"
                if name not in taken:
                    self.names[node] = name
                    taken.add(name)

    def _entry(self, node: Applied) -> dict[str, Any]:
        entry = {"class": node.layer_class, **self._written(node.options, node.loop)}
        entry = {**entry, **{key: x for key, x in _latest_defaults(node.layer_class).items() if key not in entry}}
        shared = {}
        owner = self.param_owners.get(node.identity, node)
        if node.identity and owner is not node and node.identity.shapes != {}:
            shared = {"reuse_params": self.reference(owner, node.loop)}
        if normalization := entry.get("batch_norm"):
            own = normalization if isinstance(normalization, Mapping) else {}
            entry["batch_norm"] = {**_latest_defaults("batch_norm"), **own, **shared}
        return entry | shared

    def _written(self, entry: Any, reader: Loop | None) -> Any:
        def text(value: Any) -> Any:
            if isinstance(value, Unit):
                return self.net_dict(value.loop)
            if isinstance(value, Phrase):
                return value.text.format(self.reference(value.node, reader))
            return self.reference(value, reader) if isinstance(value, Node) else value

        written = mapped(entry, text)
        for key in ("target", "size_target") if isinstance(entry, dict) else ():
            if isinstance(entry.get(key), Node):
                written[key] = self.target(entry[key], reader)
        return written


def _has_loss(node: Applied) -> bool:
    return bool(node.options.get("loss"))


def _latest_defaults(layer_class: str) -> dict[str, Any]:
    options = LAYERS[layer_class].options()
    return {name: declared.default_at(BEHAVIOR_VERSION) for name, declared in options.items() if declared.since}
