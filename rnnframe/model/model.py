"""`Model`, and the ways to make one."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.compat import Config, load_config
from rnnframe.deploy.describing import all_weights, experiment_of, save_model, surroundings_of
from rnnframe.engine.config.returnn_settings import refuse_unsupported
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.inference import TrainedNetwork
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.engine.tasks.dispatch import warn_of_unread_variables
from rnnframe.model.decoding import DecodingModel
from rnnframe.model.fitting import FittingModel, awaiting_vocabularies
from rnnframe.model.parts import PretrainedParts
from rnnframe.model.training_data import split_extern_data
from rnnframe.pretrained.sources import open_model

log = logging.getLogger(__name__)


class Model(DecodingModel, FittingModel, PretrainedParts):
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
        extern_data, self._recipes, features = split_extern_data(extern_data)
        config.update(Settings({**settings, "network": network, "extern_data": extern_data}).given)
        known = None if features is None else ModelDescription({}, {}, {}, input_encoder=features)
        experiment = Experiment(config, known=known)
        stage = awaiting_vocabularies(experiment.final_stage(), self._recipes)
        copies = None if params is None else {name: np.array(value) for name, value in params.items()}
        if copies is None and experiment.pretrained and not self._recipes:
            self._start(experiment, stage, stage.weights_from(experiment.pretrained)[0], experiment.pretrained.name)
        else:
            self._start(experiment, stage, copies, "'params'")

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], epoch: int | str | None = None, **overrides: Any) -> Model:
        """A config's network with the checkpoint of `epoch`: by default the one that its search would use."""
        refuse_unsupported(overrides)
        config = load_config(path, overrides if epoch is None else {**overrides, "load_epoch": epoch})
        with config.blamed():
            experiment = Experiment(config, trains=False)
            trained = TrainedNetwork(experiment)
        warn_of_unread_variables(experiment, "search")
        model = cls.__new__(cls)
        model._start(experiment, trained.stage, trained.stored(), trained.origin)
        model._is_from_config = True
        return model

    @classmethod
    def load(cls, source: str | os.PathLike[str], *, trust_code: bool = False, **settings: Any) -> Model:
        """The model in a model folder or a Hugging Face folder, or the one of this name on that hub.

        Nothing is executed, unless `trust_code` allows a model folder's code.
        """
        config = Config(os.fspath(source), {})
        description = open_model(os.fspath(source), trust_code, surroundings_of(config))
        experiment = experiment_of(description, config, settings)
        model = cls.__new__(cls)
        model._start(experiment, experiment.final_stage(), description.weights, os.fspath(source))
        model._global_step, model._source = description.global_step, description.source
        return model

    def save(self, folder: str | os.PathLike[str], *, weights: str = "float32") -> None:
        """Write a model folder, which needs no config and no corpus. An earlier model folder there is replaced.

        With `weights="int8"` its large matrices are rounded, and take a quarter of the room. This model stays as it is.
        """
        values = all_weights(self._stage, self._given, self._origin, self._parameters.numpy())
        for reason in save_model(folder, self._experiment, self._stage, values, self._global_step, weights)[:1]:
            log.warning("%s loads only with trust_code=True: %s", folder, reason)
