"""Word, label and sequence error rates over a corpus."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rnnframe.metrics.bleu import corpus_bleu

BLEU_ORDER = 4


class Comparison(NamedTuple):
    """One hypothesis, as plain text, beside the texts that count as right."""

    text: str
    references: list[str]
    label_errors: int
    labels: int


def error_rates(comparisons: Sequence[Comparison], are_words: bool = True) -> dict[str, float]:
    """Those error rates in percent that fit the texts, and BLEU if it does. The closest reference counts.

    `are_words` says that white space separates words, and not phones or the numbers of labels.
    """
    words = [
        closest_edit_distance(each.text.split(), [text.split() for text in each.references]) for each in comparisons
    ]
    rates = {
        "label error rate": 100 * sum(c.label_errors for c in comparisons) / max(sum(c.labels for c in comparisons), 1),
        "sequence error rate": 100 * sum(errors > 0 for errors, _ in words) / len(words),
    }
    if not are_words:
        return rates
    rates = {"word error rate": 100 * sum(errors for errors, _ in words) / max(sum(n for _, n in words), 1), **rates}
    # Without a reference as long as BLEU's longest n-gram, even a perfect result would score 0.
    if any(len(text.split()) >= BLEU_ORDER for each in comparisons for text in each.references):
        rates["BLEU"] = corpus_bleu([each.text for each in comparisons], [each.references for each in comparisons])
    return rates


def closest_edit_distance(found: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> tuple[int, int]:
    """The edit distance to the closest reference, and the length of that reference."""
    from rapidfuzz.distance import Levenshtein

    return min((Levenshtein.distance(found, reference), len(reference)) for reference in references)
