"""What a run trains on and with, in a form that the training state keeps, so that a change at resume can be named."""

from __future__ import annotations

import contextlib
import json
import logging
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rnnframe.datasets import Batching, Dataset
from rnnframe.engine.checkpoints.files import existing_checkpoints
from rnnframe.engine.config.settings import OptimizerSettings, ScheduleSettings
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.stage import TrainingStage
from rnnframe.errors import UserError
from rnnframe.network import NetworkSettings

Setup = dict[str, dict[str, str]]
"""For "datasets", "layers" and "settings", a short text about each by its name."""

SAMPLED_LABELS, SAMPLED_FEATURES = 200, 3
"""So many sequences are read to recognise a corpus, beside the lengths of all."""
NOTABLE_UNKNOWN_SHARE = 0.02
MOST_NAMED = 8
_FREE_TO_CHANGE = {"num_epochs", "early_stopping", "learning_rate", "learning_rates", "learning_rate_file", "eager"}

log = logging.getLogger(__name__)


class SetupRecorder:
    """Keeps the fingerprint of each dataset, since taking it reads the corpus. `keys` are the network's inputs."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._fingerprints: dict[str, tuple[Dataset, str]] = {}

    def setup(self, stage: TrainingStage, keys: Collection[str]) -> Setup:
        specs = stage.datasets_of_training()
        for name, spec in specs.items():
            dataset = self._experiment.dataset(name, spec, stage.epoch)
            if name not in self._fingerprints or self._fingerprints[name][0] is not dataset:
                self._fingerprints[name] = dataset, _fingerprint(dataset, keys)
        groups = (NetworkSettings, Batching, OptimizerSettings, ScheduleSettings)
        names = [name for group in groups for name in group.options() if name not in _FREE_TO_CHANGE]
        return {
            "datasets": {name: self._fingerprints[name][1] for name in specs},
            "layers": {name: _checksum(_text(layer).encode()) for name, layer in stage.layers.items()},
            "settings": {name: _text(value) for name, value in stage.settings.values(names).items()},
        }

    def warn_of_changes(self, before: Setup | None, origin: str, stage: TrainingStage, keys: Collection[str]) -> None:
        """`before` is the setup that was saved in `origin`, from which the run starts, if that has one."""
        if before:
            _name_changes(before, now := self.setup(stage, keys), origin)
            is_other_corpus = before["datasets"]["train"] != now["datasets"]["train"]
        else:
            is_other_corpus = bool(origin or existing_checkpoints(self._experiment.settings.model))
        if is_other_corpus:
            _warn_of_unknown_labels(self._experiment.dataset("train", stage.settings.train, stage.epoch), keys)


def _fingerprint(dataset: Dataset, keys: Collection[str]) -> str:
    """A corpus's size and a checksum of its content. The names of its files do not count, so it may be moved."""
    parts = []
    for key in sorted(set(keys) & dataset.templates.keys()):
        parts.append(np.asarray(dataset.lengths(key), np.int64).tobytes())
        if dataset.templates[key].sparse:
            parts.append(np.asarray(_sample(dataset, key, SAMPLED_LABELS), np.int64).tobytes())
        elif (values := _sample(dataset, key, SAMPLED_FEATURES)).dtype.kind in "fiu":
            parts.append(f"{np.abs(values).sum(dtype=np.float64):.3g}".encode())  # Machines differ in the last digits.
    return f"{len(dataset):,} sequences, checksum {_checksum(b''.join(parts))}"


def _name_changes(before: Setup, now: Setup, origin: str) -> None:
    changes = []
    for name, (old, new) in _differing(before, now, "datasets").items():
        if old and new:
            log.warning(
                "the dataset %r is not the one that %s was saved with: it had %s, and has %s", name, origin, old, new
            )
    for name, (old, new) in _differing(before, now, "settings").items():
        changes += [f"{name!r} from {old:.60} to {new:.60}"] if old and new else []
    changes += [f"the layer {name!r}" for name in _differing(before, now, "layers")]
    if changes:
        others = f" and {len(changes) - MOST_NAMED} more" * (len(changes) > MOST_NAMED)
        log.warning("changed since %s was saved: %s%s", origin, ", ".join(changes[:MOST_NAMED]), others)


def changes_adapters(before: Setup, now: Setup) -> bool:
    """Whether LoRA's checkpoints now hold other parameters."""
    old, new = (setup["settings"].get("lora", "null") for setup in (before, now))
    return old != new or (new != "null" and "freeze" in _differing(before, now, "settings"))


def _warn_of_unknown_labels(dataset: Dataset, keys: Collection[str]) -> None:
    """For a corpus that meets the vocabularies of an earlier run."""
    for key in sorted(set(keys) & dataset.vocabularies.keys()):
        if (unknown := dataset.vocabularies[key].unknown_id) is None or not dataset.templates[key].sparse:
            continue
        labels = _sample(dataset, key, SAMPLED_LABELS)
        if labels.size and (share := np.mean(labels == unknown)) >= NOTABLE_UNKNOWN_SHARE:
            name = dataset.vocabularies[key].labels[unknown]
            message = "about %.0f %% of %r in %s is not in the model's vocabulary, and is trained as %r"
            log.warning(message, 100 * share, key, dataset, name)


def _sample(dataset: Dataset, key: str, count: int) -> np.ndarray:
    """The values of evenly spaced sequences, one after another."""
    parts = []
    for index in np.unique(np.linspace(0, len(dataset) - 1, count).astype(np.int64)):
        with contextlib.suppress(UserError):  # Training may skip a sequence that cannot be read, or else reports it.
            parts.append(dataset.read(np.array([index]), [key])[key][0].ravel())
    return np.concatenate(parts) if parts else np.zeros(0)


def _differing(before: Setup, now: Setup, group: str) -> dict[str, tuple[str | None, str | None]]:
    old, new = before.get(group, {}), now[group]
    return {name: (old.get(name), new.get(name)) for name in {**old, **new} if old.get(name) != new.get(name)}


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _text(value: Any) -> str:
    """A config's value as the same text in every process. Code and other objects count by their names."""

    def plain(each: Any) -> Any:
        if isinstance(each, Mapping):
            return {str(plain(key)): plain(part) for key, part in each.items()}
        if isinstance(each, list | tuple):
            return [plain(part) for part in each]
        if isinstance(each, set | frozenset):
            return sorted(map(_text, each))
        if isinstance(each, str | int | float | None):
            return each
        return each.item() if isinstance(each, np.number) else getattr(each, "__name__", type(each).__name__)

    return json.dumps(plain(value), sort_keys=True, default=str)
