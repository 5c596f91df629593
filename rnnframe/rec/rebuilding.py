"""Builds the layers of a net dict a second time, inside a loop's step."""

from __future__ import annotations

from collections.abc import Mapping

from rnnframe.core.layer import Layer
from rnnframe.network.scopes import NetScope
from rnnframe.rec.layer import RecLayer


class RebuiltScope(NetScope):
    """The net dict of `original`, built again in the step of `loop`, on the same parameters.

    The layers in `given` take the place of those of their names. With a `gate`, state advances only where it is true.
    """

    def __init__(
        self, original: NetScope, loop: RecLayer, role: str, given: Mapping[str, Layer], gate: Layer | None = None
    ) -> None:
        super().__init__(original.net_dict)
        self.inherit(original)
        self.original, self.parent, self.owner = original, original.parent, original.owner
        self.path, self.param_path, self.depth = f"{loop.inner.path}{role}:", original.param_path, original.depth
        self.loop, self.gate, self.guide = loop, gate, None
        self.layers = dict(given)

    def data(self, key: str) -> Layer:
        found = self.original.data(key)
        return self.layers.get(found.name, found)

    def target(self, key: str) -> Layer:
        return self.original.target(key)

    def extra(self, prefix: str) -> NetScope:
        return self.original.extra(prefix)


def held(name: str, layer: Layer, gate: Layer, loop: RecLayer) -> Layer:
    """A layer of the loop with the value that `layer` had in the last step at which `gate` was true."""
    scope = loop.inner
    scope.layers |= {f"next_{name}": layer, f"{name}_gate": gate}
    scope.layers[name] = scope.build(name, {"class": "unmask", "from": f"next_{name}", "mask": f"{name}_gate"})
    return scope.layers[name]
