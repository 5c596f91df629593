"""What a layer may ask of the net dict that holds it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rnnframe.errors import ConfigError, unknown

if TYPE_CHECKING:
    from rnnframe.core.layer import Layer
    from rnnframe.tensor.dim import Dim


class Scope:
    """A place for layers. This one holds only the given ones; the network's scopes build them from net dicts."""

    path = ""
    """Goes before a layer's name in messages."""
    param_path = ""
    """Goes before a layer's name in checkpoints."""
    net_dict: Mapping[str, Any] = {}
    owner: Layer | None = None
    """The layer that holds it, such as a subnetwork."""
    depth = 0
    """How many networks lie around it."""
    behavior_version = 0
    default_target = "classes"
    training = False
    search = False
    has_losses = False
    is_alone = False
    """Whether it serves `get_out_data_from_opts` of a single layer."""
    trainable = True
    l2 = 0.0
    loop: Any = None
    """The `RecLayer` in whose steps the layers run, if any."""
    gate: Layer | None = None
    """A flag per step, under `masked_computation`. Where it is false, the layers keep their state."""
    config: Any = None
    """The config file's object, for the config's own code."""

    def __init__(self, layers: Mapping[str, Layer] | None = None) -> None:
        self.layers = dict(layers or {})

    def resolve(self, reference: str) -> Layer:
        if reference not in self.layers:
            raise ConfigError(unknown("layer", reference, self.layers))
        return self.layers[reference]

    def target(self, key: str) -> Layer:
        return self.resolve(key.removeprefix("layer:") if key.startswith("layer:") else f"data:{key}")

    def input_with(self, dim: Dim) -> Layer:
        """An input of the network that has this dim, and so knows its lengths."""
        raise ConfigError(f"no entry of 'extern_data' has the axis {dim.name!r}")

    def extra_classes(self, loss: str) -> int:
        """How many outputs a loss needs beyond the target's classes."""
        return 0
