"""The interface through which batching reads a dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rnnframe.datasets.batching.selection import Selectable, Selection
from rnnframe.datasets.io.ragged import Padded
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.tensor import Data


class BatchSource(Selectable, Protocol):
    """What batches and their consumers need of a `Dataset`, which documents each member."""

    vocabularies: dict[str, Vocabulary]
    selection: Selection
    chunking: Any
    min_chunk_size: int | Mapping[str, int] | None

    def at_epoch(self, epoch: int, seed: int = 0, training: bool = False) -> BatchSource: ...
    def template(self, key: str) -> Data: ...
    def unusable(self) -> Mapping[str, np.ndarray]: ...
    def read(self, indices: np.ndarray, keys: Sequence[str]) -> dict[str, Padded]: ...
    def references(self, index: int, key: str) -> list[str]: ...
    def tags_of(self, indices: np.ndarray) -> list[str]: ...
    def place(self, index: int) -> str: ...
