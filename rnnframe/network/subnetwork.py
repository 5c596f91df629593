"""`subnetwork`: a net dict as one layer. Its layers join the network's graph, so a loop can move each of them out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place, Scope
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.network.composite import CompositeLayer
from rnnframe.network.scopes import InnerScope
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


class SubnetworkScope(InnerScope):
    owner: Subnetwork

    def data(self, key: str) -> Layer:
        sources = self.owner.source_names()
        if not key or (key == "data" and sources):
            return self.owners_input(sources=None if self.owner.concat_sources else sources[:1])
        if not self.owner.concat_sources and key.isdigit():
            if int(key) >= len(sources):
                raise ConfigError(f"'data:{key}' counts from 0, and the subnetwork has {len(sources)} sources")
            return self.owners_input(f"data:{key}", sources[int(key)])
        if not self.owner.concat_sources and key in sources:
            return self.owners_input(f"data:{key}", key)
        return super().data(key)


@register_layer_class
class Subnetwork(CompositeLayer):
    """A net dict as one layer. It reads the sources as "data", and outer layers as "base:NAME".

    Output: that of its layer "output".
    """

    layer_class = "subnetwork"
    keeps_padding = True
    drops_input = False
    net_option = "subnetwork"
    refused_options = {"network": "its name is 'subnetwork'", "load_from": "its name is 'load_on_init'"}

    subnetwork: Mapping[str, Any] = option(help="The net dict.")
    concat_sources: bool = option(True, 'If False, the sources are "data:0", "data:1" and so on.')
    load_on_init: str | Mapping[str, Any] | None = option(
        None, "A checkpoint that holds the inner parameters, or an entry as in `preload_from_files`."
    )
    from_pretrained: bool = option(
        False, "Its layers are those of the setting `pretrained`, and start with its weights."
    )

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, place: Place[Layer] | None = None) -> None:
        super().__init__(name, given, scope, place)
        self.inner = SubnetworkScope(self.subnetwork, self)

    def link(self) -> None:
        self.source_layers = [self.passed_on()]
        list(self.inner.roots())

    def passed_on(self) -> Layer:
        return self.inner.resolve("output")

    def sub_output(self, name: str) -> Layer:
        return self.inner.resolve(name)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        return run.raw_sources[0]
