"""Layer classes by the name that a net dict gives as "class"."""

from __future__ import annotations

from typing import TypeVar

from rnnframe.core.layer import Layer
from rnnframe.core.refused import REFUSED_LAYERS
from rnnframe.registry import Registry

LayerClass = TypeVar("LayerClass", bound=type[Layer])

LAYERS: Registry[type[Layer]] = Registry("layer class", REFUSED_LAYERS, per_config=True)


def register_layer_class(layer_class: LayerClass) -> LayerClass:
    """Let net dicts use this class under its `layer_class`. Works as a decorator."""
    LAYERS.add_class(layer_class, "layer_class")
    return layer_class
