"""The task `compute_priors`: the mean of a layer's probabilities over the training data, for a hybrid recogniser."""

from __future__ import annotations

import contextlib
import logging

import numpy as np

from rnnframe.datasets import Batching, plan_batches
from rnnframe.datasets.io.ragged import frame_mask
from rnnframe.engine.decoding.inference import Outputs, TrainedNetwork
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import counted, report_dropped
from rnnframe.engine.output_guard import new_output_file
from rnnframe.engine.progress import ProgressMeter
from rnnframe.errors import ConfigError, DataError, some
from rnnframe.network import Mode, Result
from rnnframe.storage import write_whole
from rnnframe.tensor import Data

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    if not cluster.is_chief:
        return
    path = new_output_file(experiment, "text")
    trained = TrainedNetwork(experiment, Mode.FORWARD)
    settings, layer = trained.stage.settings, trained.stage.settings.forward_output_layer
    plan = trained.stage.plan(Mode.FORWARD)
    template = plan.outputs[layer]
    most_axes = 1 + bool(template.time_dim) + (not template.sparse)
    if not (template.batch_dim and template.dim) or len(template.dims) > most_axes:
        raise ConfigError(f"expected labels or their probabilities from layer {layer!r}, found {template}")
    # As in RETURNN, these are the sequences of the first epoch, whole and whatever their length.
    batching = Batching(settings.values(("batch_size", "max_seqs", "batching")))
    batches = plan_batches(experiment.dataset("train", settings.train), batching, extern_data=plan.inputs)
    report_dropped(batches)
    totals, frames = np.zeros(template.width), 0
    with (
        contextlib.closing(batches.batches()) as stream,
        Outputs(trained, plan, Devices(settings, Cluster())).of_all(stream) as answers,
        ProgressMeter("priors", len(batches)) as meter,
    ):
        for batch, results in answers:
            values = _frames_of(results[layer], template)
            if not (values >= 0).all():
                raise DataError(
                    f"layer {layer!r} gives no probabilities, but negative values or NaN, for {some(batch.tags)}"
                )
            totals += np.bincount(values, minlength=len(totals)) if template.sparse else values.sum(0, dtype=float)
            frames += len(values)
            meter.advance(len(batch))
    with np.errstate(divide="ignore"):  # A label that never occurs has minus infinity.
        write_whole(path, "".join(f"{value:.18e}\n" for value in np.log(totals / max(frames, 1))).encode())
    log.info("wrote the log-priors of layer %r over %s to %s", layer, counted(frames, "frame"), path)


def _frames_of(result: Result, template: Data) -> np.ndarray:
    values = result.values
    if template.time_dim is None:
        return values
    lengths = np.full(len(values), values.shape[1]) if result.lengths is None else result.lengths
    return values[frame_mask(lengths, values.shape[1]).astype(bool)]
