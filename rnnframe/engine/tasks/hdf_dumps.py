"""Writes the files of `hdf_dump` layers. Each takes its own pass over the dataset."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence

from rnnframe.datasets import Dataset, HDFWriter, plan_batches
from rnnframe.engine.decoding.inference import Outputs, TrainedNetwork
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.input_pipeline import counted
from rnnframe.errors import ConfigError, blame
from rnnframe.layers.hdf_dump import HdfDump
from rnnframe.network import Mode

log = logging.getLogger(__name__)


def dump_layers(trained: TrainedNetwork, mode: Mode) -> list[HdfDump]:
    return [layer for layer in trained.stage.network.plan(mode).layers if isinstance(layer, HdfDump)]


def write_dumps(trained: TrainedNetwork, mode: Mode, datasets: Mapping[str, Dataset]) -> None:
    """Datasets for which a layer names the same file follow each other in it."""
    for layer in dump_layers(trained, mode):
        by_path: dict[str, list[Dataset]] = {}
        for key, dataset in datasets.items():
            name = layer.filename
            path = name(dataset_name=key, epoch=trained.stage.epoch) if callable(name) else name
            by_path.setdefault(path, []).append(dataset)
        for path, own in by_path.items():
            with blame(f"layer {layer.path!r}"):
                _write(layer, path, trained, mode, own)


def _write(layer: HdfDump, path: str, trained: TrainedNetwork, mode: Mode, datasets: Sequence[Dataset]) -> None:
    if os.path.exists(path):
        raise ConfigError(f"{path} exists already")
    settings, names = trained.stage.settings, {"data": layer.path}
    names |= {key: f"{layer.path}/{key}" for key in layer.sub_output_names()}
    plan = trained.stage.network.plan(mode, tuple(names.values()))
    templates = {key: plan.outputs[name] for key, name in names.items()}
    for key, template in templates.items():
        if template.batch_dim is None or template.beam:
            raise ConfigError(f"expected one value of {key!r} for each sequence, and no beam, found {template}")
    all_batches = [plan_batches(each, settings, purpose="search", extern_data=plan.inputs) for each in datasets]
    outputs = Outputs(trained, plan, Devices(settings, Cluster()))
    with HDFWriter(path, templates, {"data": layer.labels or ()}) as writer:
        for batches in all_batches:
            with contextlib.closing(batches.batches()) as stream, outputs.of_all(stream) as answers:
                for batch, results in answers:
                    writer.add_batch(
                        {key: (results[x].values, results[x].lengths) for key, x in names.items()}, batch.tags
                    )
    log.info("wrote layer %r for %s to %s", layer.path, counted(sum(x.num_seqs for x in all_batches), "sequence"), path)
