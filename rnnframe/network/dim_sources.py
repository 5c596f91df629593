"""Finding where the lengths of a config's dims come from: an input of the network, or the layer that makes the axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rnnframe.core.layer import Layer
from rnnframe.layers.extents import Extent
from rnnframe.network.graph import reachable
from rnnframe.network.scopes import RootScope
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.size import Size, Symbol


def locate_extents(root: RootScope, layers: Sequence[Layer]) -> None:
    """Give each `Extent` among `layers` its sources. One that finds none says so when its reader is planned."""
    for extent in (layer for layer in layers if isinstance(layer, Extent) and layer.wanted.is_dynamic):
        assert isinstance(extent.wanted.size, Size)
        unknowns = sorted(extent.wanted.size.symbols, key=lambda symbol: symbol.name)
        for parts in ([extent.wanted], [Dim("spatial", Size(symbol), named=True) for symbol in unknowns]):
            sources = [source for part in parts if (source := next(_sources(root, extent, part), None))]
            if len(sources) == len(parts):
                extent.parts, extent.source_layers = parts, sources
                break


def _sources(root: RootScope, extent: Extent, dim: Dim) -> Iterator[Layer]:
    """The layers that know `dim`, the best first. Search cannot read a target, so those come last."""
    keys = [key for key, template in root.extern_data.items() if dim.among(template.dims)]
    keys.sort(key=lambda key: key != "data")
    yield from (root.data(key) for key in keys if root.extern_data[key].available_for_inference or not root.search)
    assert isinstance(dim.size, Size)
    for layer in list(root.made) if dim.is_declared else ():
        if dim in layer.named_dims() and not _waits_for(layer, dim.size.symbols):
            while layer.scope.loop and layer.scope.loop not in _loops_around(extent):
                layer = layer.scope.loop.stacked(layer)
            yield layer
    yield from (root.data(key) for key in keys)


def _waits_for(layer: Layer, unknowns: frozenset[Symbol]) -> bool:
    """Whether the layer itself needs these lengths, at least through its inputs."""
    needed = reachable([layer], lambda other: [] if other.closes_cycle else other.template_inputs)
    sizes = (other.wanted.size for other in needed if isinstance(other, Extent))
    return any(isinstance(size, Size) and size.symbols & unknowns for size in sizes)


def _loops_around(layer: Layer) -> list[object]:
    loops: list[object] = []
    scope = layer.scope
    while scope.loop:
        loops.append(scope.loop)
        scope = scope.loop.scope
    return loops
