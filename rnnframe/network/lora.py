"""Low-rank adaptation (LoRA, Hu et al., 2021): a frozen matrix W is used as W + scale * A B, and A and B are trained.

The sum is formed once in each step, before any layer runs, so that it works for every layer. Only training knows the
factors. All other tasks get weights into which they have been merged.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.core.initializers import constant, random_uniform
from rnnframe.core.params import Param
from rnnframe.errors import ConfigError, blame
from rnnframe.network.freezing import Patterns, matching, with_frozen
from rnnframe.options import Configurable, option

SUFFIXES = ("/lora_A", "/lora_B", "/lora_scale")
"""What follows a matrix's name in those of its adapter. As the scale is stored, merging needs no setting."""


class Lora(Configurable):
    """The keys of the setting `lora`."""

    option_noun = "key"

    matrices: str | Sequence[str] = option(help="Patterns for the matrices that are adapted.")
    rank: int = option(8, "The inner size of the two factors.", minimum=1)
    alpha: float | None = option(None, "Their product is scaled by alpha / rank. By default twice the rank.", minimum=0)
    also_train: str | Sequence[str] = option((), "Patterns for parameters that are trained in full.")

    @classmethod
    def of(cls, given: Patterns | Mapping[str, Any]) -> Lora:
        return cls(given if isinstance(given, Mapping) else {"matrices": given})

    def applied(self, params: Mapping[str, Param]) -> dict[str, Param]:
        """The parameters with the adapters. All others are frozen, except those of `also_train`."""
        with blame("'also_train'"):
            trained = set(matching(self.also_train, params))
        chosen = matching(self.matrices, [name for name, param in params.items() if _is_matrix(param)], "matrix")
        adapters = [each for name in chosen if name not in trained for each in self._adapter(params[name])]
        if not adapters:
            raise ConfigError("no matrix is left to adapt")
        return with_frozen(params, params.keys() - trained) | {param.name: param for param in adapters}

    def _adapter(self, matrix: Param) -> list[Param]:
        """B starts at zero, so the model starts as it was. All axes but the last count as rows, as a filter's do."""
        rows, columns = math.prod(matrix.shape[:-1]), matrix.shape[-1]
        first, second, scale = adapter_names(matrix.name)
        factor = 2.0 if self.alpha is None else self.alpha / self.rank
        return [
            Param(first, (rows, self.rank), random_uniform(-(rows**-0.5), rows**-0.5), device=matrix.device),
            Param(second, (self.rank, columns), constant(0), device=matrix.device),
            Param(scale, (), constant(factor), trainable=False),
        ]


def _is_matrix(param: Param) -> bool:
    return param.dtype == "float32" and len(param.shape) > 1 and 1 < param.shape[-1] < param.size


def adapter_names(matrix: str) -> list[str]:
    return [matrix + suffix for suffix in SUFFIXES]


def adapted(names: Collection[str]) -> list[str]:
    """Those of the names whose adapters are among them."""
    return [name for name in names if all(each in names for each in adapter_names(name))]


def adapters_among(names: Collection[str]) -> set[str]:
    return {each for name in adapted(names) for each in adapter_names(name)}


def merged(
    weights: Mapping[str, Any], matrices: Collection[str] | None = None, reshape: Callable[..., Any] = np.reshape
) -> dict[str, Any]:
    """Arrays or tensors, with the adapters of `matrices`, by default of all, added to these and left out."""
    result = dict(weights)
    for name in adapted(weights) if matrices is None else matrices:
        first, second, scale = map(result.pop, adapter_names(name))
        result[name] = result[name] + reshape((scale * first) @ second, result[name].shape)
    return result


def fitted_to(params: Mapping[str, Param], weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Merge the adapters that `params` lack, or have with another rank or scale, so that what they learnt stays."""

    def fits(first: str, _: str, scale: str) -> bool:
        is_alike = first in params and params[first].shape == weights[first].shape
        return is_alike and params[scale].initial_value(0) == weights[scale]

    return merged(weights, [name for name in adapted(weights) if not fits(*adapter_names(name))])
