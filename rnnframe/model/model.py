"""`Model`, and the ways to make one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.compat import Config, load_config
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.tasks.inference import TrainedNetwork
from rnnframe.model.decoding import DecodingModel


class Model(DecodingModel):
    """A net dict with its weights. Without `params` they are drawn as training would draw them.

    model = Model(network, {"data": {"dim": 40}}, behavior_version=12)
    model.forward({"data": (values, lengths)})["output"].values
    """

    def __init__(
        self,
        network: Mapping[str, Any],
        extern_data: Mapping[str, Any],
        params: Mapping[str, np.ndarray] | None = None,
        **settings: Any,
    ) -> None:
        config = Config("<Model>", {})
        config.update(Settings({**settings, "network": network, "extern_data": extern_data}).given)
        experiment = Experiment(config)
        self._start(experiment, experiment.final_stage(), params, "'params'")

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], epoch: int | str | None = None, **overrides: Any) -> Model:
        """A config's network with the checkpoint of `epoch`: by default the one that its search would use."""
        config = load_config(path, overrides if epoch is None else {**overrides, "load_epoch": epoch})
        with config.blamed():
            experiment = Experiment(config, trains=False)
            trained = TrainedNetwork(experiment)
        model = cls.__new__(cls)
        model._start(experiment, trained.stage, trained.stored(), trained.origin)
        return model
