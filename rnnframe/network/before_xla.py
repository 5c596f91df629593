"""Layers that run before XLA's part of a step, such as a config's own augmentation of the input."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from rnnframe.core.layer import Layer
from rnnframe.network.graph import reachable
from rnnframe.network.plan import Plan


@dataclasses.dataclass(frozen=True)
class BeforeXla:
    """The layers that XLA cannot compile and that no gradient passes, with all that they read."""

    layers: Sequence[Layer] = ()
    results: Mapping[str, Layer] = dataclasses.field(default_factory=dict)
    """The layers whose values are passed to the compiled part along with the batch, by keys that no data key equals."""

    @classmethod
    def of(cls, plan: Plan, after_xla: Collection[Layer]) -> BeforeXla:
        movable: set[Layer] = set()
        for layer in plan.order:
            is_plain = not (layer.params or layer.selects_rows or layer in after_xla or layer.output.dtype == "string")
            if is_plain and movable.issuperset(layer.inputs):
                movable.add(layer)
        needed = set(reachable([layer for layer in movable if not layer.compiles], lambda layer: layer.inputs))
        early = needed - set(plan.input_layers.values())
        results = {f"#{n}": x for n, x in enumerate(plan.order) if x in early or getattr(x, "owner", x) in early}
        return cls([layer for layer in plan.order if layer in needed], results)
