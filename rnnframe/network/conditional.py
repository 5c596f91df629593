"""`cond`: one of two layers, chosen for the whole batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.constants import Constant
from rnnframe.lazy import tf
from rnnframe.network.composite import CompositeLayer
from rnnframe.options import option
from rnnframe.tensor.align import Broadcast
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


@register_layer_class
class Cond(CompositeLayer):
    """One of two layers, by a flag without axes. Both are computed, and their parameters go under this layer's name.

    Output: that of the branches. Under a `constant` flag, only the chosen one is built.
    """

    layer_class = "cond"
    keeps_padding = True
    takes_sources = False

    condition: str | Mapping[str, Any] = option(help="The flag: a layer's name or its dict.")
    true_layer: str | Mapping[str, Any] = option(help="A layer's name or its dict.")
    false_layer: str | Mapping[str, Any] = option(help="A layer's name or its dict.")

    def link(self) -> None:
        self.links["condition"] = flag = self._given("condition")
        keys = ["true_layer", "false_layer"]
        if isinstance(flag, Constant) and np.ndim(flag.value) == 0:
            keys = [keys[not flag.value]] * 2
        branches = {key: self._given(key) for key in dict.fromkeys(keys)}
        self.links |= {"true_layer": branches[keys[0]], "false_layer": branches[keys[1]]}

    def _given(self, key: str) -> Layer:
        entry = getattr(self, key)
        if isinstance(entry, str):
            return self.scope.resolve(entry)
        return self.scope.build(self.name, entry, Place(f"{self.path}/{key}"))

    def plan(self) -> Data:
        flag, *branches = (layer.output for layer in self.links.values())
        if flag.dims or flag.dtype != "bool":
            raise ConfigError(f"expected a 'condition' that is one flag, found {flag}; 'switch' chooses per frame")
        if branches[0].dtype != branches[1].dtype:
            raise ConfigError(f"expected branches of one dtype, found {branches[0]} and {branches[1]}")
        self.broadcast = self.paired(Broadcast(branches))
        return self.broadcast.template

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        branches = [run["true_layer"], run["false_layer"]]
        return self.broadcast.wrap(tf.where(run["condition"].placeholder, *self.broadcast.tensors(branches)), branches)
