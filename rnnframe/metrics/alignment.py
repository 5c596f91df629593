"""Aligns a hypothesis with its reference, by the fewest substitutions, deletions and insertions."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Sequence

Pair = tuple[Hashable | None, Hashable | None]
"""A reference's token and the hypothesis's. None stands for a missing one."""
EDITS = ("substitutions", "deletions", "insertions")


@dataclasses.dataclass(frozen=True)
class Alignment:
    reference: Sequence[Hashable]
    hypothesis: Sequence[Hashable]

    @classmethod
    def closest(cls, hypothesis: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> Alignment:
        """The one with the reference that needs the fewest edits."""
        alignments = [cls(reference, hypothesis) for reference in references]
        return min(alignments, key=lambda each: (each.distance(), len(each.reference)))

    def distance(self) -> int:
        from rapidfuzz.distance import Levenshtein

        return Levenshtein.distance(self.reference, self.hypothesis)

    def pairs(self) -> Iterator[Pair]:
        from rapidfuzz.distance import Levenshtein

        for block in Levenshtein.opcodes(self.reference, self.hypothesis):
            wanted = self.reference[block.src_start : block.src_end]
            yield from itertools.zip_longest(wanted, self.hypothesis[block.dest_start : block.dest_end])

    def errors(self) -> list[Pair]:
        return [(wanted, found) for wanted, found in self.pairs() if wanted != found]


def edit_of(error: Pair) -> str:
    """Which of `EDITS` a pair of different tokens is."""
    wanted, found = error
    return "insertions" if wanted is None else "deletions" if found is None else "substitutions"
