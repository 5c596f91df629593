"""References resolved to layers. A layer is made when something first refers to it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.core.overrides import refuse_lost_overrides
from rnnframe.core.registry import LAYERS
from rnnframe.core.scope import ConfigObject, Place, Scope
from rnnframe.errors import ConfigError, blame, unknown
from rnnframe.limits import MAX_LAYERS, MAX_NESTING
from rnnframe.network.entries import classes_in, names_in, with_subnetworks
from rnnframe.network.plan import Mode
from rnnframe.network.settings import NetworkSettings
from rnnframe.tensor.data import Data


class Input(Layer):
    """One key of the batch."""

    layer_class = "source"
    takes_sources = False

    def __init__(self, key: str, template: Data, scope: Scope) -> None:
        super().__init__(f"data:{key}", {}, scope)
        self.key = key
        self.declared = template

    def plan(self) -> Data:
        return self.declared


class NetScope(Scope[Layer]):
    """The layers of one net dict."""

    mode: Mode
    parent: NetScope | None = None
    made: list[Layer]
    """Every layer of the network so far, shared by all its scopes."""

    def __init__(self, net_dict: Mapping[str, Any]) -> None:
        super().__init__()
        if not isinstance(net_dict, Mapping):
            raise ConfigError(f"expected a dict of layers, found {type(net_dict).__name__}")
        self.net_dict = {name: entry for name, entry in net_dict.items() if not str(name).startswith("#")}

    def inherit(self, parent: NetScope) -> None:
        self.take_settings_of(parent)
        self.mode, self.made = parent.mode, parent.made
        self.depth = parent.depth + 1
        if self.depth > MAX_NESTING:
            raise ConfigError(f"networks are nested more than {MAX_NESTING} deep")

    @property
    def outermost(self) -> NetScope:
        return self.parent.outermost if self.parent else self

    def add(self, layer: Layer) -> Layer:
        if len(self.made) >= MAX_LAYERS:
            raise ConfigError(f"the network has more than {MAX_LAYERS:,} layers")
        self.made.append(layer)
        return layer

    def once(self, key: str, make: Callable[[], Layer]) -> Layer:
        if key not in self.layers:
            self.layers[key] = self.add(make())
        return self.layers[key]

    def build(self, name: str, entry: Any, place: Place[Layer] | None = None) -> Layer:
        """A new layer from its entry in a net dict."""
        place = place or Place()
        with blame(f"layer {self.path + name!r}"):
            if not isinstance(entry, Mapping) or "class" not in entry:
                raise ConfigError(f"expected a dict with the key 'class', found {entry!r:.80}")
            given = {key: value for key, value in entry.items() if key != "class"}
            if normalization := given.pop("batch_norm", False):
                return self._with_batch_norm(LAYERS[entry["class"]], name, given, normalization, place)
            return self._made(LAYERS[entry["class"]], name, given, place)

    def _made(self, kind: type[Layer], name: str, given: Mapping[str, Any], place: Place[Layer]) -> Layer:
        variant = kind.variant(given)
        if variant is not kind:
            refuse_lost_overrides(kind, variant)
            place = dataclasses.replace(place, named_class=kind)
        # A user's class may have an `__init__` without the last argument, which few layers need.
        return self.add(variant(name, given, self) if place == Place() else variant(name, given, self, place))

    def _with_batch_norm(
        self, kind: type[Layer], name: str, given: dict[str, Any], normalization: Any, place: Place[Layer]
    ) -> Layer:
        """The option `batch_norm` makes two layers. The second, which normalises, takes the name and the loss."""
        outer = {key: given.pop(key) for key in _OF_THE_RESULT if key in given}
        if "loss" in outer and "n_out" not in given:
            given["target"] = given.get("target") or self.default_target
        layer = self._made(kind, name, given, dataclasses.replace(place, path=f"{self.path}{name}:before_batch_norm"))
        options = normalization if isinstance(normalization, Mapping) else {}
        shared: dict[str, Any] = {key: given[key] for key in ("target", "trainable", "L2") if key in given}
        param_path = layer.param_path + ("rec/" if layer.is_recurrent else "")
        place = Place(place.path, param_path, (layer,))
        return self._made(LAYERS["batch_norm"], name, {**options, **outer, **shared}, place)

    def resolve(self, reference: str) -> Layer:
        if reference in self.layers:
            return self.layers[reference]
        if reference in self.net_dict:
            self.layers[reference] = self.build(reference, self.net_dict[reference])
            return self.layers[reference]
        prefix, colon, rest = reference.partition(":")
        if prefix == "base" and colon:
            if self.parent is None:
                raise ConfigError(f"{reference!r} reads from an outer network, but there is none")
            return self.parent.resolve(rest)
        if (prefix == "prev" and colon) or reference == ":i":
            if self.loop is None:
                raise ConfigError(f"{reference!r} can only be read in the unit of a 'rec' layer")
            return self.loop.previous(self.resolve(rest), self) if prefix else self.loop.step_index()
        if prefix == "data":
            return self.data(rest)
        if colon and prefix.partition(".")[0] == "extra":
            return self.extra(prefix).resolve(rest)
        return self._sub_output(reference)

    def data(self, key: str) -> Layer:
        """What "data:KEY" reads. For a bare "data" the key is empty."""
        assert self.parent is not None
        return self.parent.resolve(f"data:{key}" if key else "data")

    def extra(self, prefix: str) -> NetScope:
        assert self.parent is not None
        return self.parent.extra(prefix)

    def roots(self) -> Iterator[Layer]:
        """The layers that are built though nothing may read them."""
        for name, entry in self.net_dict.items():
            is_enabled = isinstance(entry, Mapping) and self._is_enabled(entry)
            if is_enabled and (_is_root(name, entry) or (self.has_losses and entry.get(_REGISTER))):
                yield self.resolve(name)

    def _is_enabled(self, entry: Mapping[str, Any]) -> bool:
        if entry.get("only_on_search") and not self.search:
            return False
        return self.mode.has_losses or not entry.get("only_on_eval")

    def _sub_output(self, reference: str) -> Layer:
        owner = reference
        while "/" in owner:
            owner = owner.rpartition("/")[0]
            if owner in self.net_dict:
                return self.resolve(owner).sub_output(reference[len(owner) + 1 :])
        message = unknown("layer", reference, [*self.net_dict, "data"])
        if self.parent and reference in self.parent.net_dict and reference != "output":
            message = f"unknown layer {reference!r}. Did you mean 'base:{reference}'?"
        raise ConfigError(message)


_OF_THE_RESULT = ("loss", "loss_opts", "loss_scale", "initial_output", "is_output_layer")


def _is_root(name: str, entry: Mapping[str, Any]) -> bool:
    return name == "output" or any(x.get("loss") or x.get("is_output_layer") for x in with_subnetworks([entry]))


class InnerScope(NetScope):
    """The net dict that `owner` holds."""

    def __init__(self, net_dict: Mapping[str, Any], owner: Layer) -> None:
        super().__init__(net_dict)
        assert isinstance(owner.scope, NetScope)
        self.owner, self.parent = owner, owner.scope
        self.inherit(owner.scope)
        self.path, self.param_path = f"{owner.scope.path}{owner.name}/", owner.param_path
        self.trainable = self.trainable and owner.common.trainable
        self.l2 += owner.common.L2 or 0.0

    def owners_input(self, name: str = "data", sources: Any = None) -> Layer:
        """The owner's sources, concatenated and after its dropout, as a layer beside the owner."""
        assert self.owner is not None and self.parent is not None
        if name not in self.layers:
            entry = {key: value for key, value in self.owner.given.items() if key.startswith("dropout")}
            entry |= {"class": "copy", "from": sources or self.owner.source_names()}
            self.layers[name] = self.parent.build(f"{self.owner.name}/{name}", entry)
        return self.layers[name]


