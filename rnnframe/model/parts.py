"""The part of `Model` that lends its network and its weights to another model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from rnnframe.blocks import Block, LayerBlock
from rnnframe.deploy.describing import all_weights, described
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import ConfigError, unknown
from rnnframe.model.running import RunnableModel
from rnnframe.network import Mode
from rnnframe.network.graph import reachable

_OF_A_LOSS = ("loss", "loss_opts", "loss_scale")


class PretrainedParts(RunnableModel):
    _source = ""
    """What `Model.load` read, as long as the weights are those."""

    @property
    def network(self) -> dict[str, Any]:
        """A copy of the net dict, to change and to use with the setting `pretrained`."""
        return _copied(self._stage.layers)

    def block(self, layer: str = "encoder", name: str = "pretrained") -> Block:
        """The layers from `data` up to `layer`, as a block. The setting `pretrained` gives it its weights."""
        network = self.network
        if layer not in network:
            raise ConfigError(unknown("layer", layer, network))
        last = self._network.plan(Mode.FORWARD, [layer]).output_layers[layer]
        needed = reachable([last], lambda each: [*each.requires, *each.param_lenders])
        names = {each.path.partition("/")[0] for each in needed}
        if "output" in names and layer != "output":
            raise ConfigError(f"{layer!r} reads the layer 'output', so it cannot be the result of a block")
        inner = {
            own: {key: value for key, value in entry.items() if key not in _OF_A_LOSS}
            for own, entry in network.items()
            if own in names
        }
        inner.setdefault("output", {"class": "copy", "from": layer})
        return LayerBlock("subnetwork", inner, from_pretrained=True, name=name)

    def _as_pretrained(self) -> ModelDescription:
        """The model as the setting `pretrained` takes it."""
        given, current = self._given, self._parameters.numpy()
        weights = all_weights(self._stage, given, self._origin, current) if current or given is None else given
        model = described(self._experiment, self._stage, weights, self._global_step)
        return dataclasses.replace(model, source=self._source)


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value
