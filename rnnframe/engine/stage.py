"""`TrainingStage`: the network and the settings of one epoch."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.checkpoints.labels import Labelling, VocabularyOf
from rnnframe.engine.checkpoints.pretrained import pretrained_weights
from rnnframe.engine.checkpoints.weights import completed, loaded_on_init, preloaded
from rnnframe.engine.config.pretrain import NetDict
from rnnframe.engine.config.settings import CopyMode, Settings
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import ConfigError, some
from rnnframe.network import Mode, Network, Plan
from rnnframe.network.label_axes import label_axes
from rnnframe.options import Configurable

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainingStage:
    """One epoch's network, with the settings that its `#config` entry has changed."""

    epoch: int
    net_dict: NetDict
    settings: Settings
    network: Network
    in_pretraining: bool
    copy_mode: CopyMode
    vocabulary_of: VocabularyOf

    def labelling(self, plan: Plan) -> Labelling:
        """The labels that the rows of a plan's parameters stand for in this run."""
        return Labelling.of(label_axes(plan, self.network.extern_data), self.vocabulary_of)

    def labeller(self, plan: Plan) -> Callable[[], Labelling]:
        """`labelling`, put off until it is needed."""
        return functools.partial(self.labelling, plan)

    def plan(self, mode: Mode) -> Plan:
        """The plan for the layers that the settings name as that mode's outputs."""
        return self.network.plan(mode, output_layers(self.settings, mode))

    def plans(self) -> list[Plan]:
        """The plans of those modes that the network has. It must have at least one."""
        plans, problems = [], []
        for mode in (Mode.SEARCH, Mode.FORWARD, Mode.TRAIN):
            try:
                plans.append(self.plan(mode))
            except ConfigError as error:
                problems.append(error)
        if not plans:
            raise problems[0]
        return plans

    def trained_weights(
        self, plan: Plan, stored: Mapping[str, np.ndarray] | None, origin: str
    ) -> Mapping[str, np.ndarray]:
        """A plan's weights outside training: those of `preload_from_files`, and then those of `stored`."""
        first = preloaded(self.settings, plan.params, self.labeller(plan), training=False)
        return completed(plan, first, stored, origin, self.labeller(plan))

    def with_initial_values(self, stored: Weights, plans: Iterable[Plan], origin: str) -> Weights:
        """`stored`, and what training would start with for the other parameters of these plans."""
        added = Weights()
        for plan in plans:
            missing = {name: x for name, x in plan.params.items() if name not in stored and name not in added}
            loaded = loaded_on_init(plan, missing, self.labeller(plan))
            added |= {name: x.initial_value(self.settings.random_seed) for name, x in missing.items()} | loaded
            if stored and (drawn := [name for name in missing if name not in loaded]):
                log.warning("%s lacks %s, so the initial values stay", origin, some(drawn))
        return stored | added

    def weights_from(self, model: ModelDescription) -> tuple[Weights, list[str]]:
        """The weights of all modes before any fine-tuning, and the names of those that the model does not give."""
        return pretrained_weights(model, [(x, self.labeller(x)) for x in self.plans()], self.settings.random_seed)

    @property
    def layers(self) -> NetDict:
        """The net dict without entries such as `#config`."""
        return {name: layer for name, layer in self.net_dict.items() if not name.startswith("#")}

    @property
    def changes(self) -> Mapping[str, Any]:
        return self.net_dict.get("#config") or {}

    def datasets_to_score(self) -> dict[str, Any]:
        specs = {"dev": self.settings.dev, "eval": self.settings.eval, **(self.settings.eval_datasets or {})}
        return {name: spec for name, spec in specs.items() if spec is not None}

    def datasets_of_training(self) -> dict[str, Any]:
        return {"train": self.settings.train, **self.datasets_to_score()}

    def differs_only_in(self, other: TrainingStage, *groups: type[Configurable]) -> bool:
        """Whether both stages have the same layers, and change no variables but the settings of `groups`."""
        exempt = {name for group in groups for name in group.spellings()}

        def essence(stage: TrainingStage) -> list[NetDict]:
            return [stage.layers, {key: value for key, value in stage.changes.items() if key not in exempt}]

        return same(essence(self), essence(other))


def output_layers(settings: Settings, mode: Mode) -> tuple[str, ...]:
    """The layers whose outputs a task writes."""
    if mode is Mode.SEARCH:
        layers = settings.search_output_layer
        return (layers,) if isinstance(layers, str) else tuple(layers)
    return (settings.forward_output_layer,) if mode is Mode.FORWARD else ()


def same(first: Any, second: Any) -> bool:
    """Equality of config values, which may hold arrays."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return first is second or (first == second) is True