class RootScope(NetScope):
    """The config's `network`."""

    def __init__(
        self,
        net_dict: Mapping[str, Any],
        extern_data: Mapping[str, Data],
        settings: NetworkSettings,
        mode: Mode,
        config: ConfigObject | None,
    ) -> None:
        super().__init__(net_dict)
        self.extern_data, self.mode, self.config = extern_data, mode, config
        self.behavior_version, self.default_target = settings.behavior_version or 0, settings.target
        self.training, self.search, self.has_losses = mode is Mode.TRAIN, mode is Mode.SEARCH, mode.has_losses
        self.made = []
        self.common_defaults = {key: getattr(settings, key) for key in _OF_EVERY_LAYER if getattr(settings, key)}
        self._extras: dict[str, NetScope] = {}
        entries = {name: entry for name, entry in self.net_dict.items() if isinstance(entry, Mapping)}
        self.registered = {x[_REGISTER]: name for name, x in entries.items() if isinstance(x.get(_REGISTER), str)}

    def resolve(self, reference: str) -> Layer:
        prefix, colon, name = reference.partition(":")
        if colon and prefix.partition(".")[0] == "extra":
            return self.extra(prefix).resolve(name)
        if reference in self.extern_data and reference not in ("data", *self.net_dict):
            raise ConfigError(f"unknown layer {reference!r}. Did you mean 'data:{reference}'?")
        return super().resolve(reference)

    def data(self, key: str) -> Layer:
        key = key or "data"
        if key in self.registered:
            return self.resolve(self.registered[key])
        if key not in self.extern_data:
            raise ConfigError(unknown("data key", key, [*self.extern_data, *self.registered]))
        return self.once(f"data:{key}", lambda: Input(key, self.extern_data[key], self))

    def extra(self, prefix: str) -> NetScope:
        if prefix not in self._extras:
            self._extras[prefix] = ExtraScope(self, prefix)
        return self._extras[prefix]


_REGISTER = "register_as_extern_data"
_OF_EVERY_LAYER = ("param_variational_noise", "param_dropout", "param_dropout_min_ndim")


class ExtraScope(NetScope):
    """A second build of the network's layers, on the same parameters. Under "extra.search:" they search."""

    def __init__(self, root: RootScope, prefix: str) -> None:
        own = {name.partition(":")[2]: x for name, x in root.net_dict.items() if name.startswith(f"{prefix}:")}
        super().__init__({**root.net_dict, **own})
        self.inherit(root)
        self.root, self.own, self.path = root, own, f"{prefix}:"
        self.search = root.search or "search" in prefix.split(".")
        self.has_losses = False

    def resolve(self, reference: str) -> Layer:
        reference = reference.removeprefix(self.path)
        if reference in self.net_dict and reference not in self.layers and not self._differs(reference):
            return self.root.resolve(reference)
        return super().resolve(reference)

    def data(self, key: str) -> Layer:
        return self.root.data(key)

    def extra(self, prefix: str) -> NetScope:
        return self.root.extra(prefix)

    def _differs(self, name: str) -> bool:
        """Whether the layer might depend on a search. An encoder does not, and is computed once for both builds."""
        pending, seen = [name], {name}
        while pending:
            current = pending.pop()
            if current in self.own or any(kind.differs_under_search for kind in classes_in(self.net_dict[current])):
                return True
            found = (names_in(self.net_dict[current]) & self.net_dict.keys()) - seen
            pending += found
            seen |= found
        return False
