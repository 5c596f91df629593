"""A summary of a plan: the layers that the user wrote, with their shapes, costs and places in loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError, unknown
from rnnframe.inspection.formula import Formula
from rnnframe.network import Plan
from rnnframe.network.scopes import Input
from rnnframe.rec.layer import RecLayer, loop_around
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.shape import Shape, bound
from rnnframe.tensor.size import Size

PLACES = ("before", "outside", "inside", "between", "after")
"""Where a loop's layer runs. "outside" is for a loop of which nothing has to run step by step."""
ITEM_BYTES = {"bfloat16": 2, "string": 0}
SEARCH_STATE = {"scores": "float32", "log_probs": "float32", "finished": "bool", "length": "int32"}
"""The loop variables that beam search keeps for each hypothesis, with their dtypes."""


@dataclass
class LayerSummary:
    """One layer. In a loop its shape is that of one step, and its costs are those of all steps and hypotheses."""

    layer: Layer
    shape: Shape
    params: int
    """The number of parameter values that it owns. Shared parameters are counted for one layer only."""
    shares: list[str]
    multiply_adds: Formula
    activation_bytes: Formula
    runs: bool
    place: str | None
    held: list[LayerSummary] = field(default_factory=list)
    """The layers of its unit or subnetwork."""


@dataclass
class LoopSummary:
    layer: RecLayer
    steps: int | Size
    rows: list[LayerSummary] = field(default_factory=list)
    states: dict[str, Data] = field(default_factory=dict)


class Summary:
    """`bindings` gives values to unknown sizes, by the names that shapes show."""

    def __init__(self, plan: Plan, bindings: Mapping[str, int] | None = None, optimize_loops: bool = True) -> None:
        self.plan = plan
        self.bindings = self._checked(dict(bindings)) if bindings else {}
        self._running, self._counted = set(plan.running), set[str]()
        loops = [layer for layer in plan.running if isinstance(layer, RecLayer)]
        self.loops: dict[Layer | None, LoopSummary] = {
            loop: LoopSummary(loop, bound(loop.time.size, self.bindings)) for loop in loops
        }
        self._places = {layer: place for loop in loops for layer, place in _places(loop, optimize_loops).items()}
        self._run_order = {layer: turn for turn, layer in enumerate([*plan.order, *self._places])}
        self._run_once = {layer for loop in loops for layer in loop.order.before}
        self.by_layer = {layer: self._row(layer) for layer in plan.layers if is_shown(layer)}
        self.top_rows: list[LayerSummary] = []
        for row in sorted(self.by_layer.values(), key=self._rank):
            owner = holder_of(row.layer)
            holder = self.by_layer.get(owner) if owner else None
            (holder.held if holder else self.top_rows).append(row)
        self.rows = list(_flattened(self.top_rows))
        for row in self.rows:
            if row.place:
                self.loops[loop_around(row.layer)].rows.append(row)
        for layer in self._places:
            self.loops[loop_around(layer)].states.update({f"{layer.path}/{key}": x for key, x in layer.states.items()})
        for loop in (loop for loop in loops if loop.searches):
            own = {f"{loop.path}/:{key}": Data.of([BATCH], dtype) for key, dtype in SEARCH_STATE.items()}
            self.loops[loop].states.update(own)

    @property
    def params(self) -> int:
        return sum(param.size for param in self.plan.params.values())

    @property
    def trainable_params(self) -> int:
        return sum(param.size for param in self.plan.params.values() if param.trainable)

    @property
    def multiply_adds(self) -> Formula:
        return Formula.total(row.multiply_adds for row in self.rows)

    @property
    def activation_bytes(self) -> Formula:
        return Formula.total(row.activation_bytes for row in self.rows)

    def shape(self, template: Data) -> Shape:
        return template.symbolic_shape.subs(self.bindings)

    @property
    def unbound(self) -> list[str]:
        """The names of the sizes that have no value yet. An axis that grows in a loop needs none: the steps give it."""
        layers = [row.layer for row in self.rows if row.runs]
        dims = (dim for layer in layers for dim in _dims(layer) if not self._grows(layer, dim))
        return sorted(_size_names(dims) - self.bindings.keys())

    def _checked(self, bindings: dict[str, int]) -> dict[str, int]:
        """Check the names of the bindings. If no size is called T, that name means the time axis of the main input."""
        names = _size_names(dim for layer in self.plan.layers for dim in _dims(layer))
        inputs = sorted((x for x in self.plan.layers if isinstance(x, Input)), key=lambda x: x.name != "data:data")
        times = (str(x.output.time.size) for x in inputs if x.output.time_dim and x.output.time.is_dynamic)
        if "T" in bindings and "T" not in names and (time := next(times, None)) and time not in bindings:
            bindings[time] = bindings.pop("T")
        if stray := [name for name in bindings if name not in names]:
            raise ConfigError(f"--bind: {unknown('size', stray[0], names)}")
        return bindings

    def _rank(self, row: LayerSummary) -> tuple[bool, int, int]:
        """Inputs come first, then the layers in the order in which they run, then those that do not."""
        place = PLACES.index(row.place) if row.place else 0 if row.runs else len(PLACES)
        return not isinstance(row.layer, Input), place, self._run_order.get(row.layer, 0)

    def _row(self, layer: Layer) -> LayerSummary:
        stored = {param.name: param for param in layer.params.values() if param.is_stored}
        own = [name for name in stored if name.startswith(layer.param_path) and name not in self._counted]
        self._counted.update(own)
        runs, output = layer in self._running, layer.output
        repeats = Formula.of(self._repeats(layer) if runs else 0)
        multiply_adds = layer.multiply_adds(lambda dim: self._extent(layer, dim))
        item_bytes = ITEM_BYTES[output.dtype] if output.dtype in ITEM_BYTES else np.dtype(output.dtype).itemsize
        return LayerSummary(
            layer,
            self.shape(output),
            sum(stored[name].size for name in own),
            [name for name in stored if name not in own],
            repeats * multiply_adds,
            math.prod((self._extent(layer, dim) for dim in output.dims), start=repeats * item_bytes),
            runs,
            self._places.get(layer),
        )

    def _repeats(self, layer: Layer) -> Formula:
        """How often the layer runs for one sequence."""
        count = Formula.of(layer.output.beam or 1)
        while (loop := loop_around(layer)) and loop in self.loops:
            count *= 1 if layer in self._run_once else self.loops[loop].steps
            layer = loop
        return count

    def _extent(self, layer: Layer, dim: Dim) -> Formula:
        """The size of `dim` for the costs. An axis that grows in a loop counts with its final size."""
        grows = self._grows(layer, dim)
        return Formula.of(self.loops[loop_around(layer)].steps if grows else bound(dim.size, self.bindings))

    def _grows(self, layer: Layer, dim: Dim) -> bool:
        loop = self.loops.get(loop_around(layer))
        return loop is not None and dim.is_dynamic and loop.layer.order.grows(Data.of([dim]))


