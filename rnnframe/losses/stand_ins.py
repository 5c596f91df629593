"""Losses that cannot run here, yet can be planned, so that their network's shapes and parameters can be seen."""

from __future__ import annotations

from rnnframe.core.layer import Layer
from rnnframe.losses.base import LOSSES, Loss


class RasrLoss(Loss):
    needs_target = False
    has_value = True

    def __init__(self, owner: Layer, scored: Layer) -> None:
        super().__init__(owner, scored, {})
        self.refusal = LOSSES.refusal(owner.common.loss)


for _name in ("sprint", "fast_bw"):
    LOSSES.add_stand_in(_name, RasrLoss)
