"""Finds the parameters with a row or a column for each label of a data key, such as embeddings and output layers."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

from rnnframe.core.layer import Layer
from rnnframe.core.params import Param
from rnnframe.losses import LOSSES
from rnnframe.network.plan import Plan
from rnnframe.network.scopes import Input
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


class LabelAxis(NamedTuple):
    """Along `axis`, the entries from `start` on stand for the labels of the data key `key`."""

    axis: int
    start: int
    key: str


def label_axes(plan: Plan, extern_data: dict[str, Data]) -> dict[str, list[LabelAxis]]:
    """By checkpoint name, for the parameters that have any."""
    keys = _LabelKeys(plan, extern_data)
    found: dict[str, set[LabelAxis]] = collections.defaultdict(set)
    for layer in plan.layers:
        for param in layer.params.values():
            if param.name in plan.params:
                found[param.name].update(_axes_of(layer, param, keys))
    return {name: sorted(axes) for name, axes in found.items() if axes}


def _axes_of(layer: Layer, param: Param, keys: _LabelKeys) -> Iterator[LabelAxis]:
    shape = param.shape
    if _is_variable(layer):
        dims = layer.output.dims[len(layer.output.dims) - len(shape) :]
        yield from (LabelAxis(axis, 0, keys.by_dim[dim]) for axis, dim in enumerate(dims) if dim in keys.by_dim)
        return
    if not param.name.startswith(layer.param_path):
        return  # It is borrowed, perhaps transposed, and its owner tells its axes.
    inputs, outputs = param.feature_axes or (len(shape) - 2, len(shape) - 1)
    if outputs is not None and outputs >= 0 and shape[outputs] == layer.output.dim and (key := keys.of(layer)):
        yield LabelAxis(outputs, 0, key)
    sources = [part for source in layer.source_layers for part in source.concatenated_layers()]
    widths = [source.output.dim or 0 for source in sources]
    if inputs is not None and inputs >= 0 and (param.feature_axes or shape[inputs] == sum(widths)):
        for number, source in enumerate(sources):
            if key := keys.of(source):
                yield LabelAxis(inputs, sum(widths[:number]), key)


def _is_variable(layer: Layer) -> bool:
    """Whether the layer's output is its one parameter."""
    sizes = tuple(dim.dimension for dim in layer.output.dims)
    shapes = [param.shape for param in layer.params.values()]
    return not layer.template_inputs and len(shapes) == 1 and sizes[len(sizes) - len(shapes[0]) :] == shapes[0]


class _LabelKeys:
    """The data key whose labels a layer holds or scores. Scores may have one more class at the end, such as a blank."""

    def __init__(self, plan: Plan, extern_data: dict[str, Data]) -> None:
        self._sizes = {key: template.dim for key, template in extern_data.items()}
        self.by_dim: dict[Dim, str] = {}
        for layer in plan.layers:
            for dim, key in self._stated(layer):
                if dim and key and self._fits(dim.dimension, key):
                    self.by_dim.setdefault(dim, key)
        groups = [group for layer in plan.layers if len(group := _combined_features(layer)) > 1]
        for _ in groups:  # Each round passes the keys on through at least one more layer.
            for group in groups:
                if key := next((self.by_dim[dim] for dim in group if dim in self.by_dim), None):
                    self.by_dim = dict.fromkeys(group, key) | self.by_dim

    def of(self, layer: Layer) -> str | None:
        if layer.output.sparse:
            return self._of_labels(layer, set())
        return self.by_dim.get(layer.output.feature_dim) if layer.output.feature_dim else None

    def _fits(self, size: int | None, key: str) -> bool:
        return (classes := self._sizes.get(key)) is not None and size in (classes, classes + 1)

    def _of_labels(self, layer: Layer, seen: set[Layer]) -> str | None:
        if layer in seen or not layer.output.sparse:
            return None
        seen.add(layer)
        key = layer.key if isinstance(layer, Input) else layer.common.target_key
        if key not in self._sizes:
            key = next(filter(None, (self._of_labels(other, seen) for other in layer.template_inputs)), None)
        return key if key and self._fits(layer.output.dim, key) else None

    def _stated(self, layer: Layer) -> Iterator[tuple[Dim | None, str | None]]:
        """The dims that this layer compares with labels, or indexes by them."""
        features, common = layer.output.feature_dim, layer.common
        if isinstance(layer, Input):
            yield features, layer.key
        if common.loss and LOSSES[common.loss].needs_target:  # Outside training, no layer stands for the loss.
            yield features, common.target_key or layer.scope.default_target
        if layer.params:
            yield features, common.target_key
        elif layer.net_option is None and not layer.is_recurrent:
            if target := layer.links.get("target") or layer.template_links.get("target"):
                yield from ((source.feature_dim, self.of(target)) for source in layer.sources)
            labels = next(filter(None, (self._of_labels(other, set()) for other in layer.inputs)), None)
            for table in filter(_is_variable, layer.inputs):
                yield from ((dim, labels) for dim in table.output.dims if dim not in layer.output.dims)


def _combined_features(layer: Layer) -> set[Dim]:
    """The feature dims that a layer combines entry by entry, as when it adds a language model's scores to others."""
    own = layer.output.feature_dim
    dims = {source.feature_dim for source in layer.sources if source.feature_dim and source.dim == layer.output.dim}
    return dims if own in dims and layer.net_option is None and not layer.is_recurrent else set()
