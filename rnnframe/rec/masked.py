"""Layers that run only on the frames or steps that a mask selects, such as a transducer's label model."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Guess, Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place, Scope
from rnnframe.core.state import select
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.network.composite import CompositeLayer
from rnnframe.network.entries import may_read
from rnnframe.network.scopes import InnerScope
from rnnframe.options import option
from rnnframe.rec.nodes import InitialOutput, with_batch
from rnnframe.tensor.axes import Axis, find_dim
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.matching import may_pair
from rnnframe.tensor.rows import per_row
from rnnframe.tensor.selecting import entries_at, kept_entries


class Holding(Layer):
    """In a loop, keeps its output over the steps at which `mask` is false."""

    initial: InitialOutput

    def plan_holding(self) -> Data:
        mask = self.template("mask")
        if mask.dtype != "bool" or mask.dims != (BATCH,):
            raise ConfigError(f"expected a 'mask' with one flag for each sequence, found {mask}")
        self.initial.declare(with_batch(self.input))
        return with_batch(self.input)

    def link_holding(self, mask: str, held: Layer) -> None:
        """`held` is the layer whose `initial_output` counts."""
        self.initial = InitialOutput(self, held)
        self.links |= {"mask": self.scope.resolve(mask), **self.initial.links}

    def first_state(self, run: Call) -> None:
        if "output" in self.states:
            run.create_state_var("output", self.initial.value(run))

    def held(self, run: Call) -> Data:
        state = run.state_vars["output"]
        state.set_final_value(select(run["mask"].placeholder, run.raw_sources[0], state.current))
        return state.end_step()


class MaskedScope(InnerScope):
    """Holds the `unit` of a `masked_computation`. The unit has that layer's name, and resolves references as it does.

    Outside a loop, all that it reads is cut down to the masked frames.
    """

    owner: MaskedComputation

    def __init__(self, owner: MaskedComputation) -> None:
        super().__init__({}, owner)
        assert self.parent is not None
        self.path, self.param_path = f"{owner.scope.path}{owner.name}/unit:", self.parent.param_path
        if owner.reads_sequence and owner.in_loop:
            outside = owner.enclosing_loop.scope
            self.loop, self.gate = outside.loop, outside.gate

    def run_where(self, mask: Layer) -> None:
        """Let the unit's state advance only at the steps where `mask` is true, and any mask around this one too."""
        assert self.parent is not None
        if self.gate:
            both = {"class": "combine", "kind": "logical_and"}
            mask = self.parent.build(f"{self.owner.name}/gate", both, Place(sources=(self.gate, mask)))
        self.gate = mask

    def resolve(self, reference: str) -> Layer:
        assert self.parent is not None
        owner = self.owner
        if reference == "data" and owner.reads_sequence:
            return self.parent.resolve(owner.masked_from or "")
        if reference.count("base:") > self.parent.depth:  # One "base:" too many can only mean the outermost network.
            reference = reference.removeprefix("base:")
        found = self.owners_input() if reference == "data" else self.parent.resolve(reference)
        if owner.in_loop and reference == "data":
            return self.once("selected data", lambda: SelectedLabels(found, self))
        if owner.in_loop or owner.reads_sequence:
            return found
        return self.once(f"kept {reference}", lambda: KeptFrames(found, owner, self))


@register_layer_class
class MaskedComputation(Holding, CompositeLayer):
    """Runs the layer `unit` only where `mask` is true. In a loop, output and state stay as they are at other steps.

    Output: that of `unit`, and before the first true step the unit's `initial_output`.
    Outside a loop it has only the masked frames. "NAME/SUB" is a layer of the unit, masked in the same way.
    """

    layer_class = "masked_computation"
    drops_input = False

    mask: str | None = option(None, "The layer with a flag for each frame or step.")
    unit: Mapping[str, Any] = option(
        help='One layer\'s dict. It reads the sources as "data", and other layers by their usual names.'
    )
    masked_from: str | None = option(
        None, "A layer that holds just the masked frames. Outside search, `unit` runs on that whole sequence."
    )
    in_spatial_dim: Axis | None = option(None, "The axis to drop frames from. Default: the mask's time.")
    out_spatial_dim: Dim | None = option(None, "That axis with only the masked frames.")

    def __init__(self, name: str, given: Mapping[str, Any], scope: Scope, place: Place[Layer] | None = None) -> None:
        super().__init__(name, given, scope, place)
        needs_steps = scope.search or (self.in_loop and may_read(self.unit, scope.net_dict))
        self.reads_sequence = self.masked_from is not None and (self.mask is None or not needs_steps)
        if self.mask is None and not self.reads_sequence:
            raise ConfigError("expected a 'mask', or 'masked_from'")
        self.inner = MaskedScope(self)
        self.kept_time = self.out_spatial_dim or Dim.dynamic(f"{self.path}:masked:time", f"T_{self.name}")

    @property
    def holds(self) -> bool:
        return self.in_loop and not self.reads_sequence

    @functools.cached_property
    def _unit_layer(self) -> Layer:
        if self.holds:
            self.inner.run_where(self.scope.resolve(self.mask or ""))
        place: Place[Layer] = Place(param_path=self._place.param_path)
        return self.inner.build(self.name, {"from": "data", **self.unit}, place)

    def link(self) -> None:
        self.source_layers = [self._unit_layer]
        if self.holds:
            self.link_holding(self.mask or "", self._unit_layer)

    def sub_output(self, name: str) -> Layer:
        part = self._unit_layer.sub_output(name)
        return self.inner.once(f"held {name}", lambda: HeldPart(self, name, part)) if self.holds else part

    def guess(self) -> Guess | None:
        return None

    def plan(self) -> Data:
        return self.plan_holding() if "mask" in self.links else self.input

    def call(self, run: Call) -> Data:
        return self.held(run) if self.states else run.raw_sources[0]


