"""The marks that a config can put on a dim in `out_shape`."""

from __future__ import annotations

from dataclasses import dataclass

from rnnframe.tensor.dim import Dim


@dataclass(frozen=True)
class MarkedDim:
    in_words = "a marked Dim"

    tag: Dim


class ImplicitSparseDim(MarkedDim):
    """The values are labels of this dim."""


class ImplicitDynSizeDim(MarkedDim):
    """The values are the same along this dim, usually the batch, and only an axis's lengths vary along it."""


class OptionalDim(MarkedDim):
    """The output may have this dim or lack it."""
