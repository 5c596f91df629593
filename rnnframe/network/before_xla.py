"""Layers that run before XLA's part of a step, such as a config's own augmentation of the input."""

from __future__ import annotations

from collections.abc import Collection

from rnnframe.core.layer import Layer
from rnnframe.network.graph import reachable
from rnnframe.network.plan import Plan


class BeforeXla:
    """The layers that XLA cannot compile and that no gradient passes, with all that they read."""

    def __init__(self, plan: Plan, late: Collection[Layer]) -> None:
        free: set[Layer] = set()
        for layer in plan.order:
            is_plain = not (layer.params or layer.selects_rows or layer in late or layer.output.dtype == "string")
            if is_plain and free.issuperset(layer.inputs):
                free.add(layer)
        needed = set(reachable([layer for layer in free if not layer.compiles], lambda layer: layer.inputs))
        self.layers = [layer for layer in plan.order if layer in needed]
        early = needed - set(plan.input_layers.values())
        self.results = {f"#{n}": x for n, x in enumerate(plan.order) if x in early or getattr(x, "owner", x) in early}
        """What the compiled part gets beside the batch, by keys that no data has."""
