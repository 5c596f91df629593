"""Writes the files of `hdf_dump` layers. Each takes its own pass over the dataset."""

from __future__ import annotations

import contextlib
import logging
import os

from rnnframe.datasets import Dataset, HDFWriter, plan_batches
from rnnframe.engine.decoding.inference import Outputs, TrainedNetwork
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.input_pipeline import counted
from rnnframe.errors import ConfigError, blame
from rnnframe.layers.hdf_dump import HdfDump
from rnnframe.network import Mode

log = logging.getLogger(__name__)


def write_dumps(trained: TrainedNetwork, mode: Mode, dataset: Dataset, dataset_name: str) -> None:
    for layer in trained.stage.network.plan(mode).layers:
        if isinstance(layer, HdfDump):
            name = layer.filename
            path = name(dataset_name=dataset_name, epoch=trained.stage.epoch) if callable(name) else name
            with blame(f"layer {layer.path!r}"):
                _write(layer, path, trained, mode, dataset)


def _write(layer: HdfDump, path: str, trained: TrainedNetwork, mode: Mode, dataset: Dataset) -> None:
    if os.path.exists(path):
        raise ConfigError(f"{path} exists already")
    settings, names = trained.stage.settings, {"data": layer.path}
    names |= {key: f"{layer.path}/{key}" for key in layer.sub_output_names()}
    plan = trained.stage.network.plan(mode, tuple(names.values()))
    templates = {key: plan.outputs[name] for key, name in names.items()}
    for key, template in templates.items():
        if template.batch_dim is None or template.beam:
            raise ConfigError(f"expected one value of {key!r} for each sequence, and no beam, found {template}")
    batches = plan_batches(dataset, settings, purpose="search", extern_data=plan.inputs)
    with (
        HDFWriter(path, templates, {"data": layer.labels or ()}) as writer,
        contextlib.closing(batches.batches()) as stream,
        Outputs(trained, plan, Devices(settings, Cluster())).of_all(stream) as answers,
    ):
        for batch, results in answers:
            writer.add_batch({key: (results[x].values, results[x].lengths) for key, x in names.items()}, batch.tags)
    log.info("wrote layer %r for %s to %s", layer.path, counted(batches.num_seqs, "sequence"), path)
