"""`Hypothesis`: one entry of what `Model.hypotheses` gives."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    labels: list[int]
    score: float | None
    """What the search ranks by."""
    log_prob: float | None
    """The model's own, without scorers and length penalty."""
    finished: bool | None
    """False if the length limit cut it off."""
