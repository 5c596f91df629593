"""The task `forward`: a layer's output for a whole dataset, as an HDF dataset."""

from __future__ import annotations

import contextlib
import logging

from rnnframe.datasets import HDFWriter, plan_batches
from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.decoding.inference import Outputs, TrainedNetwork
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import counted, report_dropped
from rnnframe.engine.output_guard import new_output_file
from rnnframe.engine.progress import ProgressMeter
from rnnframe.engine.tasks.answering import Answering
from rnnframe.engine.tasks.hdf_dumps import write_dumps
from rnnframe.errors import ConfigError
from rnnframe.network import Mode

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    if not cluster.is_chief:
        return
    cure = ". To replace it, pass ++forward_override_hdf_output true"
    path = new_output_file(experiment, "HDF", experiment.settings.forward_override_hdf_output, cure)
    mode = Mode.SEARCH if experiment.settings.forward_use_search else Mode.FORWARD
    trained = TrainedNetwork(experiment, Mode.FORWARD)
    settings, layer = trained.stage.settings, trained.stage.settings.forward_output_layer
    plan = trained.stage.network.plan(mode, (layer,))
    if mode is Mode.SEARCH and plan.outputs[layer].sparse:  # Labels are found under the config's search options.
        plan, _ = GuidedSearch(experiment, trained.stage, (layer,)).configured()
    template = plan.outputs[layer]
    if template.batch_dim is None:
        raise ConfigError(f"cannot write layer {layer!r} by sequence: its output {template} has no batch axis")
    if template.beam:
        raise ConfigError(f"cannot write layer {layer!r} by sequence: it holds a beam. Write a 'decide' layer on it")
    name = "eval" if settings.forward_data is None and settings.eval is not None else "forward_data"
    dataset = experiment.dataset(name, getattr(settings, name), trained.stage.epoch)
    write_dumps(trained, mode, {name: dataset})
    size_setting = "batch_size" if settings.forward_batch_size is None else "forward_batch_size"
    batching = settings.changed({"batch_size": getattr(settings, size_setting)})
    batches = plan_batches(dataset, batching, purpose="search", extern_data=plan.inputs)
    report_dropped(batches)
    outputs = Outputs(trained, plan, Devices(settings, Cluster()), size_setting)
    answering = Answering()
    with (
        HDFWriter(path, {"data": template}) as writer,
        ProgressMeter("forward", len(batches)) as meter,
        contextlib.closing(answering.of_batches(outputs, batches, range(len(batches)))) as answers,
    ):
        for batch, results in answers:
            writer.add_batch({"data": (results[layer].values, results[layer].lengths)}, batch.tags)
            meter.advance(len(batch))
        answering.check_any()
    log.info("wrote layer %r for %s to %s", layer, counted(answering.answered, "sequence"), path)
    answering.check_all()
