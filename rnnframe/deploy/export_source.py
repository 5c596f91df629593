"""What is exported: a config with its checkpoints, or anything that `Model.load` takes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rnnframe.compat import Config
from rnnframe.compat.config_detection import is_config_file
from rnnframe.deploy.describing import experiment_of, surroundings_of
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, Weights
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.inference import TrainedNetwork
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.inspection.command_line import opened_config, typed_overrides
from rnnframe.network import Mode
from rnnframe.pretrained.sources import open_model
from rnnframe.search.options import SearchOptions


class _DescribedNetwork(TrainedNetwork):
    """Its weights come with the model, and not from a checkpoint."""

    def __init__(self, experiment: Experiment, model: ModelDescription) -> None:
        self._model, self.stage = model, experiment.final_stage()
        self.origin, self.global_step = experiment.config.path, model.global_step

    def stored(self) -> Weights:
        return {**self._model.weights, GLOBAL_STEP: np.array(self._model.global_step)}


class ExportSource(NamedTuple):
    experiment: Experiment
    model: ModelDescription | None = None
    """None for a config."""

    def trained(self, mode: Mode) -> TrainedNetwork:
        return _DescribedNetwork(self.experiment, self.model) if self.model else TrainedNetwork(self.experiment, mode)


@contextlib.contextmanager
def opened_source(name: str, overrides: Sequence[str], trust_code: bool) -> Iterator[ExportSource]:
    """A file is a config. So is a missing one that is named like a config, which is thus not sought on the hub."""
    if not os.path.isdir(name) and (os.path.exists(name) or is_config_file(name)):
        with opened_config(name, overrides, trains=False) as experiment:
            yield ExportSource(experiment)
        return
    settings, config = typed_overrides(overrides, SearchOptions, Settings), Config(name, {})
    model = open_model(name, trust_code, surroundings_of(config))
    with config.blamed():
        yield ExportSource(experiment_of(model, config, settings), model)
