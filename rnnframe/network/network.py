"""`Network`: a net dict with its inputs, planned once for each mode."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.core.params import Param
from rnnframe.core.scope import ConfigObject
from rnnframe.errors import ConfigError, blame
from rnnframe.losses import LOSSES
from rnnframe.losses.base import LossError
from rnnframe.network.dim_sources import locate_extents
from rnnframe.network.freezing import matching, with_frozen
from rnnframe.network.graph import ordered, reachable
from rnnframe.network.initial_values import plan_initial_values
from rnnframe.network.lora import Lora
from rnnframe.network.parameter_sharing import link_lenders, share_params
from rnnframe.network.plan import Mode, Plan, PlannedLoss
from rnnframe.network.scopes import ExtraScope, Input, NetScope, RootScope
from rnnframe.network.settings import NetworkSettings
from rnnframe.network.templates import blame_layer, plan_beams, plan_templates
from rnnframe.registry import own_classes, visible_classes
from rnnframe.tensor.data import Data

LIKELIHOOD = ":likelihood"


class Network:
    """`config` is the config file's object, which the config's own code can ask for."""

    def __init__(
        self,
        net_dict: Mapping[str, Any],
        extern_data: Mapping[str, Any],
        settings: NetworkSettings | None = None,
        config: ConfigObject | None = None,
    ) -> None:
        self.net_dict = net_dict
        self.settings = settings or NetworkSettings()
        self.config = config
        self._classes = visible_classes() | getattr(config, "classes", {})
        """A class that is registered later under the same name is for later networks."""
        self.extern_data = {key: self._template(key, entry) for key, entry in extern_data.items()}
        self._plans: dict[tuple[Mode, tuple[str, ...], bool], Plan] = {}
        self._guide: object = None

    def guided(self, guide: object, further_layers: Mapping[str, Any], guests: Iterable[Network] = ()) -> Network:
        """A copy with further entries in its net dict, whose layers see `guide` in their scope.

        It also knows the classes of `guests`, whose layers the guide adds.
        """
        other = copy.copy(self)
        other._classes = {key: kind for network in (*guests, self) for key, kind in network._classes.items()}
        other.net_dict, other._guide, other._plans = {**self.net_dict, **further_layers}, guide, {}
        return other

    def plan(self, mode: Mode, layers: Sequence[str] = (), likelihoods: bool = False) -> Plan:
        """The plan that computes the mode's losses, if it has any, and the outputs of `layers`.

        With `likelihoods`, a smoothed loss gets a plain twin of weight 0, whose name ends in `LIKELIHOOD`.
        """
        key = (mode, tuple(layers), likelihoods)
        if key not in self._plans:
            with own_classes(self._classes):
                self._plans[key] = self._planned(mode, layers, likelihoods)
        return self._plans[key]

    def _template(self, key: str, entry: Any) -> Data:
        if isinstance(entry, Data):
            return entry.copy_template()
        with blame(f"data key {key!r}"):
            if not isinstance(entry, Mapping):
                raise ConfigError(f"expected a dict such as {{'dim': 40}}, found {entry!r:.80}")
            return Data(**{"available_for_inference": key != self.settings.target, **entry, "name": f"data:{key}"})

    def _planned(self, mode: Mode, requested: Sequence[str], likelihoods: bool) -> Plan:
        root = RootScope(self.net_dict, self.extern_data, self.settings, mode, self.config)
        root.guide = self._guide
        outputs = {name: root.resolve(name) for name in requested}
        if not [*root.roots(), *outputs]:
            raise ConfigError("the network has no layer named 'output', and none with a loss")
        losses = link_all(root, likelihoods)
        layers = plan_templates([*root.made, *outputs.values()])
        plan_initial_values(layers)
        params = self._for_training(share_params(layers)) if mode is Mode.TRAIN else share_params(layers)
        wanted = [node for loss in losses.values() for node in (loss.value, loss.error) if node]
        wanted += [*outputs.values(), *(outside_loops(layer) for layer in layers if layer.has_effect)]
        needed = set(reachable(wanted, lambda layer: layer.requires))
        running = [layer for layer in layers if layer in needed]
        for layer in sorted(running, key=lambda layer: -layer.scope.depth):
            with blame_layer(layer):
                layer.schedule(needed)
        plan_beams(layers)  # A loop's beam is that of its last choice, which only its schedule tells.
        for layer in layers:
            layer.seal()
        inputs: dict[str, Layer] = {layer.key: layer for layer in running if isinstance(layer, Input)}
        if mode is Mode.SEARCH and not any(layer.peeks_at_targets for layer in running):
            _refuse_targets(inputs.values(), running)
        order = ordered((layer for layer in running if not layer.in_loop), lambda layer: layer.inputs)
        return Plan(mode, layers, running, order, params, inputs, outputs, losses)

    def _for_training(self, params: dict[str, Param]) -> dict[str, Param]:
        with blame("setting 'freeze'"):
            params = with_frozen(params, matching(self.settings.freeze, params))
        with blame("setting 'lora'"):
            return Lora.of(self.settings.lora).applied(params) if self.settings.lora else params


def outside_loops(layer: Layer) -> Layer:
    """The layer's values in all steps."""
    while layer.in_loop:
        layer = layer.enclosing_loop.stacked(layer)
    return layer


def link_all(root: RootScope, likelihoods: bool = False) -> dict[str, PlannedLoss]:
    losses: dict[str, PlannedLoss] = {}
    linked = 0
    while linked < len(root.made):
        start = linked
        for layer in itertools.islice(root.made, start, None):  # The list grows as references are resolved.
            linked += 1
            with blame_layer(layer):
                layer.link()
                link_lenders(layer)
                if layer.has_effect:
                    outside_loops(layer)
                if layer.common.loss:
                    losses |= _link_loss(layer, likelihoods)
        locate_extents(root, root.made[start:])
    return losses


def _link_loss(layer: Layer, likelihoods: bool) -> dict[str, PlannedLoss]:
    scope, common = layer.scope, layer.common
    assert isinstance(scope, NetScope)
    kind = LOSSES[common.loss]
    defined_for_extra = isinstance(scope, ExtraScope) and layer.name in scope.own and scope.mode.has_losses
    if not (scope.has_losses or defined_for_extra) or (common.loss_only_on_non_search and scope.search):
        return {}
    scored = scope.loop.stacked(layer) if scope.loop and kind.over_sequence else layer
    loss = kind(layer, scored)
    nodes = [loss if loss.has_value else None, LossError(loss) if loss.has_error else None]
    scope.add(loss)
    value, error = (node and outside_loops(node if node is loss else scope.add(node)) for node in nodes)
    scale = loss.scale * (1.0 if common.loss_scale is None else common.loss_scale)
    planned = {layer.path: PlannedLoss(value, error, scale, loss.use_normalized_loss)}
    if likelihoods and (options := loss.likelihood_options) is not None:
        twin = outside_loops(scope.add(kind(layer, scored, options)))
        planned[layer.path + LIKELIHOOD] = PlannedLoss(twin, None, 0.0, False)
    return planned


def _refuse_targets(inputs: Iterable[Layer], running: Sequence[Layer]) -> None:
    for source in inputs:
        readers = [layer for layer in running if source in layer.inputs]
        if readers and not source.output.available_for_inference:
            with blame_layer(readers[0]):
                raise ConfigError(
                    f"search cannot read {source.path!r}, which is a target. "
                    "If it is known at search time, set 'available_for_inference' in its 'extern_data' entry"
                )
