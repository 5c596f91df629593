"""The input pipeline: shards a dataset's batches, feeds them to a `Program`, and explains their failures."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets import Batch, BatchPlan, Dataset
from rnnframe.datasets.io.ragged import Padded, pad
from rnnframe.engine.batch_shapes import BatchShape, BatchShapes
from rnnframe.engine.devices.strategy import Devices
from rnnframe.errors import UserError, blame, some
from rnnframe.lazy import tf
from rnnframe.network import Program

MOST_INPUTS_AT_ONCE = 32

Encoder = Callable[[Any], np.ndarray]

log = logging.getLogger(__name__)


class OutOfMemory(UserError):
    """A batch is too large for the device."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """One replica's rows of a batch.

    Every replica must take part in a step, so one that gets no rows runs the batch's first row with weight 0.
    """

    batch: Batch
    weight: float = 1.0
    shape: BatchShape | None = None
    """What XLA's batch is padded to, if not to the usual sizes."""


class _Tags(Sequence[str]):
    """The names of a batch's sequences, read only if a message needs them."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    @functools.cached_property
    def _tags(self) -> list[str]:
        return self._batch.tags

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, row: Any) -> Any:
        return self._tags[row]


class _Places(Dataset):
    """A stand-in dataset for inputs that come from no corpus, so that error messages can still name them."""

    def __init__(self, places: list[str]) -> None:
        self.places = places

    def tag(self, index: int) -> str:
        return self.places[index]

    def __str__(self) -> str:
        return "the input"


def loose_batch(inputs: dict[str, Padded], places: list[str]) -> Batch:
    return Batch(inputs, np.arange(len(places)), _Places(places))


def encoded(encode: Encoder, by_place: Mapping[str, Any]) -> Batch:
    """Encode strings or audio files as a batch. The keys of `by_place` name them in error messages."""
    arrays = []
    for place, given in by_place.items():
        with blame(place):
            arrays.append(encode(given))
    return loose_batch({"data": pad(arrays)}, list(by_place))


def program_inputs(program: Program, batch: Batch, shape: BatchShape | None = None) -> Any:
    return program.feed(batch.inputs, _Tags(batch), shape.frames if shape else None)


def shards(
    plan: BatchPlan, devices: Devices, start: int = 0, shapes: BatchShapes | None = None
) -> Generator[list[Shard], None, None]:
    """For each batch from number `start` on, the shards of this worker's replicas."""

    def shard(batch: Batch, weight: float) -> Shard:
        return Shard(batch, weight, shapes.of(batch, devices.replicas) if shapes else None)

    with contextlib.ExitStack() as stack:
        streams = [plan.batches(start, replica, devices.replicas) for replica in devices.own_replicas]
        for stream in streams:
            stack.callback(stream.close)
        for number, parts in enumerate(zip(*streams, strict=True), start):
            yield [shard(part, 1.0) if len(part) else shard(plan.read(number, 0, plan.num_seqs), 0.0) for part in parts]


def report_dropped(plan: BatchPlan) -> None:
    for reason, count in plan.dropped.items():
        if count:
            log.info("%s: dropped %s: %s", plan.dataset, counted(count, "sequence"), reason)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextlib.contextmanager
def within_memory(batch: Batch, setting: str = "batch_size") -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        shapes = ", ".join(f"{key!r} {list(values.shape)}" for key, (values, _) in batch.inputs.items())
        cure = f"Lower {setting!r} or 'max_seqs'" if len(batch) > 1 else "Use 'max_seq_length' or a smaller network"
        raise OutOfMemory(
            f"out of memory in a batch of {counted(len(batch), 'sequence')} of {batch.dataset} ({shapes}): "
            f"{some(batch.tags)}. {cure}"
        ) from error
