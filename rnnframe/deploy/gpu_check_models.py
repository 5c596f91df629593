"""The models that `rnnframe check-gpu` runs: a small one of each family, or that of a config."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rnnframe import blocks
from rnnframe.datasets import plan_batches
from rnnframe.deploy.stablehlo import without_error_counts
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.decoding.inference import TrainedNetwork
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.made_up_inputs import made_up_batch
from rnnframe.engine.stage import output_layers
from rnnframe.errors import ConfigError, DataError
from rnnframe.network import Mode, Network, Plan

SEQUENCES, LABELS, WIDTH = 16, 500, 256
TEXT, SPEECH = {"dim": LABELS, "sparse": True}, {"dim": 40}


class Subject(NamedTuple):
    """A model with its inputs."""

    name: str
    settings: Settings
    plans: Mapping[str, Plan]
    """By job: "outputs", "gradients" and "search", as far as the model has them."""
    batch: Callable[[Plan], Mapping[str, Any]]
    weights: Callable[[Plan], Mapping[str, np.ndarray]] = lambda _: {}
    origin: str = "initial weights and made-up inputs"


def _attention(source: Any, target: Any) -> Any:
    memory = blocks.BlstmEncoder(layers=2, width=WIDTH // 2)(blocks.Embedding(WIDTH)(source))
    return blocks.AttentionDecoder(width=WIDTH, length_ratio=1.0)(memory, target)


def _transformer(source: Any, target: Any) -> Any:
    sizes: dict[str, Any] = {"layers": 2, "width": WIDTH, "heads": 4, "hidden": 2 * WIDTH}
    return blocks.TransformerDecoder(length_ratio=1.0, **sizes)(blocks.TransformerEncoder(**sizes)(source), target)


def _ctc(source: Any, target: Any) -> Any:
    frames = blocks.BlstmEncoder(layers=2, width=WIDTH // 2, downsampling=(2,))(source)
    return blocks.CtcDecode(beam_size=8)(blocks.Softmax(target=target, loss="ctc")(frames))


def _transducer(source: Any, target: Any) -> Any:
    frames = blocks.ConformerEncoder(layers=2, width=WIDTH // 2, kernel_size=7)(source)
    return blocks.TransducerDecoder(width=WIDTH // 2, max_labels_per_frame=2)(frames, target)


FAMILIES = {
    "attention": (_attention, TEXT, 24),
    "transformer": (_transformer, TEXT, 24),
    "ctc": (_ctc, SPEECH, 96),
    "transducer": (_transducer, SPEECH, 96),
}
"""Each has its network, its kind of input and the longest input."""


def of_family(name: str, settings: Settings) -> Subject:
    build, kind, longest = FAMILIES[name]
    net_dict = blocks.net_dict(output=build(blocks.Placeholder(), blocks.Placeholder(name="data:classes")))
    network = Network(net_dict, {"data": kind, "classes": TEXT}, settings)
    random, shares = np.random.default_rng(0), np.linspace(1, 0.5, SEQUENCES)
    source, target = (random.integers(1, LABELS, (SEQUENCES, size)) for size in (longest, 16))
    inputs = source if kind is TEXT else random.normal(size=(*source.shape, SPEECH["dim"]))
    batch = {key: (x, (shares * x.shape[1]).astype("int32")) for key, x in (("data", inputs), ("classes", target))}
    return Subject(name, settings, _plans(network, settings, network.plan(Mode.SEARCH, ["output"])), lambda _: batch)


def of_config(experiment: Experiment, changes: Mapping[str, Any]) -> Subject:
    """With its checkpoint and a batch of its data, where those can be read. `changes` apply to its settings."""
    trained = dataset = search = None
    with contextlib.suppress(DataError):
        trained = TrainedNetwork(experiment)
    stage = trained.stage if trained else experiment.final_stage()
    settings = stage.settings.changed(changes)
    if name := next((name for name in ("dev", "train") if getattr(settings, name) is not None), None):
        with contextlib.suppress(DataError):
            opened = experiment.dataset(name, getattr(settings, name), stage.epoch)
            dataset = opened if len(opened) else None
    if (layers := output_layers(settings, Mode.SEARCH)) and layers[0].split("/")[0] in stage.net_dict:
        search = GuidedSearch(experiment, stage, layers).configured()[0]

    def batch(plan: Plan) -> Mapping[str, Any]:
        if dataset is None:
            return made_up_batch(plan).inputs
        batches = plan_batches(dataset, settings, purpose="eval", extern_data=plan.inputs)
        return batches[len(batches) // 2].inputs

    inputs = "made-up inputs" if dataset is None else f"a batch of {name!r}"
    origin = f"{trained.origin if trained else 'initial weights'} and {inputs}"
    plans = _plans(stage.network, settings, search)
    return Subject(experiment.config.path, settings, plans, batch, trained.weights if trained else lambda _: {}, origin)


def _plans(network: Network, settings: Settings, search: Plan | None) -> dict[str, Plan]:
    """The outputs are those of the layers with a loss, if there are any."""
    training = without_error_counts(network.plan(Mode.TRAIN))
    if not training.losses:
        plans = {"outputs": network.plan(Mode.FORWARD, output_layers(settings, Mode.FORWARD))}
    else:
        try:
            scoring = network.plan(Mode.EVAL, tuple(training.losses))
        except ConfigError:  # Not every layer can be named from outside, and then its loss stands for it.
            scoring = network.plan(Mode.EVAL)
        plans = {"outputs": without_error_counts(scoring), "gradients": training}
    return plans | ({"search": search} if search and search.searches else {})
