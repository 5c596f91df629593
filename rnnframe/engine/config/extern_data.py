"""What each data key holds, in the form of `extern_data`, however the config says it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rnnframe.datasets import Dataset, Vocabulary, open_vocabulary
from rnnframe.engine.config.settings import Settings
from rnnframe.errors import ConfigError


def declared_inputs(settings: Settings) -> dict[str, Any] | None:
    """The inputs that the config declares, or None if they are to be taken from a dataset."""
    if settings.extern_data:
        return {key: _entry(key, entry) for key, entry in settings.extern_data.items()}
    if not settings.num_outputs:
        return None
    outputs = settings.num_outputs
    entries: dict[str, Any] = dict(outputs) if isinstance(outputs, Mapping) else {settings.target: outputs}
    if "data" not in entries and settings.num_inputs:
        entries["data"] = (settings.num_inputs, 1 if settings.sparse_input else 2)
    return {key: _entry(key, entry) for key, entry in entries.items()}


def declared_vocabulary(settings: Settings, key: str) -> Vocabulary | None:
    entry = (settings.extern_data or {}).get(key)
    if not isinstance(entry, Mapping):
        return None
    given = getattr(entry.get("sparse_dim"), "vocab", None) if entry.get("vocab") is None else entry["vocab"]
    return None if given is None else open_vocabulary(given)


def inputs_of(dataset: Dataset) -> dict[str, Any]:
    return {
        key: {"shape": template.shape, "dim": template.dim, "sparse": template.sparse, "dtype": template.dtype}
        for key, template in dataset.templates.items()
    }


def _entry(key: str, entry: Any) -> Any:
    if isinstance(entry, Mapping) and entry.get("vocab") is not None:
        rest = {name: value for name, value in entry.items() if name != "vocab"}
        return {"sparse": True, **rest, "dim": entry.get("dim") or len(open_vocabulary(entry["vocab"]))}
    if isinstance(entry, int):
        entry = (entry, 2 if key == "data" else 1)
    if not isinstance(entry, list | tuple):
        return entry
    if len(entry) != 2 or not isinstance(entry[1], int) or entry[1] < 1:
        raise ConfigError(f"data key {key!r} must be declared by a dict or as [size, rank], not {entry!r}")
    size, rank = entry
    if rank == 1:
        return {"dim": size, "sparse": True}
    return {"dim": size, "shape": (*[None] * (rank - 1), size)}
