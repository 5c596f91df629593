"""Each new node goes through the planner at once, so that a mistake raises at the line that made it.

Only the node itself is planned: what it reads stands there as a finished template.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from rnnframe.blocks.context import place_of
from rnnframe.blocks.graph import Applied, Loop, Node, PartOf, ancestors, enclosing, mapped
from rnnframe.blocks.writing import BEHAVIOR_VERSION, NetDictWriter
from rnnframe.core.activations import Activation
from rnnframe.core.initializers import initializer
from rnnframe.core.layer import Layer, TemplateOnly
from rnnframe.core.registry import LAYERS
from rnnframe.core.scope import Scope
from rnnframe.errors import ConfigError, UserError
from rnnframe.layers.nn.recurrent import RnnCell
from rnnframe.losses import LOSSES
from rnnframe.losses.as_layers import LossLayer
from rnnframe.network import Mode, NetworkSettings
from rnnframe.network.composite import CompositeLayer
from rnnframe.network.network import link_all
from rnnframe.network.scopes import NetScope, RootScope
from rnnframe.network.templates import plan_templates
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim

_SETTINGS = NetworkSettings({"behavior_version": BEHAVIOR_VERSION})
_LOOP, _STEPS = "#loop", "#steps"
_OWN_MARKS = re.compile(rf"{_LOOP}/|(?<![\w.-])#\d+/|#\d+")


def names_its_sources(kind: type[Layer]) -> bool:
    """Whether an option of the class's own takes the place of `from`, as the pairs of `concat` do."""
    return "from" in kind.spellings()


class _SomeValue(str):
    """Stands for a value where a net dict has a layer's name."""

    def __repr__(self) -> str:
        return "a value of blocks"


def check_options(layer_class: str, options: Mapping[str, Any]) -> None:
    """What can be refused before any input is known."""
    entry = mapped(dict(options), lambda value: _SomeValue("input") if isinstance(value, Node) else value)
    try:
        sources: dict[str, Any] = {} if names_its_sources(LAYERS[layer_class].variant(entry)) else {"from": []}
        layer = _Sketch({}, {}, Mode.FORWARD).build("block", {**sources, **entry, "class": layer_class})
        if layer.common.loss:
            LOSSES[layer.common.loss](layer, layer)
        _check_names(layer)
    except UserError as error:
        error.place = None
        raise


def _check_names(layer: Layer) -> None:
    """A layer looks these up only when it is planned, which an input of unknown shape puts off."""
    for key in layer.options():
        if isinstance(value := getattr(layer, key), str) and key.endswith("activation"):
            Activation(value)
        elif isinstance(value, str) and key.endswith(("weights_init", "bias_init")):
            initializer(value)
    if isinstance(layer, RnnCell):
        layer.sub_output_names()


def plan_node(node: Applied) -> None:
    """Give `node`, and for a loop the nodes of its step, their layers. That needs the shapes of all that they read."""
    writer = _SketchWriter(node)
    net_dict = writer.sketch()
    if any(other.layer is None for other in writer.outside.values()):
        return
    try:
        for mode in (Mode.TRAIN, Mode.FORWARD):  # a loss may name a target that is not known here
            scope = _Sketch(net_dict, writer.outside, mode, writer.path)
            scope.resolve(_LOOP if node.loop else writer.names[node])
            link_all(scope)
            if not scope.reads_unknown:
                _keep_layers(writer, plan_templates(scope.made))
                return
    except UserError as error:
        if layer_place := re.fullmatch(r"layer '([^:]*).*'", error.place or ""):
            culprit = writer.by_path().get(layer_place[1], node)
            error.place = place_of(culprit.name, culprit.line)
        error.message = _OWN_MARKS.sub("", error.message)
        raise


def plan_part(node: PartOf) -> None:
    owner = node.owner.layer
    if owner is None or not isinstance(owner.scope, NetScope):
        return
    made = owner.scope.made
    linked = len(made)
    try:
        part = owner.sub_output(node.name)
        while linked < len(made):
            made[linked].link()
            linked += 1
        plan_templates([part])
    except UserError as error:
        error.place, error.message = None, _OWN_MARKS.sub("", error.message)
        raise
    node.layer = part


