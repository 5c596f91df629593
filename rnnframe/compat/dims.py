"""RETURNN's names for dims. Its class `Dim` is a constructor of ours."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from rnnframe.datasets import open_vocabulary
from rnnframe.errors import ConfigError
from rnnframe.tensor.dim import BATCH, SINGLE_STEP, Dim
from rnnframe.tensor.marked_dims import ImplicitDynSizeDim, ImplicitSparseDim, OptionalDim


class _MakesDims(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Dim)


class DimensionTag(metaclass=_MakesDims):
    """Calling it gives a `Dim`."""

    class Types(enum.StrEnum):
        Unspecified = "unspecified"
        Batch = "batch"
        Spatial = "spatial"
        Time = "spatial"
        Feature = "feature"

    def __new__(  # type: ignore[misc]
        cls,
        dimension: int | None = None,
        *,
        kind: Any = None,
        description: str | None = None,
        name: str | None = None,
        match_priority: int = 0,
        vocab: Any = None,
        auto_generated: bool = False,
        dyn_size_ext: Any = None,
        derived_from_tag: Dim | None = None,
    ) -> Dim:
        """The last two arguments say where lengths will come from, which the layer that makes the axis decides here."""
        if kind is cls.Types.Batch:
            return BATCH
        name = description or name or ""
        if dimension is None and vocab is not None:
            dimension = len(open_vocabulary(vocab))
        if dimension is not None and not (hasattr(dimension, "__index__") and dimension >= 0):
            raise ConfigError(f"expected a size or None as the 'dimension' of {name!r}, found {dimension!r:.80}")
        if dimension is None:
            dim = Dim.spatial(name)
        else:
            dim = (Dim.feature if kind is cls.Types.Feature else Dim.spatial)(name, int(dimension))
        return dataclasses.replace(dim, priority=match_priority, vocab=vocab, named=not auto_generated)


def _of_kind(kind: DimensionTag.Types) -> Any:
    return lambda description, dimension=None, **more: DimensionTag(
        dimension, kind=kind, description=description, **more
    )


DIM_NAMES = {
    "Dim": DimensionTag,
    "DimensionTag": DimensionTag,
    "DimTypes": DimensionTag.Types,
    "SpatialDim": _of_kind(DimensionTag.Types.Spatial),
    "FeatureDim": _of_kind(DimensionTag.Types.Feature),
    "batch_dim": BATCH,
    "single_step_dim": SINGLE_STEP,
    **{mark.__name__: mark for mark in (ImplicitSparseDim, ImplicitDynSizeDim, OptionalDim)},
}
