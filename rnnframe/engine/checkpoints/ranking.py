"""Finds a score in the history by its name, and ranks the epochs by it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from rnnframe.engine.checkpoints.history import History, history_path, read_history
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import ConfigError, DataError, unknown
from rnnframe.metrics.error_rates import METRICS
from rnnframe.metrics.overlap import OVERLAP_METRICS


def find_key(wanted: str, keys: Iterable[str], layers: Mapping[str, str] | None = None) -> str | None:
    """The one of `keys` that `wanted` refers to.

    A score's key includes its layer only if several layers have such a score ("dev_score_output" and not "dev_score"),
    so both forms are accepted.

    `layers` maps each short key to its full form. Without it, a short key matches whichever layer `wanted` names.
    """
    keys = list(keys)
    if wanted in keys:
        return wanted
    stem, colon, variant = wanted.partition(":")
    for key in keys:
        key_stem, _, key_variant = key.partition(":")
        is_short = key_stem.endswith(("_score", "_error"))
        if (
            is_short
            and key_variant == variant
            and (layers[key] == wanted if layers else stem.startswith(key_stem + "_"))
        ):
            return key
    longer = [key for key in sorted(keys) if key.partition(":")[2] == variant]
    candidates = [key for key in longer if key == f"{stem}_output{colon}{variant}"]
    candidates += [key for key in longer if key.startswith((f"{stem}_output/", f"{stem}/"))]
    return next(iter(candidates), None)


def monitored_key(settings: Settings, keys: Iterable[str], layers: Mapping[str, str] | None = None) -> str | None:
    """The key of the score that controls the learning rate and selects the best epoch."""
    keys = sorted(keys)
    named = settings.learning_rate_control_error_measure
    if named:
        names: Sequence[str] = [named] if isinstance(named, str) else named
        # If a loss has no error measure, its score is used instead.
        names = [*names, *(name.replace("_error_", "_score_", 1) for name in names)]
        if found := next(filter(None, (find_key(name, keys, layers) for name in names)), None):
            return found
        problem = unknown("score", names[0], keys)
        listing = "" if "Choose from" in problem else f" The scores are: {', '.join(keys)}"
        raise ConfigError(f"setting 'learning_rate_control_error_measure': {problem}{listing}")
    for dataset in ("dev", "train"):
        own = [key for key in keys if key.startswith(f"{dataset}_")]
        if own:
            scores = [key for key in own if key.startswith(f"{dataset}_score")]
            return find_key(f"{dataset}_score", own) or (scores or own)[0]
    return next(iter(keys), None)


def metric_of(key: str) -> str | None:
    """The metric in a key of validation by decoding, such as "dev_wer". A layer's score has none, whatever its name."""
    dataset, _, metric = key.rpartition("_")
    return metric if metric in METRICS and not re.search("_(score|error)(_|$)", dataset) else None


def costs_by_epoch(history: History, key: str) -> dict[int, float]:
    """Like `scores_by_epoch`, but less is always better."""
    sign = -1 if metric_of(key) in OVERLAP_METRICS else 1
    return {epoch: sign * score for epoch, score in scores_by_epoch(history, key).items()}


def scores_by_epoch(history: History, key: str) -> dict[int, float]:
    """One score's value in each epoch that has it, whether or not its key includes the layer in that epoch."""
    found = {epoch: find_key(key, record.scores) for epoch, record in history.items()}
    return {epoch: history[epoch].entries[name] for epoch, name in found.items() if name}


def ranked_epochs(history: History, key: str) -> list[int]:
    """Epochs from the best to the worst score."""
    scores = {epoch: score for epoch, score in costs_by_epoch(history, key).items() if not math.isnan(score)}
    return sorted(scores, key=lambda epoch: (scores[epoch], epoch))


def best_epochs(settings: Settings, among: Iterable[int]) -> list[int]:
    """The epochs in `among`, best first, by the learning-rate file."""
    history, among = read_history(history_path(settings)), set(among)
    last_scores = next((record.scores for record in reversed(history.values()) if record.scores), {})
    # Decoding may have skipped the last epoch.
    decoded = {key for record in history.values() for key in record.scores if metric_of(key)}
    key = monitored_key(settings, {*last_scores, *decoded}) if last_scores else None
    ranked = [epoch for epoch in ranked_epochs(history, key) if epoch in among] if key else []
    if not ranked:
        raise DataError(f"cannot tell the best epoch: {history_path(settings)} has no scores for any checkpoint")
    return ranked
