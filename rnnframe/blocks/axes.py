"""Translates axis numbers. Blocks count axes batch first, while a net dict uses RETURNN's order, maybe time first."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data


def axis_name(template: Data | None, index: int) -> str:
    """How a net dict names the axis at `index` of a value's shape."""
    if template is None:
        return "B" if index == 0 else f"except_batch:{index - (index > 0)}"
    dims = template.result_dims
    if not -len(dims) <= index < len(dims):
        raise ConfigError(f"there is no axis {index} in {template}")
    roles = {template.feature_dim: "F", template.time_dim: "T", template.batch_dim: "B"}
    return roles.get(dims[index]) or f"except_batch:{template.without(template.batch_dim).axis(dims[index])}"


def missing_axes(template: Data, operands: Sequence[Data]) -> int:
    """How many axes of size 1 to prepend to a value without a batch axis, so that it broadcasts as in NumPy."""
    widest = max((x.result_dims for x in operands), key=len)
    skipped = [dim.size for dim in widest[: len(widest) - len(template.dims)] if dim.is_static]
    is_ambiguous = any(dim.size in skipped or dim.size == 1 for dim in template.result_dims[:-1])
    return len(skipped) if is_ambiguous and not template.batch_dim else 0


def unit_axes(template: Data, operands: Sequence[Data]) -> tuple[dict[str, int], list[str]]:
    """For broadcasting as NumPy does: how often to repeat each axis of size 1, and those to drop.

    An axis of size 1 is dropped if it lines up with the batch or a time axis. Operands with a batch axis are lined up
    by position only if their ranks are equal, because [B, F] and [B, T, F] are matched by the roles of their axes. If
    only the feature axis has size 1, the layer broadcasts it itself.
    """
    rank = max(len(x.dims) for x in operands)
    lined_up = [x.result_dims for x in operands if len(x.dims) == rank or not x.batch_dim]
    is_ambiguous = any(len(dims) < rank or 1 in (dim.size for dim in dims[:-1]) for dims in lined_up)
    if not is_ambiguous or template.result_dims not in lined_up:
        return {}, []
    multiples, dropped = {}, []
    for index in range(-len(template.dims), 0):
        sizes = {dims[index].dimension for dims in lined_up if -index <= len(dims)} - {1}
        if template.result_dims[index].size == 1 and len(sizes) == 1:
            if size := sizes.pop():
                multiples[axis_name(template, index)] = size
            else:
                dropped.append(axis_name(template, index))
    return multiples, dropped