def is_shown(layer: Layer) -> bool:
    """Whether the summary lists this layer. Helpers that the planner inserts, such as sub-outputs, are left out."""
    holder = holder_of(layer)
    is_unit = holder is not None and layer.name == holder.name and layer in holder.source_layers
    is_written = layer.name in getattr(layer.scope, "net_dict", ()) or is_unit
    return is_written or isinstance(layer, Input) or bool(layer.params)


def holder_of(layer: Layer) -> Layer | None:
    return getattr(layer.scope, "owner", None)


def _dims(layer: Layer) -> list[Dim]:
    return [dim for template in (layer.output, *layer.states.values()) for dim in template.dims]


def _size_names(dims: Iterable[Dim]) -> set[str]:
    sizes = {dim.size for dim in dims}
    return {symbol.name for size in sizes if isinstance(size, Size) for symbol in size.symbols}


def _flattened(rows: list[LayerSummary]) -> Iterator[LayerSummary]:
    for row in rows:
        yield row
        yield from _flattened(row.held)


def _places(loop: RecLayer, optimize_loops: bool) -> dict[Layer, str]:
    order = loop.order
    places = dict.fromkeys(order.before, "before")
    optimizes = optimize_loops if loop.optimize_move_layers_out is None else loop.optimize_move_layers_out
    if loop.searches or not optimizes:
        return places | dict.fromkeys(order.body, "inside")
    stepwise = [index for index, stage in enumerate(order.stages) if stage.stepwise]
    for index, stage in enumerate(order.stages):
        if not stepwise or stage.stepwise:
            place = "inside" if stage.stepwise else "outside"
        else:
            place = "before" if index < stepwise[0] else "after" if index > stepwise[-1] else "between"
        places |= dict.fromkeys(stage.layers, place)
    return places
