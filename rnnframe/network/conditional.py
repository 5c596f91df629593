"""`cond`: one of two layers, chosen for the whole batch."""

from __future__ import annotations

import functools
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

    Output: that of the branches. Under a `constant` flag, only the chosen one runs.
    "NAME/SUB" is the chosen branch's layer SUB, if both have one.
    """

    layer_class = "cond"
    keeps_padding = True
    takes_sources = False

    condition: str | Mapping[str, Any] = option(help="The flag: a layer's name or its dict.")
    true_layer: str | Mapping[str, Any] = option(help="A layer's name or its dict.")
    false_layer: str | Mapping[str, Any] = option(help="A layer's name or its dict.")

    @functools.cached_property
    def parts(self) -> dict[str, Layer]:
        """The flag and the two branches."""
        flag, keys = self._given("condition"), ["true_layer", "false_layer"]
        if isinstance(flag, Constant) and np.ndim(flag.value) == 0:
            if self.scope.has_losses:  # Another task may choose the other branch, so training saves its parameters.
                self._given(keys[bool(flag.value)])
            keys = [keys[not flag.value]] * 2
        branches = {key: self._given(key) for key in dict.fromkeys(keys)}
        return {"condition": flag, "true_layer": branches[keys[0]], "false_layer": branches[keys[1]]}

    def link(self) -> None:
        self.links |= self.parts

    def sub_output(self, name: str) -> Layer:
        return self.scope.once(f"{self.path}/{name} chosen", lambda: ChosenPart(self, name))

    def _given(self, key: str) -> Layer:
        entry = getattr(self, key)
        if isinstance(entry, str):
            return self.scope.resolve(entry)
        return self.scope.build(self.name, entry, Place(f"{self.path}/{key}"))

    def plan(self) -> Data:
        flag, *branches = (layer.output for layer in self.links.values())
        if flag.shape or (flag.dims and not self.in_loop) or flag.dtype != "bool":  # A loop's step is [B].
            raise ConfigError(f"expected a 'condition' that is one flag, found {flag}; 'switch' chooses per frame")
        if branches[0].dtype != branches[1].dtype:
            raise ConfigError(f"expected branches of one dtype, found {branches[0]} and {branches[1]}")
        self.broadcast = self.paired(Broadcast([*branches, flag]))
        kind = max(branches, key=lambda branch: len(branch.dims))
        return self.broadcast.template.replace(dtype=kind.dtype, sparse=kind.sparse, sparse_dim=kind.sparse_dim)

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Data:
        values = [run["true_layer"], run["false_layer"], run["condition"]]
        true, false, flag = self.broadcast.tensors(values)
        return self.broadcast.wrap(tf.where(flag, true, false), values)


class ChosenPart(Cond):
    """What "NAME/SUB" reads of a `cond`."""

    def __init__(self, owner: Cond, name: str) -> None:
        given = {key: value for key, value in owner.given.items() if key in Cond.spellings()}
        super().__init__(f"{owner.name}/{name}", given, owner.scope)
        self.parts = {key: x if key == "condition" else x.sub_output(name) for key, x in owner.parts.items()}
