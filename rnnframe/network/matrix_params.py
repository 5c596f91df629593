"""Which stored parameters are the weights of a `Matrix`, and which of their axes runs over its outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rnnframe.core.overrides import is_overridden
from rnnframe.network.plan import Plan


def output_axes(plans: Iterable[Plan]) -> dict[str, int]:
    """By checkpoint name. A matrix that any layer uses transposed, as a tied embedding is, has its outputs in rows."""
    found: dict[str, int] = {}
    for plan in plans:
        for name, axis in _uses(plan):
            found[name] = min(axis, found.get(name, axis))
    return found


def _uses(plan: Plan) -> Iterator[tuple[str, int]]:
    """The matrices are the parameters with two axes of the layers that define `matrices`."""
    for layer in plan.layers:
        if not is_overridden(type(layer), "matrices"):
            continue
        for param in layer.params.values():
            if len(param.shape) != 2 or param.dtype != "float32" or param.is_statistic:
                continue
            axis = 0 if param.feature_axes and param.feature_axes[1] == 0 else 1
            if param.name in plan.params:
                yield param.name, axis
            # RETURNN's configs tie an embedding with a `custom` function that transposes it.
            for name in param.derived_from:
                if name != param.name and name in plan.params and plan.params[name].shape == param.shape[::-1]:
                    yield name, 1 - axis
