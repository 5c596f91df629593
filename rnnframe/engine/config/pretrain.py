"""Pretraining: the net dicts of the first epochs, in which the network grows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from rnnframe.engine.config.callbacks import call_back
from rnnframe.engine.config.settings import CopyMode, Settings
from rnnframe.errors import ConfigError, unknown
from rnnframe.limits import MAX_PRETRAINING_EPOCHS, nesting_problem
from rnnframe.options import Configurable, option

NetDict = dict[str, Any]
MOST_STAGES = 10_000


class WrapEpochValue:
    """Stands, anywhere in a net dict, for the value that `func(epoch=epoch)` gives."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func

    def get_value(self, epoch: int) -> Any:
        return call_back("WrapEpochValue", self.func, epoch=epoch)


class Pretraining(Configurable):
    """The options in the setting `pretrain`, and the stages that they produce."""

    option_noun = "pretrain option"

    construction_algo: Literal["from_output", "from_input"] | Callable[..., Any] = option(
        "from_output",
        "`construction_algo(idx, net_dict)` gives stage `idx`, or None after the last. "
        "The two names add one level of layers at a time. The whole network is always the last stage.",
    )
    repetitions: int | Sequence[int] | Mapping[Literal["default", "final"], int] = option(
        1, "The epochs of each stage. The last entry of a list goes for the remaining stages.", minimum=0
    )
    copy_param_mode: CopyMode = option(
        "ifpossible",
        "What a parameter takes from the stage before: its value if the shape is the same, "
        "also the overlap if it is not (`subset`), or nothing (`reset`).",
    )
    input_layers: Sequence[str] = option((), "The growing part starts after these layers.")
    output_layers: Sequence[str] = option(("output",), "The growing part ends before these layers.")

    @classmethod
    def of(cls, settings: Settings) -> Pretraining:
        defaults = {key: getattr(settings, f"pretrain_{key}", None) for key in cls.options()}
        given = defaults | (dict(settings.pretrain) if isinstance(settings.pretrain, Mapping) else {})
        return cls({key: value for key, value in given.items() if value is not None})

    def epochs(self, network: Mapping[str, Any]) -> list[NetDict]:
        """The net dict of each epoch of pretraining."""
        grown = self._constructed(network) if callable(self.construction_algo) else self._level_by_level(network)
        stages = [*grown, copied(network)]
        counts = [x.get("#repetition", count) for x, count in zip(stages, self._counts(len(stages)), strict=True)]
        if sum(counts) > MAX_PRETRAINING_EPOCHS:
            raise ConfigError(f"pretraining has {sum(counts):,} epochs; the limit is {MAX_PRETRAINING_EPOCHS:,}")
        return [stage for stage, count in zip(stages, counts, strict=True) for _ in range(count)]

    def _counts(self, stages: int) -> list[int]:
        given = self.repetitions
        if isinstance(given, Mapping):
            default = given.get("default", 1)
            return [default] * (stages - 1) + [given.get("final", default)]
        counts = [given] if isinstance(given, int) else list(given)
        if not 0 < len(counts) <= stages:
            raise ConfigError(f"pretraining has {stages} stages, but 'repetitions' lists {len(counts)}")
        return counts + counts[-1:] * (stages - len(counts))

    def _constructed(self, network: Mapping[str, Any]) -> Iterator[NetDict]:
        assert callable(self.construction_algo)
        for index in range(MOST_STAGES):
            stage = call_back("construction_algo", self.construction_algo, idx=index, net_dict=copied(network))
            if not stage:
                return
            if not isinstance(stage, dict):
                raise ConfigError(f"'construction_algo' must return a net dict or None, not {type(stage).__name__}")
            if problem := nesting_problem(stage):
                raise ConfigError(f"the net dict from 'construction_algo' {problem}")
            yield stage
        raise ConfigError(f"'construction_algo' gave {MOST_STAGES} stages; it must return None after the last")

    def _level_by_level(self, network: Mapping[str, Any]) -> Iterator[NetDict]:
        """Each stage feeds the output layers from one level deeper, and lacks what lies beyond that level."""
        for name in (*self.input_layers, *self.output_layers):
            if name not in network:
                raise ConfigError(f"pretrain: {unknown('layer', name, network)}")
        levels = self._levels(network)
        for depth, level in enumerate(levels[:-1]):
            if not any(network[name].get("trainable", True) for name in level):
                continue
            last = depth
            while self.construction_algo == "from_output" and last + 2 < len(levels):
                if any(network[name].get("trainable", True) for name in levels[last + 1]):
                    break
                last += 1  # A level without trainable layers, such as pooling, is added with the level before it.
            stage = copied(network)
            for name in itertools.chain(*levels[last + 1 :]):
                del stage[name]
            for name in self.output_layers:
                stage[name]["from"] = sorted(levels[last]) if self.construction_algo == "from_output" else levels[last]
            yield stage

    def _levels(self, network: Mapping[str, Any]) -> list[list[str]]:
        """The layers between the input and output layers, grouped by their distance from the output, farthest first."""
        distance: dict[str, int] = {}
        level = list(self.output_layers)
        for steps in range(len(network)):
            sources = dict.fromkeys(source for name in level for source in _sources(network[name]))
            level = [name for name in sources if name in network and name not in self.input_layers]
            for name in level:
                distance.pop(name, None)
                distance[name] = steps
        distances = sorted(set(distance.values()), reverse=True)
        return [[name for name in distance if distance[name] == steps] for steps in distances]


def _sources(layer: Mapping[str, Any]) -> list[str]:
    sources = layer.get("from", [])
    return [sources] if isinstance(sources, str) else list(sources)


def copied(network: Mapping[str, Any], epoch: int | None = None) -> NetDict:
    """A copy of a net dict's dicts, lists and tuples, which config code may then change.

    With `epoch`, each `WrapEpochValue` is replaced by its value in that epoch.
    """
    copies: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        if isinstance(value, WrapEpochValue) and epoch is not None:
            return value.get_value(epoch)
        if type(value) not in (dict, list, tuple):
            return value
        if id(value) not in copies:
            is_dict = isinstance(value, dict)
            copies[id(value)] = {k: copy(v) for k, v in value.items()} if is_dict else type(value)(map(copy, value))
        return copies[id(value)]

    return {name: copy(layer) for name, layer in network.items()}
