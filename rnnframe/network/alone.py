"""Planning one layer on given inputs, with no network around it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.layer import Layer, TemplateOnly
from rnnframe.network.network import link_all
from rnnframe.network.plan import Mode
from rnnframe.network.scopes import RootScope
from rnnframe.network.settings import NetworkSettings
from rnnframe.network.templates import plan_templates
from rnnframe.tensor.data import Data


class _Inputs(RootScope):
    """Names the given inputs. Any other reference is to the network of a given layer, if there is one."""

    is_alone = True

    def __init__(self) -> None:
        super().__init__({}, {}, NetworkSettings(), Mode.FORWARD, None)
        self.neighbour: Layer | None = None

    def named(self, value: Any) -> Any:
        """An option's value, with a name in the place of each template or layer."""
        if type(value) in (list, tuple):
            return [self.named(item) for item in value]
        template, name = getattr(value, "output", value), f"input{len(self.layers)}"
        if not isinstance(template, Data):
            return value
        if isinstance(value, Layer):
            self.neighbour = self.neighbour or value
            self.behavior_version = value.scope.behavior_version
        self.layers[name] = value if isinstance(value, Layer) else TemplateOnly(name, template.copy_template())
        return name

    def resolve(self, reference: str) -> Layer:
        if reference in self.layers or self.neighbour is None:
            return super().resolve(reference)
        return self.neighbour.scope.resolve(reference)


def template_alone(kind: type[Layer], name: str, options: Mapping[str, Any]) -> Data:
    scope = _Inputs()
    given = {key: scope.named(value) for key, value in options.items()}
    if isinstance(given.get("target"), str) and given["target"] in scope.layers:
        given["target"] = f"layer:{given['target']}"
    layer = scope.add(kind.variant(given)(name, given, scope))
    link_all(scope)
    plan_templates(scope.made)
    return layer.output
