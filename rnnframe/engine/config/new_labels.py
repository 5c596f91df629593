"""The setting `new_labels`, and a network's sizes under vocabularies that have changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.datasets import Vocabulary
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import ConfigError, blame, unknown

Vocabularies = Mapping[str, Vocabulary]


def with_new_labels(vocabularies: Vocabularies, settings: Settings) -> dict[str, Vocabulary]:
    """Keys that have the same labels gain the same ones, since they may share an embedding."""
    result, given = dict(vocabularies), settings.new_labels or {}
    if not isinstance(given, Mapping):
        given = {"data" if [*result] == ["data"] else settings.target: given}
    with blame("setting 'new_labels'"):
        for key, labels in given.items():
            if key not in result:
                raise ConfigError(unknown("vocabulary", key, result))
            before = result[key].labels
            result = {name: x.with_labels(labels) if x.labels == before else x for name, x in result.items()}
    return result


def resized_network(value: Any, before: Vocabularies, after: Vocabularies, target: str) -> Any:
    """A net dict in which each `n_out` that counted the labels of a layer's target, and maybe a blank, still does."""
    if not isinstance(value, Mapping):
        return value
    entry = {name: resized_network(item, before, after, target) for name, item in value.items()}
    key, size = entry.get("target") or (target if entry.get("loss") else None), entry.get("n_out", 0)
    if isinstance(key, str) and key in before and key in after and size in (len(before[key]), len(before[key]) + 1):
        entry["n_out"] = size + len(after[key]) - len(before[key])
    return entry
