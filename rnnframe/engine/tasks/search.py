"""The task `search`: hypotheses for a dataset, or for the lines of standard input as they come."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rnnframe.datasets import Dataset, plan_batches
from rnnframe.engine.config.settings import STANDARD_INPUT
from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.decoding.hypotheses import Beam
from rnnframe.engine.decoding.inference import Outputs, TrainedNetwork
from rnnframe.engine.decoding.references import compared, spells_words
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import MOST_INPUTS_AT_ONCE, Encoder, counted, encoded, report_dropped
from rnnframe.engine.logging import duration
from rnnframe.engine.output_guard import check_output, check_outputs
from rnnframe.engine.progress import ProgressMeter
from rnnframe.engine.stage import output_layers, same
from rnnframe.engine.tasks.answering import Answering, warn_of_nan
from rnnframe.engine.tasks.hdf_dumps import write_dumps
from rnnframe.engine.tasks.input_lines import lines_as_they_come, text_of
from rnnframe.engine.tasks.output_files import HypothesisWriter, framed, write_lines, write_scores
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.metrics.error_rates import Comparison, error_rates
from rnnframe.network import Mode, Result

log = logging.getLogger(__name__)


def run(experiment: Experiment, cluster: Cluster) -> None:
    if experiment.settings.test_sets:
        _decode_test_sets(experiment, cluster)
        return
    check_outputs(experiment, "search_output_file", "eval_output_file")
    trained = TrainedNetwork(experiment, Mode.SEARCH)
    settings = trained.stage.settings
    name = "eval" if settings.search_data is None else "search_data"
    spec = getattr(settings, name)
    if spec is not None and not same(spec, STANDARD_INPUT):
        dataset = experiment.dataset(name, spec, trained.stage.epoch)
        if cluster.is_chief:
            write_dumps(trained, Mode.SEARCH, {name: dataset})
        rates = SearchTask(experiment, trained, dataset).decode_dataset(dataset, cluster, settings.search_output_file)
        if cluster.is_chief:
            write_scores(settings, rates)
    elif cluster.is_chief:
        SearchTask(experiment, trained, None).decode_lines(experiment.encoder())


def _decode_test_sets(experiment: Experiment, cluster: Cluster) -> None:
    """Every set is opened, and every output checked, before the first is decoded."""
    specs = experiment.settings.test_sets or {}
    paths = {name: _output_of(experiment.settings.search_output_file, name) for name in specs}
    check_outputs(experiment, "eval_output_file")
    for name, path in paths.items():
        if path:
            check_output(experiment.settings, f"the 'search_output_file' of {name!r}", path)
    trained = TrainedNetwork(experiment, Mode.SEARCH)
    datasets, rates, problems = {}, {}, []
    for name, spec in specs.items():
        with blame(f"test set {name!r}"):
            datasets[name] = experiment.dataset("search_data", spec, trained.stage.epoch)
    if cluster.is_chief:
        write_dumps(trained, Mode.SEARCH, datasets)
    for name, dataset in datasets.items():
        log.info("test set %r", name)
        try:
            with blame(f"test set {name!r}"):
                rates[name] = SearchTask(experiment, trained, dataset).decode_dataset(dataset, cluster, paths[name])
        except DataError as error:  # The other sets can still be answered.
            problems.append(error)
    if cluster.is_chief:
        write_scores(trained.stage.settings, rates)
    for problem in problems[:-1]:
        log.error("%s", problem)
    if problems:
        raise problems[-1]


def _output_of(pattern: str | None, name: Any) -> str | None:
    """A test set's name replaces `{name}`, or else goes before the file's suffixes."""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.+-]+", name)):
        raise ConfigError(f"in 'search_data', expected a 'class', or test sets with plain names; found {name!r}")
    if not pattern or "{name}" in pattern:
        return pattern and pattern.replace("{name}", name)
    folder, file = os.path.split(pattern)
    stem, dot, suffixes = file.partition(".")
    return os.path.join(folder, f"{stem}.{name}{dot}{suffixes}")


class SearchTask:
    """Turns the inputs of a dataset, or of standard input, into the text of the output file."""

    def __init__(self, experiment: Experiment, trained: TrainedNetwork, dataset: Dataset | None) -> None:
        self.trained, stage = trained, trained.stage
        self.settings = settings = stage.settings
        layers = output_layers(settings, Mode.SEARCH)
        search = GuidedSearch(experiment, stage, layers, dataset)
        self.plan, options = search.configured()
        self.transcribers = [search.transcriber(self.plan, layer) for layer in layers]
        self.answering = Answering()
        self.n_best = options.n_best
        lists = {
            x.layer for x in self.transcribers if x.has_beam and (self.n_best or search.plain.outputs[x.layer].beam)
        }
        self.writer = HypothesisWriter(
            self.transcribers, settings.search_output_file_format, settings.search_merge_subwords, lists
        )
        labelled = [key for key, each in dataset.templates.items() if each.sparse] if dataset else []
        self.scored = [each for each in self.transcribers if settings.search_do_eval and each.target in labelled]

    def decode_dataset(self, dataset: Dataset, cluster: Cluster, path: str | None) -> dict[str, dict[str, float]]:
        """Write the hypotheses, and return each layer's error rates. Only the chief does either."""
        batches = plan_batches(dataset, self.settings, purpose="search", extern_data=self.plan.inputs)
        report_dropped(batches)
        devices = Devices(self.settings, cluster)
        outputs, started = Outputs(self.trained, self.plan, devices), time.monotonic()
        numbers = range(cluster.worker, len(batches), cluster.workers)
        entries: list[tuple[int, str]] = []
        comparisons: dict[str, list[Comparison]] = {each.layer: [] for each in self.scored}
        with (
            ProgressMeter("search", len(numbers)) as meter,
            contextlib.closing(self.answering.of_batches(outputs, batches, numbers)) as answers,
        ):
            for batch, results in answers:
                beams = self._beams(results)
                entries += zip(batch.indices.tolist(), self.writer.entries(batch.tags, beams), strict=True)
                for each in self.scored:
                    comparisons[each.layer] += compared(each, batch, beams[each.layer])
                meter.advance(len(batch))
        shards = devices.gathered([entries, comparisons, self.answering.failures])
        if not cluster.is_chief:
            return {}
        texts = dict(entry for own, _, _ in shards for entry in own)
        self.answering.answered, self.answering.failures = len(texts), [each for *_, own in shards for each in own]
        self.answering.check_any()
        lines = (texts.get(index, self._gap) for index in sorted(batches.order.tolist()))
        write_lines(path, framed(self.writer.file_format, lines))
        log.info("decoded %s in %s", counted(len(texts), "sequence"), duration(time.monotonic() - started))
        self.answering.check_all()  # Error rates over a part of the corpus would mislead.
        joined = {layer: [Comparison(*each) for _, own, _ in shards for each in own[layer]] for layer in comparisons}
        source = dataset.vocabularies.get("data")
        are_words = {each.layer: spells_words(each.vocabulary, source) for each in self.scored}
        return {x: _reported(x, each, are_words[x]) for x, each in joined.items() if each}

    def decode_lines(self, encode: Encoder) -> None:
        outputs = Outputs(self.trained, self.plan, Devices(self.settings, Cluster()))
        log.info("reading lines from standard input")
        write_lines(self.settings.search_output_file, framed(self.writer.file_format, self._answers(encode, outputs)))
        self.answering.check_all()

    @property
    def _gap(self) -> str:
        """What stands for an input without an answer. Plain lines have no tags, so they must keep their places."""
        return "\n" if self.writer.file_format == "txt" else ""

    def _answers(self, encode: Encoder, outputs: Outputs) -> Iterator[str]:
        def entries(lines: Sequence[tuple[int, bytes]]) -> list[str]:
            places = {f"standard input, line {number + 1}": line for number, line in lines}
            batch = encoded(lambda line: encode(text_of(line)), places)
            beams = self._beams(warn_of_nan(batch, outputs(batch)))
            return self.writer.entries([f"line-{number}" for number, _ in lines], beams)

        most = self.settings.max_seqs or 0
        lines = []
        for lines in lines_as_they_come(most if most > 0 else MOST_INPUTS_AT_ONCE):
            yield from (entry or self._gap for entry in self.answering.of_group(lines, entries))
        self.answering.check_any()
        if not lines and self.settings.search_data is None:
            raise ConfigError("there is nothing to search: 'search_data' is not set, and standard input is empty")

    def _beams(self, results: dict[str, Result]) -> dict[str, list[Beam]]:
        return {
            each.layer: [beam[: self.n_best] for beam in each.beams(results[each.layer])] for each in self.transcribers
        }


def _reported(layer: str, comparisons: list[Comparison], are_words: bool) -> dict[str, float]:
    rates = error_rates(comparisons, are_words)
    figures = ", ".join(f"{name} {value:.2f}{'' if name == 'BLEU' else ' %'}" for name, value in rates.items())
    log.info("layer %r, %s: %s", layer, counted(len(comparisons), "reference"), figures)
    return rates
