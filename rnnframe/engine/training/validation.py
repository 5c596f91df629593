"""Validation by decoding: error rates, BLEU and chrF of a search on the dev data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rnnframe.core.params import Param
from rnnframe.datasets import Batch, BatchPlan, Dataset, plan_batches
from rnnframe.engine.checkpoints.ranking import metric_of
from rnnframe.engine.checkpoints.weights import completed, preloaded
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.guided_search import GuidedSearch
from rnnframe.engine.decoding.hypotheses import Transcriber
from rnnframe.engine.decoding.references import compared
from rnnframe.engine.devices.strategy import Devices, batches_at_once
from rnnframe.engine.devices.tracing import in_threads, scalar, to_numpy, traced
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import program_inputs, within_memory
from rnnframe.engine.progress import ProgressMeter
from rnnframe.engine.stage import TrainingStage, output_layers
from rnnframe.engine.training.learner import with_adapters
from rnnframe.errors import ConfigError, DataError, blame
from rnnframe.lazy import tf
from rnnframe.metrics.error_rates import Comparison, corpus_score
from rnnframe.network import Mode, Parameters, Plan, Program, Result


def wanted_metrics(stage: TrainingStage) -> dict[str, list[str]]:
    """By dataset, the metrics of `dev_metrics` and those that the watched score names."""
    settings, datasets = stage.settings, stage.datasets_to_score()
    wanted = {"dev": _listed(settings.dev_metrics)} if settings.dev_metrics else {}
    if wanted and "dev" not in datasets:
        raise ConfigError("setting 'dev_metrics' needs the dataset 'dev'")
    for key in _listed(settings.learning_rate_control_error_measure or ()):
        name, metric = key.rpartition("_")[0], metric_of(key)
        if metric and name in datasets and metric not in wanted.setdefault(name, []):
            wanted[name].append(metric)
    return wanted


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def is_due(settings: Settings, epoch: int) -> bool:
    return epoch % settings.dev_metrics_interval == 0 or epoch == settings.num_epochs


def planned_search(experiment: Experiment, stage: TrainingStage) -> tuple[Plan, Transcriber]:
    with blame("validation by decoding"):
        search = GuidedSearch(experiment, stage, output_layers(stage.settings, Mode.SEARCH)[:1])
        options = search.configured_options().changed(stage.settings.dev_search_options or {})
        plan = search.plan(search.request(options)) if options.given else search.plain
        return plan, search.transcriber(plan)


class Validation:
    """The search of one stage. It reads `variables` as they are in each call, and is traced in the first."""

    def __init__(
        self,
        experiment: Experiment,
        stage: TrainingStage,
        params: Mapping[str, Param],
        variables: Mapping[str, Any],
        devices: Devices,
    ) -> None:
        self.settings, self.devices = stage.settings, devices
        plan, self.transcriber = planned_search(experiment, stage)
        plan, parameters = with_adapters(plan, params), Parameters(self.settings.random_seed)
        parameters.variables.update(variables)
        # What only the search reads, such as a language model in the net dict, is not among the variables.
        missing = {name: param for name, param in plan.params.items() if name not in variables}
        first = preloaded(self.settings, missing, stage.labeller(plan), training=False) if missing else {}
        with tf.device(devices.names[0]), blame("validation by decoding"):
            parameters.ensure(missing, completed(plan, first, variables, "training", stage.labeller(plan)))
            self._program = Program(plan, parameters, self.settings)

    def batches(self, dataset: Dataset) -> BatchPlan:
        """It refuses a dataset that does not fit."""
        target = self.transcriber.target
        if target not in dataset.templates or not dataset.templates[target].sparse:
            raise DataError(f"cannot validate by decoding: {dataset} has no labels under {target!r}")
        return plan_batches(dataset, self.settings, purpose="search", extern_data=self._program.plan.inputs)

    def scores(
        self, dataset: Dataset, metrics: Sequence[str], global_step: int, must_stop: Callable[[], bool] = lambda: False
    ) -> dict[str, float] | None:
        """By metric, or None if the run was told to stop meanwhile."""
        batches, cluster, run = self.batches(dataset), self.devices.cluster, self._run
        numbers = range(cluster.worker, len(batches), cluster.workers)

        def decode(batch: Batch) -> Result:
            with tf.device(self.devices.names[0]), within_memory(batch):
                return to_numpy(run(program_inputs(self._program, batch), global_step).outputs[self.transcriber.layer])

        answers = in_threads(decode, (batches[number] for number in numbers), batches_at_once(self.settings))
        found: list[Comparison] = []
        with contextlib.closing(answers), ProgressMeter(f"decoding {dataset.name}", len(numbers)) as meter:
            for batch, result in answers:
                if cluster.workers == 1 and must_stop():  # Several workers would have to agree on it.
                    return None
                found += compared(self.transcriber, batch, self.transcriber.beams(result))
                meter.advance(len(batch))
        found = [Comparison(*each) for own in self.devices.gathered(found) for each in own]
        if not found:
            raise DataError(f"cannot validate by decoding: {dataset} has no references")
        texts, references = [each.text for each in found], [each.references for each in found]
        return {metric: corpus_score(metric, texts, references) for metric in metrics}

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        with tf.device(self.devices.names[0]):
            return traced(self._program.run, [self._program.signature, scalar("int64")], self.settings.eager)
