"""Confidence intervals and paired tests, by resampling the sentences of a test set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SEED = 12345
CONFIDENCE = 95


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None
    """It holds `CONFIDENCE` percent of the resampled values."""
    p_value: float | None = None
    """How often chance alone would give a difference from the first system that is at least as large."""


def rate_estimates(systems: Sequence[np.ndarray], resamples: int) -> list[Estimate]:
    """Error rates in percent. Each system has a row for each sentence, with its errors and its reference's length."""
    counts = np.stack(systems).astype(float)
    values, sentences = rate_of(counts.sum(1)), counts.shape[1]
    if not resamples:
        return [Estimate(float(value)) for value in values]
    random = np.random.default_rng(SEED)
    draws = (np.bincount(random.integers(sentences, size=sentences), minlength=sentences) for _ in range(resamples))
    rates = rate_of(np.stack([draw @ counts for draw in draws]))
    low, high = np.percentile(rates, [50 - CONFIDENCE / 2, 50 + CONFIDENCE / 2], axis=0)
    # Moved to the observed difference's place, the resampled ones show what chance does to two equally good systems.
    observed = values - values[0]
    as_large = np.abs(rates - rates[:, :1] - observed) >= np.abs(observed)
    p_values = (as_large.sum(0) + 1) / (resamples + 1)
    return [
        Estimate(float(values[n]), (float(low[n]), float(high[n])), float(p_values[n]) if n else None)
        for n in range(len(values))
    ]


def rate_of(totals: np.ndarray) -> np.ndarray:
    """The last axis holds the errors and the references' length."""
    return 100 * totals[..., 0] / np.maximum(totals[..., 1], 1)