class HeldPart(Holding):
    """What "NAME/SUB" reads of a `masked_computation` in a loop."""

    layer_class = "masked_part"

    def __init__(self, owner: MaskedComputation, name: str, part: Layer) -> None:
        super().__init__(f"{owner.name}/{name}", {}, owner.scope, Place(sources=(part,)))
        self.owner = owner

    def link(self) -> None:
        self.link_holding(self.owner.mask or "", self.source_layers[0])

    def plan(self) -> Data:
        return self.plan_holding()

    def call(self, run: Call) -> Data:
        return self.held(run)


class SelectedLabels(Layer):
    """The unit's input, with labels clipped to the valid range.

    The unit is computed at skipped steps too. There the label may be one that has no embedding, such as a blank.
    """

    layer_class = "masked_labels"

    def __init__(self, source: Layer, scope: Scope) -> None:
        super().__init__(source.name, {}, scope)
        self.source_layers = [source]

    def plan(self) -> Data:
        return self.input

    def passed_on(self) -> Layer:
        return self.source_layers[0]

    def call(self, run: Call) -> Data:
        value = run.input
        if not (value.sparse and value.sparse_dim):
            return value
        return value.replace(placeholder=tf.minimum(value.placeholder, value.sparse_dim - 1))


class KeptFrames(Layer):
    """The frames of a layer at which the mask is true. A layer without time stays as it is."""

    layer_class = "masked_frames"

    def __init__(self, source: Layer, owner: MaskedComputation, scope: Scope) -> None:
        super().__init__(source.name, {}, scope)
        self.source_layers = [source]
        self.links = {"mask": owner.scope.resolve(owner.mask or "")}
        self.kept_time, self.axis = owner.kept_time, owner.in_spatial_dim

    def plan(self) -> Data:
        mask = self.template("mask")
        frames = mask.time if self.axis is None else find_dim(mask, self.axis)
        if mask.dtype != "bool" or set(mask.dims) != {BATCH, frames}:
            raise ConfigError(f"expected a 'mask' with one flag for each frame, found {mask}")
        time = self.input.time_dim
        self.over = frames if frames in self.input.dims else time if time and may_pair(time, frames) else None
        if self.over is None:
            return self.input
        self.declare_pairs([] if self.over == frames else [(self.over, frames)])
        return with_batch(self.input).with_replaced({self.over: self.kept_time})

    def call(self, run: Call) -> Data:
        if self.over is None:
            return run.input
        source, flags = per_row(run.input, run.rows), masked(run["mask"]).placeholder
        return kept_entries(source, self.over, flags, self.kept_time, run.environment.fixed_shapes)


@register_layer_class
class Unmask(Holding):
    """Undoes `masked_computation`: each frame or step gets the latest value at which `mask` was true, at first zeros.

    Output: like the input, over the time of `mask`.
    """

    layer_class = "unmask"
    refused_options = {"skip_initial": "put the first value before the masked frames, with 'prefix_in_time'"}

    mask: Ref = option(help="The same layer as that of the `masked_computation`.")

    def link(self) -> None:
        self.source_layers = [self.scope.resolve(name) for name in self.source_names()]
        self.link_holding(self.mask, self)

    def plan(self) -> Data:
        source, self.is_held = self.source_layers[0], False
        if not self.in_loop:
            self.is_sequence = True
            return self.input.with_first(self.input.time).with_replaced({self.input.time: self.template("mask").time})
        self.is_sequence = self.input.time_dim is not None and _comes_from_sequence(source)
        if self.is_sequence:
            self.declare_state("count", Data.of([BATCH], "int32"))
            return self.input.without(self.input.time).with_first()
        self.is_held = isinstance(source, MaskedComputation) and source.links.get("mask") is self.links["mask"]
        return self.input if self.is_held else self.plan_holding()

    def call(self, run: Call) -> Data | Tensor:
        if not self.is_sequence:
            return run.input if self.is_held else self.held(run)
        flags = tf.cast(masked(run["mask"]).placeholder, tf.int32)
        if self.in_loop:
            run.state_vars["count"].set_final_value(run.state_vars["count"].read() + flags)
        counts = run.state_vars["count"].end_step().placeholder[:, None] if self.in_loop else tf.cumsum(flags, 1)
        sequence = masked(run.input).with_first(run.input.time).placeholder
        padded = tf.pad(sequence, [[0, 0], [1, 1], *[[0, 0]] * (len(sequence.shape) - 2)])
        frames = entries_at(padded, tf.minimum(counts, sizes(padded)[1] - 1))
        return frames[:, 0] if self.in_loop else frames


def _comes_from_sequence(layer: Layer) -> bool:
    """Whether the layer's time axis is that of the masked frames, and not one that each step has."""
    while not isinstance(layer, MaskedComputation) and len(layer.source_layers) == 1 and layer.in_loop:
        layer = layer.source_layers[0]
    return layer.reads_sequence if isinstance(layer, MaskedComputation) else not layer.in_loop
