"""An epoch's batches, as a plan that is a pure function of the dataset, the epoch and the settings."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Mapping
from typing import Any, Literal

import numpy as np

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.ragged import Padded
from rnnframe.options import Configurable, option
from rnnframe.tensor import Data

Purpose = Literal["train", "eval", "search"]


class Batching(Configurable):
    """The config's settings that shape batches. The engine's settings may inherit from this class."""

    batch_size: int | Mapping[str, int] | None = option(
        None, "The most frames in a batch, padding included: for every data key, or a dict by key. 0 is no limit."
    )
    max_seqs: int | None = option(None, "The most sequences in a batch. 0 or -1 is no limit.")
    max_seq_length: float | Mapping[str, float] | None = option(
        None, "Training drops longer sequences: a limit for every key, or a dict by key. Below 0, for `classes` alone."
    )
    min_seq_length: int | Mapping[str, int] | None = option(None, "Training drops shorter sequences.")
    chunking: Any = option(None, 'Train on pieces of sequences: `"size:step"`, or `(size, step)`, each maybe by key.')
    batching: str | None = option(None, "The `seq_ordering` of a training dataset that names none.")


@dataclasses.dataclass(frozen=True)
class Batch:
    """`inputs` is what `Model.forward` takes; `indices` are the rows' positions in the corpus."""

    inputs: dict[str, Padded]
    indices: np.ndarray
    dataset: Dataset

    @property
    def tags(self) -> list[str]:
        """The names of the sequences, read only now."""
        return [self.dataset.tag(index) for index in self.indices.tolist()]

    def __len__(self) -> int:
        return len(self.indices)


class BatchPlan:
    """The batches of one epoch. `len(plan)` counts them and `plan[k]` reads one, touching no other."""

    dataset: Dataset
    num_seqs: int
    """The rows of all batches together."""
    dropped: dict[str, int]
    """How many sequences were left out, by reason, such as `{"longer than max_seq_length": 3}`. For the log."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, number: int) -> Batch:
        raise NotImplementedError

    def indices(self, number: int) -> np.ndarray:
        """The corpus indices of a batch's rows. Nothing is read."""
        raise NotImplementedError

    def read(self, number: int, worker: int = 0, workers: int = 1) -> Batch:
        """One worker's share of a batch: every `workers`-th row. It may have no rows."""
        raise NotImplementedError

    def batches(self, start: int = 0, worker: int = 0, workers: int = 1) -> Generator[Batch, None, None]:
        """The batches from number `start` on, read ahead by a thread that ends when the generator is closed."""
        raise NotImplementedError


def plan_batches(
    dataset: Dataset,
    batching: Batching,
    *,
    epoch: int = 1,
    seed: int = 0,
    purpose: Purpose = "train",
    extern_data: Mapping[str, Data] | None = None,
) -> BatchPlan:
    """Plan an epoch (from 1). `seed` shifts the shuffling; at 0 it is RETURNN's, which `random_seed` leaves alone.

    `purpose` is "train"; "eval" (sorted unless the dataset says otherwise, and no length limit or chunking from the
    settings); or "search", also for forwarding (every sequence once, longest first).
    `extern_data` holds the keys to read, with their declared templates; by default all that the dataset has. Values
    come in the declared dtype, and a missing key, a wrong size or a label out of range is a `DataError`.
    """
    raise NotImplementedError
