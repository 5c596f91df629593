"""The defaults of `Model.fit` and of a config with `pretrained`, which need not follow RETURNN's."""

from __future__ import annotations

from typing import Any

from rnnframe.engine.config.settings import OPTIMIZER_FLAGS, Settings

DEFAULT_RATE, DEFAULT_MAX_SEQS = 0.001, 32
OPTIMIZER_SETTINGS = {"optimizer", *OPTIMIZER_FLAGS, "momentum"}


def training_defaults(settings: Settings) -> dict[str, Any]:
    """RETURNN's defaults are SGD at a rate of 1, with all data in one batch. Nobody trains with those."""
    defaults: dict[str, Any] = {}
    if not settings.given_options & {"learning_rate", "learning_rates"}:
        defaults["learning_rate"] = DEFAULT_RATE
        if not settings.given_options & OPTIMIZER_SETTINGS:
            defaults["optimizer"] = "adam"
    if not settings.given_options & {"batch_size", "max_seqs"}:
        defaults["max_seqs"] = DEFAULT_MAX_SEQS
    return defaults
