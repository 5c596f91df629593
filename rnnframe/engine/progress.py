"""Shows how far a task has come."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any

from rnnframe.engine.logging import duration, write_held_lines
from rnnframe.errors import printable

SECONDS_BETWEEN_LINES = 60.0

log = logging.getLogger(__name__)


class ProgressMeter:
    """Progress through some batches: a bar on a terminal, and a plain line now and then in the log."""

    def __init__(self, title: str, batches: int, done: int = 0) -> None:
        self.title, self.batches, self.done = printable(title), batches, done
        self._first, self._sequences = done, 0
        self._started = self._reported = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> ProgressMeter:
        write_held_lines()
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(20), TextColumn("{task.fields[status]}")
            self._bar = Progress(
                *columns,
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=2,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._task = self._bar.add_task(self.title, total=self.batches, completed=self.done, status="")
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, sequences: int, loss: float | None = None) -> None:
        self.done += 1
        self._sequences += sequences
        now = time.monotonic()
        if self._bar:
            self._bar.update(self._task, completed=self.done, status=self._status(now, loss))
        elif now - self._reported >= SECONDS_BETWEEN_LINES:
            self._reported = now
            log.info("%s: %s", self.title, self._status(now, loss))

    def _status(self, now: float, loss: float | None) -> str:
        elapsed = max(now - self._started, 1e-9)
        left = elapsed / (self.done - self._first) * (self.batches - self.done)
        parts = [f"batch {self.done}/{self.batches}", *([] if loss is None else [f"loss {loss:.4f}"])]
        return ", ".join([*parts, f"{self._sequences / elapsed:,.0f} sequences/s", f"{duration(left)} left"])
