"""Losses and errors summed over batches, and their names in logs and in the learning-rate file."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable

from rnnframe.network import Plan
from rnnframe.network.network import LIKELIHOOD

LARGEST_EXPONENT = 700.0


@dataclasses.dataclass
class ScoreTotals:
    """Sums by layer. `counts` holds what they are divided by, such as the number of target frames."""

    losses: dict[str, float] = dataclasses.field(default_factory=dict)
    errors: dict[str, float] = dataclasses.field(default_factory=dict)
    counts: dict[str, float] = dataclasses.field(default_factory=dict)

    def add(self, other: ScoreTotals) -> None:
        for sums, more in zip(vars(self).values(), vars(other).values(), strict=True):
            sums.update({layer: sums.get(layer, 0.0) + value for layer, value in more.items()})

    def loss(self) -> float:
        """The sum of all mean losses."""
        return sum(self._mean(self.losses[layer], layer) for layer in _without_twins(self.losses))

    def scores(self, dataset: str, with_exp: bool = False) -> dict[str, float]:
        means = {}
        for layer in _without_twins(self.losses):
            means[f"{dataset}_score_{layer}"] = self._mean(self.losses[layer], layer)
            if with_exp:
                plain = layer + LIKELIHOOD if layer + LIKELIHOOD in self.losses else layer
                mean = self._mean(self.losses[plain], plain)
                means[f"{dataset}_score_{layer}:exp"] = math.exp(mean) if not mean > LARGEST_EXPONENT else math.inf
        means |= {f"{dataset}_error_{layer}": self._mean(total, layer) for layer, total in self.errors.items()}
        return {key: means[full] for key, full in _keys(dataset, self.losses, self.errors, with_exp).items()}

    def _mean(self, total: float, layer: str) -> float:
        return total / (self.counts[layer] or 1.0)


def as_json(value: object, indent: int | None = None) -> str:
    """JSON has no NaN and no infinity, so they become null."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent, ensure_ascii=False)


def planned_keys(plan: Plan, dataset: str, with_exp: bool) -> dict[str, str]:
    """The key of each score of a plan, mapped to its full form, which includes the layer's name."""
    losses = [name for name, loss in plan.losses.items() if loss.value]
    return _keys(dataset, losses, [name for name, loss in plan.losses.items() if loss.error], with_exp)


def _without_twins(losses: Iterable[str]) -> list[str]:
    """The plain twin of a smoothed loss is no score of its own. It gives that loss's perplexity."""
    return [name for name in losses if not name.endswith(LIKELIHOOD)]


def _keys(dataset: str, losses: Iterable[str], errors: Iterable[str], with_exp: bool) -> dict[str, str]:
    """As in RETURNN, a key names its layer only if there are several of its kind."""
    keys: dict[str, str] = {}
    scores = [
        f"{layer}{variant}" for layer in _without_twins(losses) for variant in (("", ":exp") if with_exp else ("",))
    ]
    for stem, layers in ((f"{dataset}_score", scores), (f"{dataset}_error", list(errors))):
        keys |= {stem if len(layers) == 1 else f"{stem}_{layer}": f"{stem}_{layer}" for layer in sorted(layers)}
    return keys
