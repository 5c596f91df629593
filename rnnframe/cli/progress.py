"""Prints answers, below which a terminal shows how far the work has come."""

from __future__ import annotations

import sys

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rnnframe.engine.logging import duration


class AnswerPrinter:
    """`total` is the number of inputs, or None if that is unknown."""

    def __init__(self, total: int | None, shows_bar: bool) -> None:
        columns = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.fields[status]}")
        self._shows_bar, self._done = shows_bar, 0
        self._bar = Progress(
            "decoding",
            *columns,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=total, status="")

    def __enter__(self) -> AnswerPrinter:
        self._show(True)
        return self

    def __exit__(self, *_: object) -> None:
        self._show(False)

    def within_recording(self, length: float, seconds: float) -> None:
        status = f"at {duration(seconds)} of {duration(length)}"
        self._bar.update(self._task, completed=self._done + seconds / length, status=status)

    def print(self, answers: list[str]) -> None:
        self._done += len(answers)
        self._bar.update(self._task, completed=self._done, status="")
        if shares_terminal := sys.stdout.isatty():
            self._show(False)
        sys.stdout.buffer.write("".join(answers).encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
        if shares_terminal:
            self._show(True)

    def _show(self, visible: bool) -> None:
        if self._shows_bar:
            (self._bar.start if visible else self._bar.stop)()
