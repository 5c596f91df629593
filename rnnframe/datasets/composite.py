"""`CompositeDataset`: the base of datasets that consist of others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.registry import describe_dataset


class CompositeDataset(Dataset):
    @classmethod
    def without_corpus(cls, given: Mapping[str, Any], model_files: ModelFiles | None = None) -> Self:
        dataset = cls.unopened(given, model_files)
        dataset._open_parts(describe_dataset)
        return dataset

    def _open_parts(self, opener: Callable[[Any, str, ModelFiles], Dataset]) -> None:
        """Open or describe the parts, and take the data keys from them."""
        raise NotImplementedError
