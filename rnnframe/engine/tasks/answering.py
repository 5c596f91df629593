"""A task answers every input that it can, names the others, and only then fails."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

import numpy as np

from rnnframe.datasets import Batch, BatchPlan
from rnnframe.engine.decoding.inference import Outputs
from rnnframe.engine.devices.tracing import in_threads
from rnnframe.engine.input_pipeline import counted
from rnnframe.errors import DataError, some
from rnnframe.network import Result

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_FAILURES_AT_FIRST = 100
"""If so many inputs fail before any is answered, the mistake is not in single inputs."""

log = logging.getLogger(__name__)


class Answering:
    """Keeps the account of one task's inputs."""

    def __init__(self) -> None:
        self.answered = 0
        self.failures: list[str] = []

    def of_group(
        self, items: Sequence[Item], answer: Callable[[Sequence[Item]], Sequence[Answer]]
    ) -> list[Answer | None]:
        """An answer for each item, or None for a bad one. Only if the group fails are its items tried one by one."""
        if len(items) > 1:
            with contextlib.suppress(DataError):
                answers: list[Answer | None] = [*answer(items)]
                self.answered += len(items)
                return answers
        return [self._alone(item, answer) for item in items]

    def of_batches(
        self, outputs: Outputs, batches: BatchPlan, numbers: Iterable[int]
    ) -> Generator[tuple[Batch, dict[str, Result]], None, None]:
        """The outputs for the batches with these numbers. A batch with a bad sequence comes in single rows."""

        def read(number: int) -> tuple[int, Batch | None]:
            with contextlib.suppress(DataError):
                return number, batches.read(number)
            return number, None

        def run(item: tuple[int, Batch | None]) -> dict[str, Result] | None:
            with contextlib.suppress(DataError):
                return None if item[1] is None else outputs(item[1])
            return None

        def row_alone(rows: Sequence[tuple[int, int]]) -> list[tuple[Batch, dict[str, Result]]]:
            ((number, row),) = rows
            batch = batches.read(number, row, len(batches.indices(number)))
            return [(batch, outputs(batch))]

        with contextlib.closing(in_threads(run, map(read, numbers), outputs.threads)) as stream:
            for (number, batch), results in stream:
                if batch is not None and results is not None:
                    self.answered += len(batch)
                    yield batch, warn_of_nan(batch, results)
                    continue
                for row in range(len(batches.indices(number))):
                    if alone := self._alone((number, row), row_alone):
                        yield alone[0], warn_of_nan(*alone)

    def check_any(self) -> None:
        """Fail if no input was answered. Called before the output is written, it leaves an earlier one in place."""
        if self.failures and not self.answered:
            raise DataError(self.failures[0])

    def check_all(self) -> None:
        self.check_any()
        if self.failures:
            counts = f"{len(self.failures):,} of {counted(len(self.failures) + self.answered, 'input')}"
            raise DataError(f"the output has no answer for {counts}. The first: {self.failures[0]}")

    def _alone(self, item: Item, answer: Callable[[Sequence[Item]], Sequence[Answer]]) -> Answer | None:
        try:
            (found,) = answer([item])
        except DataError as error:
            log.warning("no answer: %s", error)
            self.failures.append(str(error))
            if len(self.failures) >= MOST_FAILURES_AT_FIRST:
                self.check_any()
            return None
        self.answered += 1
        return found


def warn_of_nan(batch: Batch, results: dict[str, Result]) -> dict[str, Result]:
    """Name the sequences whose outputs or scores hold a NaN, and pass the results on."""
    for layer, result in results.items():
        arrays = [x for x in (result.values, result.scores) if x is not None and np.asarray(x).dtype.kind == "f"]
        rows = {int(row) for x in arrays for row in np.flatnonzero(np.isnan(x).any(tuple(range(1, x.ndim))))}
        if rows:
            tags = batch.tags
            log.warning(
                "layer %r gives NaN for %s of %s", layer, some([tags[row] for row in sorted(rows)]), batch.dataset
            )
    return results