def _keep_layers(writer: _SketchWriter, layers: list[Layer]) -> None:
    nodes = writer.by_path()
    shapes: dict[Applied, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for layer in layers:
        if node := nodes.get(layer.path.removesuffix(":before_batch_norm")):
            node.layer = layer
            own = {"value" if key == layer.name else key: param.shape for key, param in layer.params.items()}
            shapes[node].update(own)
    for node, found in shapes.items():
        if node.identity is None or node.layer is None or isinstance(node.layer, CompositeLayer | LossLayer):
            continue
        if node.identity.shapes not in (None, found):
            error = ConfigError(
                f"applying a block again shares its parameters, which have the shapes {node.identity.shapes}, "
                f"but this input needs {found}. Use clone() for fresh ones"
            )
            error.place = place_of(node.name, node.line)
            raise error
        node.identity.shapes = found


class _SketchWriter(NetDictWriter):
    """Writes one node. A node of a loop's step is put into a loop of its own, so that it is planned for one step."""

    def __init__(self, node: Applied) -> None:
        self.node, self.outside = node, dict[str, Node]()
        self.own = set(ancestors([node], self._is_own))
        super().__init__(sorted(self.own, key=lambda other: other.serial), {}, node.loop)
        # The dims that a layer makes are told apart by its path.
        self.path = f"#{node.serial}/"
        texts: list[Any] = []
        mapped(node.options, texts.append)
        if any(isinstance(text, str) and self.names[node] in text for text in texts):
            self.names[node] = _marked(node)  # an option may mean a hand-written layer of that name
        self.param_owners = {}

    def sketch(self) -> dict[str, Any]:
        entries = self.net_dict(self.node.loop)
        if self.node.loop is None:
            return entries
        unit = {**entries, "output": {"class": "copy", "from": self.names[self.node]}}
        return {_LOOP: {"class": "rec", "from": _STEPS, "unit": unit}}

    def reference(self, node: Node, reader: Loop | None) -> str:
        if self._is_own(node):
            return super().reference(node, reader)
        self.outside[_marked(node)] = node
        return "base:" * (len(enclosing(reader)) - len(enclosing(self.node.loop)[1:])) + _marked(node)

    def target(self, node: Node, reader: Loop | None) -> str:
        return super().target(node, reader) if self._is_own(node) else f"layer:{self.reference(node, reader)}"

    def by_path(self) -> dict[str, Applied]:
        start = f"{self.path}{_LOOP}/" if self.node.loop else self.path
        return {start + self.reference(node, self.node.loop): node for node in self.layers}

    def _is_own(self, node: Node) -> bool:
        unit = self.node.unit
        return node is self.node or (unit is not None and unit.loop in enclosing(node.loop))


def _marked(node: Node) -> str:
    """A name that no other node and no hand-written layer has."""
    return f"{re.sub('[:/]', '_', node.name) or 'data'}#{node.serial}"


class _Sketch(RootScope):
    def __init__(self, net_dict: Mapping[str, Any], outside: Mapping[str, Node], mode: Mode, path: str = "") -> None:
        super().__init__(net_dict, {}, _SETTINGS, mode, None)
        self.path, self.reads_unknown = path, False
        self.layers = {name: _Finished(name, node.layer, self) for name, node in outside.items() if node.layer}
        self.layers[_STEPS] = TemplateOnly(_STEPS, Data.of([BATCH, Dim.dynamic("steps", "steps")], "int32"))

    def resolve(self, reference: str) -> Layer:
        if reference in self.layers or reference in self.net_dict:
            return super().resolve(reference)
        self.reads_unknown = True  # a hand-written layer or a data key, given by its name
        return self.layers[_STEPS]


class _Finished(TemplateOnly):
    """Stands for a layer that an earlier line has planned, and for its sub-outputs."""

    def __init__(self, name: str, layer: Layer, scope: Scope) -> None:
        super().__init__(name, layer.output, scope)
        self.layer = layer

    def original(self) -> Layer:
        return self.layer

    def offered(self, name: str) -> Layer | None:
        part = self.layer.find_sub_output(name)
        if part and not part.is_planned:
            plan_templates([part])
        return part and _Finished(f"{self.name}/{name}", part, self.scope)
