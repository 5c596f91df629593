"""Where a network's weights come from: its checkpoint, other models' checkpoints, or the stage before."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rnnframe.core.params import Param
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights
from rnnframe.engine.checkpoints.frozen import read_merged
from rnnframe.engine.checkpoints.labels import Labelling, RowMatcher
from rnnframe.engine.checkpoints.vocabularies import stored_labelling
from rnnframe.engine.config.settings import CopyMode, Settings
from rnnframe.engine.model_folder.description import LazyWeights
from rnnframe.errors import ConfigError, DataError, blame, nearest, unknown
from rnnframe.network import Plan
from rnnframe.network.lora import adapters_among
from rnnframe.options import Configurable, option

Params = Mapping[str, Param]
LabellingOf = Callable[[], Labelling]
"""Gives the labels of the parameters. It may open datasets, so it is called only if weights have labels too."""


class Preload(Configurable):
    """The keys of an entry of `preload_from_files`."""

    filename: str = option(help="The checkpoint.")
    prefix: str = option("", "Load the parameters whose names start with this; the checkpoint has them without it.")
    init_for_train: bool = option(False, "Load before epoch 1 of training. Otherwise load for the other tasks.")
    ignore_missing: bool = option(False, "Leave parameters alone that the checkpoint lacks.")
    ignore_params: Sequence[str] = option((), "Parameters to leave alone.")
    ignore_params_prefixes: Sequence[str] = option((), "The same, by the start of their names.")
    var_name_mapping: Mapping[str, str] = option({}, "The checkpoint's name for a parameter, where it is another.")

    def weights(self, params: Params, labelling_of: LabellingOf) -> Weights:
        names = {name: name.removeprefix(self.prefix) for name in params if name.startswith(self.prefix)}
        if not names:
            near = nearest(self.prefix, {name[: len(self.prefix)] for name in params}, cutoff=0) or ""
            examples = ", ".join(itertools.islice((name for name in params if name.startswith(near)), 3))
            raise ConfigError(f"no parameter starts with {self.prefix!r}. The nearest names are: {examples}")
        stored = read_merged(self.filename)
        sources = {
            name: self.var_name_mapping.get(name, self.var_name_mapping.get(short, short))
            for name, short in names.items()
            if not self._ignores(name) and not self._ignores(short)
        }
        if self.ignore_missing and any(source in stored for source in sources.values()):
            sources = {name: source for name, source in sources.items() if source in stored}
        have = stored_labelling(self.filename)
        matcher = RowMatcher(have, labelling_of() if have.labels else Labelling(), self.filename)
        return {
            name: _fitting(stored, source, params[name], self.filename, matcher) for name, source in sources.items()
        }

    def _ignores(self, name: str) -> bool:
        return name in self.ignore_params or name.startswith(tuple(self.ignore_params_prefixes))


def preloads(settings: Settings) -> dict[str, Preload]:
    found = {}
    for key, entry in sorted((settings.preload_from_files or {}).items()):
        with blame(f"preload_from_files[{key!r}]"):
            found[key] = Preload(entry)
    return found


def preloaded(settings: Settings, params: Params, labelling_of: LabellingOf, *, training: bool) -> Weights:
    """The weights from `preload_from_files`. Entries apply in the order of their keys, and the first value wins."""
    weights: Weights = {}
    adapters = adapters_among(params)
    params = {name: param for name, param in params.items() if name not in adapters}
    for key, preload in preloads(settings).items():
        if preload.init_for_train == training:
            with blame(f"preload_from_files[{key!r}]"):
                left = {name: param for name, param in params.items() if name not in weights}
                is_needed = any(name.startswith(preload.prefix) for name in left)
                weights = preload.weights(left if is_needed else params, labelling_of) | weights
    return weights


def loaded_on_init(plan: Plan, missing: Params, labelling_of: LabellingOf) -> Weights:
    """What the option `load_on_init` of subnetworks gives for the `missing` parameters."""
    weights: Weights = {}
    for layer in plan.layers:
        given = getattr(layer, "load_on_init", None)
        prefix = layer.param_path
        if given and (own := {name: param for name, param in missing.items() if name.startswith(prefix)}):
            with blame(f"layer {layer.path!r}, 'load_on_init'"):
                options = dict(given) if isinstance(given, Mapping) else {"filename": given}
                inner = options.pop("load_if_prefix", "") + options.pop("prefix", "")
                stored_as = {name: options.get("params_prefix", "") + name.removeprefix(prefix + inner) for name in own}
                options["var_name_mapping"] = stored_as | options.get("var_name_mapping", {})
                options.pop("params_prefix", None)
                weights |= Preload(options | {"prefix": prefix + inner}).weights(own, labelling_of)
    return weights


def completed(
    plan: Plan, first: Weights, stored: Mapping[str, np.ndarray] | None, origin: str, labelling_of: LabellingOf
) -> Mapping[str, np.ndarray]:
    """A plan's weights, taken from `first`, else from `stored`, else from `load_on_init`.

    Each of `stored` is read and checked only when it is asked for. If `stored` is given, it is an error for a parameter
    to be in none of them. Only optional ones may be.
    """
    optional = [*adapters_among(plan.params), *(name for name, param in plan.params.items() if param.may_be_absent)]
    fresh = {name for name in optional if name not in (stored or {})}
    rest = {name: param for name, param in plan.params.items() if name not in first and name not in fresh}
    weights = first | loaded_on_init(
        plan, {name: rest[name] for name in rest if name not in (stored or {})}, labelling_of
    )
    if stored is None:
        return weights
    if plan.mode.has_losses:  # It saves some parameters only for other tasks, and an older checkpoint may lack those.
        idle = plan.idle_params
        rest = {name: param for name, param in rest.items() if name in stored or name not in idle}
    return LazyWeights(
        [*weights, *rest], lambda name: weights[name] if name in weights else _fitting(stored, name, rest[name], origin)
    )


def _fitting(
    stored: Mapping[str, np.ndarray], name: str, param: Param, origin: str, matcher: RowMatcher | None = None
) -> np.ndarray:
    if name not in stored:
        raise DataError(f"{origin} does not fit the network: {unknown('parameter', name, set(stored) - {GLOBAL_STEP})}")
    value = np.asarray(stored[name])
    value = matcher.matched(value, name, param.name) if matcher else value
    if value.shape != tuple(param.shape):
        raise DataError(f"{origin} does not fit the network: {name!r} is {value.shape}, expected {tuple(param.shape)}")
    return value


def carried_over(old: Weights, old_params: Params, params: Params, mode: CopyMode, seed: int) -> Weights:
    """The weights that a new stage of pretraining takes over from the previous stage."""
    kept: Weights = {}
    for name, param in params.items():
        if name not in old or mode == "reset":
            continue
        if old[name].shape == param.shape:
            kept[name] = old[name]
        elif mode == "subset" and old[name].ndim == len(param.shape):
            kept[name] = _with_overlap(old[name], old_params[name].parts, param.initial_value(seed), param.parts)
    return kept


def _with_overlap(
    old: np.ndarray,
    old_parts: Sequence[Sequence[int]] | None,
    fresh: np.ndarray,
    parts: Sequence[Sequence[int]] | None,
) -> np.ndarray:
    """`fresh`, with the values of `old` copied in where their shapes overlap.

    A parameter that consists of blocks, such as the gates of an LSTM, is copied block by block.
    """
    taken: list[np.ndarray] = []
    placed: list[np.ndarray] = []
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
