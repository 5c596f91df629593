"""Vocabularies turn text into labels and back."""

from __future__ import annotations

from collections.abc import Iterable


class Vocabulary:
    """Words separated by white space. `labels[i]` is the entry with id `i`, and `len()` the number of ids."""

    labels: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def encode(self, text: str) -> list[int]:
        """The ids of a text, followed by `seq_postfix`."""
        raise NotImplementedError

    def spell(self, ids: Iterable[int]) -> str:
        """Every label as it is, joined by spaces (characters by nothing): what a search output file holds."""
        return " ".join(self.labels[label] for label in ids)

    def decode(self, ids: Iterable[int]) -> str:
        """Plain text, for people and for scoring: subwords are merged and a final end label is dropped."""
        raise NotImplementedError
