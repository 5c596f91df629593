"""The weights that a network takes from the model of the setting `pretrained`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from rnnframe.engine.checkpoints.files import Weights
from rnnframe.engine.checkpoints.labels import Labelling, RowMatcher
from rnnframe.engine.checkpoints.weights import LabellingOf, loaded_on_init
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import ConfigError, some
from rnnframe.network import Plan
from rnnframe.network.lora import adapters_among

log = logging.getLogger(__name__)


def pretrained_weights(
    model: ModelDescription, plans: Iterable[tuple[Plan, LabellingOf]], seed: int
) -> tuple[Weights, list[str]]:
    """The weights of all the plans, and the names of those that are new, because the model has none that fits."""
    origin, weights = model.name, Weights()
    new: list[str] = []
    reshaped: list[str] = []
    have = Labelling({key: tuple(each.labels) for key, each in model.vocabularies.items()})
    for plan, labelling_of in plans:
        names = plan.params.keys() - weights.keys() - adapters_among(plan.params)
        if not names:
            continue
        wanted, prefixes, missing = labelling_of(), _subnetworks(plan), {}
        matcher, trial = RowMatcher(have, wanted, origin), RowMatcher(have, wanted, origin, quiet=True)
        for name, param in ((name, param) for name, param in plan.params.items() if name in names):
            spellings = (name, *(name.removeprefix(prefix) for prefix in prefixes))
            source = next((each for each in spellings if each in model.weights), None)
            value = None if source is None else np.asarray(model.weights[source])
            if source and value is not None and trial.matched(value, source, name).shape == param.shape:
                weights[name] = matcher.matched(value, source, name)
            else:
                missing[name] = param
                reshaped += [name] * (value is not None)
        weights |= loaded_on_init(plan, missing, labelling_of)
        drawn = {name: param.initial_value(seed) for name, param in missing.items() if name not in weights}
        weights |= drawn
        new += drawn
    if len(new) == len(weights):
        raise ConfigError(
            f"the network takes no weight from {origin}, which has names such as {some([*model.weights])}"
        )
    if reshaped:
        log.warning("%s has another shape for %s, so these start anew", origin, some(reshaped))
    if unknown := [name for name in new if name not in reshaped]:
        log.info("new, since %s does not have them: %s", origin, some(unknown))
    return weights, new


def refuse_without_pretrained(plan: Plan) -> None:
    """For a run that has no weights to start from."""
    if prefixes := _subnetworks(plan):
        raise ConfigError(f"the layer {prefixes[0][:-1]!r} is part of a pretrained model, but 'pretrained' is not set")


def _subnetworks(plan: Plan) -> Sequence[str]:
    return [layer.param_path for layer in plan.layers if getattr(layer, "from_pretrained", False)]
