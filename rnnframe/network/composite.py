"""`CompositeLayer`: the base of layers that build further layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.core.scope import BorrowingScope
from rnnframe.network.network import link_all
from rnnframe.network.plan import Mode
from rnnframe.network.scopes import NetScope, RootScope
from rnnframe.network.settings import NetworkSettings
from rnnframe.network.templates import plan_templates
from rnnframe.tensor.data import Data


class CompositeLayer(Layer):
    """Its template follows from those of the layers that it builds, so even alone it needs the network's planner."""

    scope: NetScope

    @classmethod
    def _template_alone(cls, name: str, given: Mapping[str, Any], scope: BorrowingScope[Layer]) -> Data:
        root = _LoneRoot(scope)
        layer = root.add(cls._built_in_form()(name, given, root))
        link_all(root)
        plan_templates(root.made)
        return layer.output

    @classmethod
    def _built_in_form(cls) -> type[Layer]:
        """This class with the base `get_out_data_from_opts`. The planner must not enter an override a second time."""
        return type(cls.__name__, (cls,), {"get_out_data_from_opts": vars(Layer)["get_out_data_from_opts"]})


class _LoneRoot(RootScope):
    """A network that holds one layer, and finds that layer's inputs in `inputs`."""

    def __init__(self, inputs: BorrowingScope[Layer]) -> None:
        super().__init__({}, {}, NetworkSettings(), Mode.FORWARD, None)
        self.take_settings_of(inputs)
        self.inputs, self.layers = inputs, dict(inputs.layers)

    def resolve(self, reference: str) -> Layer:
        return self.inputs.resolve(reference) if self.inputs.lender else super().resolve(reference)
