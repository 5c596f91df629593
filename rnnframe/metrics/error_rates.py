"""Word, label and sequence error rates over a corpus."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rnnframe.metrics.bleu import corpus_bleu


class Comparison(NamedTuple):
    """One hypothesis, as plain text, beside the texts that count as right."""

    text: str
    references: list[str]
    label_errors: int
    labels: int


def error_rates(comparisons: Sequence[Comparison]) -> dict[str, float]:
    """Error rates in percent, and BLEU. Words are split at white space, and the closest reference counts."""
    words = [
        closest_edit_distance(each.text.split(), [text.split() for text in each.references]) for each in comparisons
    ]
    return {
        "word error rate": 100 * sum(errors for errors, _ in words) / max(sum(length for _, length in words), 1),
        "label error rate": 100 * sum(c.label_errors for c in comparisons) / max(sum(c.labels for c in comparisons), 1),
        "sequence error rate": 100 * sum(errors > 0 for errors, _ in words) / len(words),
        "BLEU": corpus_bleu([each.text for each in comparisons], [each.references for each in comparisons]),
    }


def closest_edit_distance(found: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> tuple[int, int]:
    """The edit distance to the closest reference, and the length of that reference."""
    from rapidfuzz.distance import Levenshtein

    return min((Levenshtein.distance(found, reference), len(reference)) for reference in references)
