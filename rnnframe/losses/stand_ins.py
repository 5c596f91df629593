"""Losses that cannot run here, yet can be planned, so that their network's shapes and parameters can be seen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.losses.base import LOSSES, Loss


class RasrLoss(Loss):
    needs_target = False
    has_value = True

    def __init__(self, owner: Layer, scored: Layer, given: Mapping[str, Any] | None = None, *rest: Any) -> None:
        """Its options are not looked at."""
        super().__init__(owner, scored, {}, *rest)
        self.refusal = LOSSES.refusal(self.loss_name)


for _name in ("sprint", "fast_bw"):
    LOSSES.add_stand_in(_name, type("RasrLoss", (RasrLoss,), {"loss_name": _name}))
