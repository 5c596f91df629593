"""What planning finds out about one layer: a frozen record, and the draft in which it is collected."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from rnnframe.core.params import Param
from rnnframe.tensor.align import Concatenation
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.matching import Pair

DerivedDim = tuple[Dim, Callable[[Any], Any]]
"""The dim that another was derived from, and the function that gives the new lengths from its lengths."""


@dataclass(frozen=True)
class LayerPlan:
    output: Data
    params: Mapping[str, Param]
    states: Mapping[str, Data]
    sub_outputs: Mapping[str, Data]
    pairs: tuple[Pair, ...]
    """Dims of different inputs that the layer treats as one axis. Each batch is checked for equal lengths."""
    derived: Mapping[Dim, DerivedDim]
    concatenation: Concatenation | None
    """How the sources are joined, if the layer reads several as one input."""
    feeds_back: bool
    """Whether the layer depends on its own earlier output, other than through a `choice`."""


@dataclass
class PlanDraft:
    """What a layer's `plan` has declared so far. The fields are those of `LayerPlan`."""

    feeds_back: bool = False
    stated: Data | None = None
    """The template that a subclass's own `get_out_data_from_opts` gave."""
    output: Data | None = None
    params: dict[str, Param] = field(default_factory=dict)
    states: dict[str, Data] = field(default_factory=dict)
    sub_outputs: dict[str, Data] = field(default_factory=dict)
    pairs: list[Pair] = field(default_factory=list)
    derived: dict[Dim, DerivedDim] = field(default_factory=dict)
    concatenation: Concatenation | None = None

    def frozen(self, output: Data) -> LayerPlan:
        return LayerPlan(
            output,
            MappingProxyType(self.params),
            MappingProxyType(self.states),
            MappingProxyType(self.sub_outputs),
            tuple(self.pairs),
            MappingProxyType(self.derived),
            self.concatenation,
            self.feeds_back,
        )
