"""What a layer may ask of the net dict and of the loop that hold it.

The type parameter `Node` is `Layer`. Layers are built on this module, so it cannot name them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from rnnframe.core.state import StateVar
from rnnframe.errors import ConfigError, unknown
from rnnframe.lazy import Tensor
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim

Node = TypeVar("Node")


class ConfigObject(Protocol):
    """A config file that has run."""

    @property
    def typed_dict(self) -> Mapping[str, Any]:
        """Its variables."""


class EnclosingLoop(Protocol[Node]):
    """A `RecLayer`, as the layers of its unit see it."""

    @property
    def scope(self) -> Scope[Node]: ...

    @property
    def time(self) -> Dim: ...

    @property
    def runs_to_end(self) -> bool: ...

    @property
    def state_vars(self) -> dict[str, StateVar]: ...

    def create_state_var(self, name: str, initial_value: Any = None, data_shape: Data | None = None) -> Tensor: ...

    def previous(self, layer: Node, scope: Any) -> Node: ...

    def step_index(self) -> Node: ...

    def stacked(self, layer: Node) -> Node: ...

    def time_links(self) -> dict[str, Node]: ...

    def over_time(self, template: Data) -> Data: ...

    def hypotheses(self) -> int | None: ...


@dataclass(frozen=True)
class Place(Generic[Node]):
    """What the builder decides about a layer, where that does not follow from its name and its options."""

    path: str | None = None
    param_path: str | None = None
    sources: tuple[Node, ...] = ()
    """Layers to read in place of those that `from` names."""
    named_class: type[Node] | None = None
    """The class that the net dict names. It differs from the layer's own if that is a `variant` of it."""


class Scope(Generic[Node]):
    """A place for layers. This one holds only the given ones; the network's scopes build them from net dicts."""

    path = ""
    """Goes before a layer's name in messages."""
    param_path = ""
    """Goes before a layer's name in checkpoints."""
    net_dict: Mapping[str, Any] = {}
    owner: Node | None = None
    """The layer that holds it, such as a subnetwork."""
    common_defaults: Mapping[str, Any] = {}
    """The common options that the settings give to every layer."""
    depth = 0
    """How many networks lie around it."""
    behavior_version = 0
    default_target = "classes"
    training = False
    search = False
    has_losses = False
    trainable = True
    l2 = 0.0
    loop: EnclosingLoop[Node] | None = None
    """The `RecLayer` in whose steps the layers run, if any."""
    gate: Node | None = None
    """A flag per step, under `masked_computation`. Where it is false, the layers keep their state."""
    config: ConfigObject | None = None
    """The config file's object, for the config's own code."""
    guide: object = None
    """What the search options ask of the layers that search, as a `search.guide.Guide`."""

    def __init__(self, layers: Mapping[str, Node] | None = None) -> None:
        self.layers = dict(layers or {})

    def take_settings_of(self, other: Scope[Node]) -> None:
        """Let layers here behave as they do in `other`."""
        for name in _INHERITED:
            setattr(self, name, getattr(other, name))

    def add(self, layer: Node) -> Node:
        """Have the planner link and plan `layer`."""
        return layer

    def resolve(self, reference: str) -> Node:
        if reference not in self.layers:
            raise ConfigError(unknown("layer", reference, self.layers))
        return self.layers[reference]

    def target(self, key: str) -> Node:
        return self.resolve(key.removeprefix("layer:") if key.startswith("layer:") else f"data:{key}")


_INHERITED = (
    "behavior_version",
    "common_defaults",
    "default_target",
    "training",
    "search",
    "has_losses",
    "trainable",
    "l2",
    "loop",
    "gate",
    "config",
    "guide",
)


class BorrowingScope(Scope[Node]):
    """For one layer that is planned without a network. It finds what it was not given in the scope `lender`."""

    def __init__(self, layers: Mapping[str, Node], lender: Scope[Node] | None) -> None:
        super().__init__(layers)
        self.lender = lender

    def resolve(self, reference: str) -> Node:
        if reference in self.layers or self.lender is None:
            return super().resolve(reference)
        return self.lender.resolve(reference)
