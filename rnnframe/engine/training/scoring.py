"""The losses and errors of a network on a whole dataset."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable

from rnnframe.datasets import Dataset, plan_batches
from rnnframe.engine.batch_shapes import BatchShapes
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.strategy import batches_at_once
from rnnframe.engine.devices.tracing import in_threads
from rnnframe.engine.input_pipeline import report_dropped, shards
from rnnframe.engine.progress import ProgressMeter
from rnnframe.engine.scores import ScoreTotals
from rnnframe.engine.training.step import BatchStep

MOST_BATCHES_EXPLAINED = 3

log = logging.getLogger(__name__)


def score(
    step: BatchStep,
    dataset: Dataset,
    settings: Settings,
    epoch: int,
    global_step: int,
    must_stop: Callable[[], bool] = lambda: False,
) -> ScoreTotals | None:
    """The sums over a dataset, or None if the run was told to stop meanwhile.

    A loss that is not finite stays in the sums, and a warning names its sequences.
    """
    batches = plan_batches(dataset, settings, epoch=epoch, purpose="eval", extern_data=step.program.plan.inputs)
    report_dropped(batches)
    shapes = BatchShapes.fitted([batches]) if step.program.compiled else None
    totals, not_finite = ScoreTotals(), 0
    threads = 1 if step.devices.replicas > 1 else batches_at_once(settings)
    with (
        contextlib.closing(shards(batches, step.devices, shapes=shapes)) as stream,
        ProgressMeter(f"{dataset.name}", len(batches)) as meter,
    ):
        steps = in_threads(lambda parts: step(parts, global_step, must_stop())[0], stream, threads)
        with contextlib.closing(steps):
            for number, (parts, measures) in enumerate(steps):
                if measures.must_stop:
                    return None
                totals.add(measures.totals)
                if not math.isfinite(measures.totals.loss()):
                    not_finite += 1
                    if not_finite <= MOST_BATCHES_EXPLAINED:
                        log.warning("a loss on %s is not finite: %s", dataset, step.culprit(parts, global_step))
                meter.advance(len(batches.indices(number)), totals.loss())
    if (more := not_finite - MOST_BATCHES_EXPLAINED) > 0:
        log.warning("a loss on %s is not finite in %d more of its batches", dataset, more)
    return totals
