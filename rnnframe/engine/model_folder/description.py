"""All that makes a model, whatever it was read from."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.dataset import InputEncoder
from rnnframe.network import NetworkSettings
from rnnframe.registry import Classes

MODEL_SETTINGS = (
    *(name for name in NetworkSettings.options() if name not in ("eager", "jit_compile", "freeze", "lora")),
    *("search_output_layer", "forward_output_layer", "search_options", "pause_margin_seconds"),
)
"""The settings that belong to a model, and not to one run or one machine."""


@dataclasses.dataclass(frozen=True)
class ModelDescription:
    """A model that needs no config and no corpus. A model folder stores one, and an importer makes one."""

    network: Mapping[str, Any]
    extern_data: Mapping[str, Any]
    weights: Mapping[str, np.ndarray]
    """By checkpoint name. With `LazyWeights`, a model holds only one of them at a time beside its variables."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Any of `MODEL_SETTINGS`. The search's defaults are `search_options`."""
    vocabularies: Mapping[str, Vocabulary] = dataclasses.field(default_factory=dict)
    """By data key."""
    input_encoder: InputEncoder | None = None
    """The features, or the processing of text, that give `data`. By default that key's vocabulary does."""
    global_step: int = 0
    dataset_files: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    """What datasets have derived from the training corpus, as `ModelFiles` names it."""
    classes: Classes = dataclasses.field(default_factory=dict)
    """The user's own layers, units and losses that the network names."""
    variables: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The variables of the config that the network's code may ask for."""
    tensorflow_1: bool = False
    """Whether `tf.where` in the network has its meaning from TensorFlow 1."""
    source: str = ""
    """The folder or the name that gives these weights, if there is one."""

    @property
    def name(self) -> str:
        return self.source or "the pretrained model"


class LazyWeights(Mapping[str, np.ndarray]):
    """Weights that `read` fetches each time that one is asked for."""

    def __init__(self, names: Iterable[str], read: Callable[[str], np.ndarray]) -> None:
        self._names, self._read = dict.fromkeys(names), read

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
