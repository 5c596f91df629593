"""`++profile true`: where the time of the training steps goes, and a trace of a few for TensorBoard."""

from __future__ import annotations

import contextlib
import logging
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rnnframe.engine.config.settings import Settings
from rnnframe.lazy import tf

TRACED_STEPS = 5
PARTS = ("input", "compiling", "computing", "updating", "saving", "scoring")
Item = TypeVar("Item")

log = logging.getLogger(__name__)


class Profile:
    """Measures where the time of training goes. It does nothing unless the setting `profile` is on."""

    def __init__(self, settings: Settings, is_alone: bool) -> None:
        self.is_on, self._may_repeat = settings.profile, is_alone
        self.folder = settings.tf_log_dir or os.path.join(os.path.dirname(settings.model or ""), "profile")
        self._seconds: dict[str, float] = dict.fromkeys(PARTS, 0.0)
        self._step_seconds: list[float] = []
        self._steps = 0
        self._is_tracing = False

    @contextlib.contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[part] += time.perf_counter() - started

    def waiting(self, batches: Iterable[Item]) -> Iterator[Item]:
        stream = iter(batches)
        while True:
            with self.timing("input"):
                batch = next(stream, None)
            if batch is None:
                return
            yield batch

    def step(self, compute: Callable[[], Item]) -> Item:
        """Run and time `compute`, which must have no side effects.

        An unusually slow step is run again, and the difference between the two runs is counted as compilation.
        """
        if not self.is_on:
            return compute()
        started = time.perf_counter()
        result = compute()
        first = seconds = time.perf_counter() - started
        if self._may_repeat and seconds > 2 * statistics.median(self._step_seconds[-50:] or [0.0]):
            compute()
            seconds = min(first, time.perf_counter() - started - first)
        self._seconds["compiling"] += first - seconds
        self._seconds["computing"] += seconds
        self._step_seconds.append(seconds)
        self._steps += 1
        if self._steps == 1:
            tf.profiler.experimental.start(self.folder)
            self._is_tracing = True
        elif self._steps > TRACED_STEPS:
            self._end_trace()
        return result

    def report(self) -> None:
        """Log how the time since the last report was spent."""
        self._end_trace()
        if self.is_on and (steps := len(self._step_seconds)):
            total = sum(self._seconds.values())
            log.info("profile of %d steps:", steps)
            for part, seconds in self._seconds.items():
                figures = seconds, 1e3 * seconds / steps, 100 * seconds / total
                log.info("  %-10s %8.2f s %9.2f ms a step %5.1f %%", part, *figures)
        self._seconds = dict.fromkeys(PARTS, 0.0)
        self._step_seconds.clear()

    def _end_trace(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            tf.profiler.experimental.stop()
            log.info("wrote a trace; see it with: tensorboard --logdir %s", self.folder)
