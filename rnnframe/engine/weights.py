"""Where a network's weights come from: its checkpoint, other models' checkpoints, or the stage before."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.engine.checkpoints import GLOBAL_STEP, Weights, epoch_of, existing_checkpoints, read_checkpoint
from rnnframe.engine.history import best_epochs
from rnnframe.engine.settings import CopyMode, Settings
from rnnframe.errors import ConfigError, DataError, blame, nearest, unknown
from rnnframe.options import Configurable, option

Params = Mapping[str, Any]
"""A plan's parameters by checkpoint name."""


class Preload(Configurable):
    """The keys of an entry of `preload_from_files`."""

    filename: str = option(help="The checkpoint.")
    prefix: str = option("", "Load the parameters whose names start with this; the checkpoint has them without it.")
    init_for_train: bool = option(False, "Load before epoch 1 of training. Otherwise load for the other tasks.")
    ignore_missing: bool = option(False, "Leave parameters alone that the checkpoint lacks.")
    ignore_params: Sequence[str] = option((), "Parameters to leave alone.")
    ignore_params_prefixes: Sequence[str] = option((), "The same, by the start of their names.")
    var_name_mapping: Mapping[str, str] = option({}, "The checkpoint's name for a parameter, where it is another.")

    def weights(self, params: Params) -> Weights:
        names = {name: name.removeprefix(self.prefix) for name in params if name.startswith(self.prefix)}
        if not names:
            near = nearest(self.prefix, {name[: len(self.prefix)] for name in params}, cutoff=0) or ""
            examples = ", ".join(itertools.islice((name for name in params if name.startswith(near)), 3))
            raise ConfigError(f"no parameter starts with {self.prefix!r}. The nearest names are: {examples}")
        stored = read_checkpoint(self.filename)
        sources = {
            name: self.var_name_mapping.get(name, self.var_name_mapping.get(short, short))
            for name, short in names.items()
            if not self._ignores(name) and not self._ignores(short)
        }
        if self.ignore_missing and any(source in stored for source in sources.values()):
            sources = {name: source for name, source in sources.items() if source in stored}
        return {name: _fitting(stored, source, params[name], self.filename) for name, source in sources.items()}

    def _ignores(self, name: str) -> bool:
        return name in self.ignore_params or name.startswith(tuple(self.ignore_params_prefixes))


def preloads(settings: Settings) -> dict[str, Preload]:
    found = {}
    for key, entry in sorted((settings.preload_from_files or {}).items()):
        with blame(f"preload_from_files[{key!r}]"):
            found[key] = Preload(entry)
    return found


def preloaded(settings: Settings, params: Params, *, training: bool) -> Weights:
    """What `preload_from_files` gives. Entries go in the order of their keys, and the first to give a value wins."""
    weights: Weights = {}
    for key, preload in preloads(settings).items():
        if preload.init_for_train == training:
            with blame(f"preload_from_files[{key!r}]"):
                left = {name: param for name, param in params.items() if name not in weights}
                weights |= preload.weights(left if any(name.startswith(preload.prefix) for name in left) else params) | weights
    return weights


def selected(stored: Mapping[str, np.ndarray], params: Params, origin: str) -> Weights:
    """The values of `params`, each of which `stored` must have in the right shape."""
    return {name: _fitting(stored, name, param, origin) for name, param in params.items()}


def _fitting(stored: Mapping[str, np.ndarray], name: str, param: Any, origin: str) -> np.ndarray:
    if name not in stored:
        raise DataError(f"{origin} does not fit the network: {unknown('parameter', name, set(stored) - {GLOBAL_STEP})}")
    value = np.asarray(stored[name])
    if value.shape != tuple(param.shape):
        raise DataError(f"{origin} does not fit the network: {name!r} is {value.shape}, expected {tuple(param.shape)}")
    return value


def chosen_checkpoint(settings: Settings) -> tuple[str | None, int | None]:
    """The checkpoint that a task other than training uses, with its epoch if known. None if all is preloaded."""
    if settings.load and settings.load_epoch is None:
        return settings.load, epoch_of(settings.load)
    found = existing_checkpoints(settings.model)
    if not found and settings.load_epoch is None and any(not p.init_for_train for p in preloads(settings).values()):
        return None, None
    if not found:
        where = f"there is no checkpoint {settings.model}.001 or later" if settings.model else "'model' is not set"
        raise DataError(f"no weights to use: {where}. Train first, or name a checkpoint with 'load'")
    epoch = best_epochs(settings, found)[0] if settings.load_epoch == "best" else settings.load_epoch
    if epoch is None:
        epoch = max(found)
    return checkpoint_of_epoch(settings, epoch), epoch


def checkpoint_of_epoch(settings: Settings, epoch: int) -> str:
    found = existing_checkpoints(settings.model)
    if epoch not in found:
        raise DataError(f"{settings.model} has no checkpoint of epoch {epoch}; it has {list(found) or 'none'}")
    return found[epoch]


def trained_weights(settings: Settings, checkpoint: str | None, params: Params) -> tuple[Weights, int]:
    """The weights for a task other than training, and the step at which they were saved."""
    weights = preloaded(settings, params, training=False)
    stored = read_checkpoint(checkpoint) if checkpoint else {}
    rest = {name: param for name, param in params.items() if name not in weights}
    return weights | selected(stored, rest, checkpoint or "'preload_from_files'"), int(stored.get(GLOBAL_STEP, 0))


def carried_over(old: Weights, old_params: Params, fresh: Weights, params: Params, mode: CopyMode) -> Weights:
    """What a new stage keeps of the weights before it. `fresh` holds its initial values."""
    kept: Weights = {}
    for name in (name for name in fresh if name in old and mode != "reset"):
        if old[name].shape == fresh[name].shape:
            kept[name] = old[name]
        elif mode == "subset" and old[name].ndim == fresh[name].ndim:
            kept[name] = _with_overlap(old[name], _parts(old_params.get(name)), fresh[name], _parts(params[name]))
    return kept


def _parts(param: Any) -> Sequence[Sequence[int]] | None:
    return getattr(param, "parts", None)


def _with_overlap(
    old: np.ndarray,
    old_parts: Sequence[Sequence[int]] | None,
    fresh: np.ndarray,
    parts: Sequence[Sequence[int]] | None,
) -> np.ndarray:
    """`fresh` with the start of each block, such as an LSTM's gate, taken from the same block of `old`."""
    taken, placed = [], []
    for axis in range(old.ndim):
        before, after = (old_parts[axis], parts[axis]) if old_parts and parts else ((), ())
        if not before or len(before) != len(after):
            before, after = (old.shape[axis],), (fresh.shape[axis],)
        overlaps = [np.arange(min(sizes)) for sizes in zip(before, after, strict=True)]
        for indices, sizes in ((taken, before), (placed, after)):
            starts = np.cumsum([0, *sizes[:-1]])
            indices.append(np.concatenate([start + each for start, each in zip(starts, overlaps, strict=True)]))
    result = fresh.copy()
    result[np.ix_(*placed)] = old[np.ix_(*taken)]
    return result
