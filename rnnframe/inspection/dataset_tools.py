"""The command lines of the dataset inspector and of the converter to HDF."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from rnnframe.compat.config_detection import is_config_file
from rnnframe.datasets import Batch, Dataset, HDFWriter, open_dataset
from rnnframe.datasets.batching.batches import Batching, BatchPlan, plan_batches
from rnnframe.datasets.io.files import is_named_like_text, parse_literal
from rnnframe.datasets.io.json_lines import first_keys
from rnnframe.datasets.io.kinds import is_hdf
from rnnframe.engine.config.settings import DATASET_SETTINGS
from rnnframe.errors import ConfigError, unknown
from rnnframe.inspection.command_line import OVERRIDES_HELP, opened_config, parse_with_overrides
from rnnframe.inspection.dataset_report import KeyReport, report_lines
from rnnframe.storage import write_whole
from rnnframe.storage.guard import claim_output, guarded

SEQUENCES_AT_ONCE = 32
READING = Batching({"batch_size": 100_000, "max_seqs": 1000})


@guarded()
def inspect_dataset(words: Sequence[str]) -> None:
    parser = _parser("inspect", "Show a dataset's sizes, lengths, unknown words, and its features' mean and deviation.")
    parser.add_argument(
        "--statistics", metavar="PREFIX", help="write PREFIX.mean.txt and PREFIX.std_dev.txt for `data`"
    )
    arguments, dataset = _parsed(parser, words)
    if arguments.statistics and dataset.template("data").sparse:
        raise ConfigError(f"--statistics is for features, but 'data' of {dataset} holds labels")
    for name in ("mean", "std_dev") if arguments.statistics else ():
        claim_output(f"{arguments.statistics}.{name}.txt", f"the file of the {name}")
    reports, sequences = {key: KeyReport(dataset, key) for key in dataset.templates}, 0
    for batch in _in_corpus_order(dataset):
        sequences += len(batch)
        for report in reports.values():
            report.add(batch)
    print("\n".join(report_lines(dataset, list(reports.values()), sequences)))
    if arguments.statistics:
        moments = reports["data"].moments
        # Normalising by so small a deviation would blow the feature up.
        constant = moments.deviation < 1e-6 * np.maximum(np.abs(moments.mean), 1e-6)
        for name, values in (("mean", moments.mean), ("std_dev", np.where(constant, 1, moments.deviation))):
            text = "".join(f"{value!r}\n" for value in values.tolist())
            write_whole(f"{arguments.statistics}.{name}.txt", text.encode())


@guarded()
def dataset_to_hdf(words: Sequence[str]) -> None:
    parser = _parser("to-hdf", "Write a dataset to an HDF file, in corpus order. Features are then computed only once.")
    parser.add_argument("output", help="the HDF file to write")
    arguments, dataset = _parsed(parser, words)
    write_hdf(dataset, arguments.output)


def write_hdf(dataset: Dataset, path: str, epoch: int | None = None, part: slice = slice(None)) -> None:
    """In corpus order, or else `part` of the sequences of an epoch, in its order."""
    claim_output(path)
    if Path(path).is_file() and Path(path).stat().st_size and not h5py.is_hdf5(path):
        raise ConfigError(f"{path} exists and is no HDF file; choose another name for the output")
    skipped = np.any([np.zeros(len(dataset), bool), *dataset.unusable().values()], axis=0)
    skipped &= not skipped.all()  # A list without any targets is meant for a search, and is kept.
    labels = {key: vocabulary.labels for key, vocabulary in dataset.vocabularies.items()}
    written = 0
    with HDFWriter(path, dataset.templates, labels) as writer:
        for batch in _in_corpus_order(dataset) if epoch is None else _in_order_of_epoch(dataset, epoch, part):
            kept = ~skipped[batch.indices]
            inputs = {key: (v[kept], n if n is None else n[kept]) for key, (v, n) in batch.inputs.items()}
            writer.add_batch(inputs, dataset.tags_of(batch.indices[kept]))
            written += int(kept.sum())
    print(f"wrote {written:,} of {len(dataset):,} sequences to {path}")


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"rnnframe {command}", description=description, epilog=OVERRIDES_HELP)
    parser.add_argument("source", help="a config, an HDF file, a manifest, a lexicon, or a dataset's dict in quotes")
    parser.add_argument("--dataset", default="train", metavar="NAME", help="which one of a config's (default: train)")
    return parser


def _parsed(parser: argparse.ArgumentParser, words: Sequence[str]) -> tuple[argparse.Namespace, Dataset]:
    arguments, overrides = parse_with_overrides(parser, words)
    return arguments, dataset_named(arguments.source, overrides, arguments.dataset)


def dataset_named(source: str, overrides: Sequence[str] = (), name: str = "train") -> Dataset:
    """What a word on the command line stands for. Of a config, it is the dataset `name`."""
    if source.lstrip().startswith("{"):
        spec = parse_literal(source, "the dataset's dict")
    elif is_hdf(Path(source)):
        spec = [source]
    elif os.path.isdir(source) or first_keys(Path(source)):
        spec = source
    elif is_named_like_text(source) or not is_config_file(source):
        spec = {"class": "TextPairsDataset", "file": source}
    else:
        return _of_config(source, overrides, name)
    if overrides:
        raise ConfigError(f"{overrides[0]} changes a config, but {source} is none")
    return open_dataset(spec)


def _of_config(path: str, overrides: Sequence[str], name: str) -> Dataset:
    with opened_config(path, overrides) as experiment:
        named = {**experiment.settings.values(DATASET_SETTINGS), **(experiment.settings.eval_datasets or {})}
        specs = {key: spec for key, spec in named.items() if spec is not None}
        if name not in specs:
            raise ConfigError(unknown("dataset", name, specs))
        return experiment.dataset(name, specs[name])


def _in_corpus_order(dataset: Dataset) -> Iterator[Batch]:
    return plan_batches(dataset, READING, purpose="dump").batches()


def _in_order_of_epoch(dataset: Dataset, epoch: int, part: slice) -> Iterator[Batch]:
    """Whole sequences, also of a dataset that training cuts into chunks."""
    source = dataset.at_epoch(epoch, 0, training=False)
    order = dataset.selection.epoch(source, "default", epoch, 0).indices[part]
    bounds = np.append(np.arange(0, len(order), SEQUENCES_AT_ONCE), len(order))
    return BatchPlan(source, dataset.templates, order, bounds, None, {}).batches()
