"""The few shapes to which a dataset's batches are padded, as XLA compiles a step once for each shape.

They are fitted to the batches that the config will give, and never to those that a run has met so far. A resumed run
therefore pads each batch as an unbroken one does.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rnnframe.datasets import Batch, Batching, BatchPlan, Dataset, plan_batches
from rnnframe.datasets.templates import has_time
from rnnframe.errors import UserError
from rnnframe.network.batch_padding import BATCH_SIZES
from rnnframe.network.input_validation import SMALLEST_BUCKET, bucket
from rnnframe.tensor import Data

MOST_SHAPES = 10
BATCHES_PER_SHAPE = 10
"""Fewer batches than this do not repay a compilation of their own."""
MOST_GROWTH = 2
"""No shape holds more than this many times the frames of the largest batch, even if that takes further shapes."""
MOST_EPOCHS_SAMPLED, MOST_SEQUENCES_SAMPLED = 32, 500_000


class BatchShape(NamedTuple):
    rows: int
    frames: Mapping[str, int]
    """By data key, the size of its time axis."""


@dataclasses.dataclass(frozen=True, eq=False)
class BatchShapes:
    keys: Sequence[str]
    """The data keys that have a time axis."""
    sizes: np.ndarray
    """For each shape its rows, and then its frames under each key."""

    @classmethod
    def fitted(cls, plans: Iterable[BatchPlan]) -> BatchShapes:
        """Shapes that hold all these batches with little padding."""
        keys, found = [], []
        for plan in plans:
            keys = timed_keys(plan)
            found.append(batch_sizes(plan))
        batches = np.concatenate(found)
        batches[:, 1:] = np.maximum(batches[:, 1:], SMALLEST_BUCKET)
        return cls(keys, _enclosing(batches, min(MOST_SHAPES, math.ceil(len(batches) / BATCHES_PER_SHAPE))))

    @classmethod
    def for_training(cls, dataset: Dataset, batching: Batching, inputs: Mapping[str, Data], epoch: int) -> BatchShapes:
        """Fitted to the first epochs. `epoch` is one that has batches, in case none of those does."""
        plans = list(_first_epochs(dataset, batching, inputs))
        return cls.fitted(plans or [plan_batches(dataset, batching, epoch=epoch, extern_data=inputs)])

    def holding(self, size: np.ndarray, replicas: int = 1) -> np.ndarray:
        """The smallest shape that holds one replica's share of a batch. If none does, each size is rounded up."""
        shapes = np.column_stack([-(-self.sizes[:, 0] // replicas), self.sizes[:, 1:]])
        shapes = shapes[(shapes >= size).all(1)]
        if len(shapes):
            return shapes[frames_in(shapes).argmin()]
        rows, *lengths = size.tolist()
        return np.array([next(count for count in BATCH_SIZES if count >= rows), *map(bucket, lengths)])

    def of(self, batch: Batch, replicas: int = 1) -> BatchShape:
        size = np.array([len(batch), *(batch.inputs[key][0].shape[1] for key in self.keys)])
        rows, *frames = self.holding(size, replicas).tolist()
        return BatchShape(rows, dict(zip(self.keys, frames, strict=True)))


def timed_keys(plan: BatchPlan) -> list[str]:
    return [key for key, template in plan.templates.items() if has_time(template)]


def batch_sizes(plan: BatchPlan) -> np.ndarray:
    """For each batch its rows, and then its longest sequence under each of `timed_keys`."""
    longest = (np.maximum.reduceat(plan.lengths(key), plan.bounds[:-1]) for key in timed_keys(plan))
    return np.column_stack([np.diff(plan.bounds), *longest]).astype(np.int64)


def frames_in(sizes: np.ndarray) -> np.ndarray:
    """The frames of all keys together, padding included."""
    return sizes[..., 0] * np.maximum(sizes[..., 1:].sum(-1), 1)


def _first_epochs(dataset: Dataset, batching: Batching, inputs: Mapping[str, Data]) -> Iterator[BatchPlan]:
    """Their number does not depend on `num_epochs`, so that a run can be prolonged without changing its shapes."""
    sequences = 0
    for epoch in range(1, MOST_EPOCHS_SAMPLED + 1):
        try:
            plan = plan_batches(dataset, batching, epoch=epoch, extern_data=inputs, warns=False)
        except UserError:
            continue  # The run reports it if it reaches this epoch.
        yield plan
        if (sequences := sequences + plan.num_seqs) >= MOST_SEQUENCES_SAMPLED:
            return


def _enclosing(batches: np.ndarray, count: int) -> np.ndarray:
    """Start with one shape for all batches, and keep splitting the one whose split saves the most frames."""
    sizes, weights = np.unique(batches, axis=0, return_counts=True)
    shapes, limit = sizes.max(0)[None], MOST_GROWTH * frames_in(sizes).max()
    while True:
        owners = np.where((shapes >= sizes[:, None]).all(2), frames_in(shapes), np.inf).argmin(1)
        groups = [owners == owner for owner in np.unique(owners)]
        shapes = np.array([sizes[group].max(0) for group in groups])
        is_too_large = frames_in(shapes) > limit
        if len(shapes) == len(sizes) or (len(shapes) >= count and not is_too_large.any()):
            return shapes
        splits = [_best_split(sizes[group], weights[group]) for group in groups]
        chosen = max(range(len(shapes)), key=lambda index: (is_too_large[index], splits[index][0]))
        if not splits[chosen][0]:
            return shapes
        shapes = np.concatenate([np.delete(shapes, chosen, 0), splits[chosen][1]])


def _best_split(sizes: np.ndarray, weights: np.ndarray) -> tuple[int, np.ndarray]:
    """The frames that two shapes save over one, and those shapes. The batches are cut apart along one measure."""
    best = 0, sizes
    for measure in (*sizes.T, frames_in(sizes), sizes[:, 1:].sum(1)) if len(sizes) > 1 else ():
        order = np.argsort(measure, kind="stable")
        lower = np.maximum.accumulate(sizes[order])[:-1]
        upper = np.maximum.accumulate(sizes[order[::-1]])[::-1][1:]
        below, whole = np.cumsum(weights[order])[:-1], frames_in(sizes.max(0))
        saved = (whole - frames_in(lower)) * below + (whole - frames_in(upper)) * (weights.sum() - below)
        if saved[cut := saved.argmax()] > best[0]:
            best = int(saved[cut]), np.stack([lower[cut], upper[cut]])
    return best
