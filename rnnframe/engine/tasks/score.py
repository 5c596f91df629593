"""The task `score`: the log-probability of each sequence's target in a dataset."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterator

from rnnframe.datasets import Dataset, plan_batches
from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.decoding.inference import TrainedNetwork
from rnnframe.engine.decoding.references import targets_of
from rnnframe.engine.decoding.searcher import Searcher
from rnnframe.engine.decoding.target_scores import TargetScores
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import counted, report_dropped, within_memory
from rnnframe.engine.output_guard import check_outputs
from rnnframe.engine.progress import ProgressMeter
from rnnframe.engine.stage import output_layers
from rnnframe.engine.tasks.output_files import framed, write_lines
from rnnframe.errors import DataError, blame
from rnnframe.lazy import tf
from rnnframe.network import Mode, Plan, Program

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    check_outputs(experiment, "search_output_file")
    if not cluster.is_chief:
        return
    trained = TrainedNetwork(experiment, Mode.SEARCH)
    settings = trained.stage.settings
    name = "eval" if settings.search_data is None else "search_data"
    dataset = experiment.dataset(name, getattr(settings, name), trained.stage.epoch)
    with tf.device(Devices(settings, Cluster()).names[0]):
        rows = sorted(_scored(experiment, trained, dataset))
    total, labels = sum(row[2] for row in rows), sum(row[3] for row in rows)
    log.info("scored %s: log-probability %.4f per label", counted(len(rows), "sequence"), total / max(labels, 1))
    file_format = settings.search_output_file_format
    write_lines(settings.search_output_file, framed(file_format, (_line(file_format, *row[1:]) for row in rows)))


def _scored(experiment: Experiment, trained: TrainedNetwork, dataset: Dataset) -> Iterator[tuple[int, str, float, int]]:
    """Each sequence's index, tag, log-probability and number of labels."""
    settings = trained.stage.settings

    def program_for(plan: Plan) -> Program:
        parameters = trained.parameters(plan)
        searcher.global_step = trained.global_step  # It is known once the checkpoint is read.
        return Program(plan, parameters, settings)

    search = GuidedSearch(experiment, trained.stage, output_layers(settings, Mode.SEARCH)[:1], dataset)
    searcher = Searcher(search, program_for, 0)
    scores, options, key = TargetScores(searcher), search.configured_options(), searcher.transcriber.target
    if key not in dataset.templates:
        raise DataError(f"the task 'score' needs the targets {key!r}, but the dataset has {sorted(dataset.templates)}")
    batches = plan_batches(dataset, settings, purpose="search", extern_data=search.plain.inputs)
    report_dropped(batches)
    with ProgressMeter("score", len(batches)) as meter:
        for batch in map(batches.read, range(len(batches))):
            targets = []
            for tag, target in zip(batch.tags, targets_of(batch, key), strict=True):
                with blame(f"sequence {tag!r}"):
                    targets.append(scores.labels_of(target))
            with within_memory(batch):
                found = scores(batch.inputs or {key: (batch.indices, None)}, targets, options)
            yield from zip(batch.indices.tolist(), batch.tags, found, map(len, targets), strict=True)
            meter.advance(len(batch))


def _line(file_format: str, tag: str, log_prob: float, labels: int) -> str:
    is_possible = math.isfinite(log_prob)
    if file_format == "jsonl":
        record = {"tag": tag, "log_prob": round(log_prob, 6) if is_possible else None, "num_labels": labels}
        return json.dumps(record, ensure_ascii=False) + "\n"
    if file_format == "py":
        return f"{tag!r}: {log_prob:.6f},\n" if is_possible else f"{tag!r}: float('-inf'),\n"
    return f"{log_prob:.6f}\n"
