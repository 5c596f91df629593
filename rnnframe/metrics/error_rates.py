"""Word, character, label and sequence error rates over a corpus, and any metric by its name."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from rnnframe.metrics.alignment import Alignment
from rnnframe.metrics.overlap import OVERLAP_METRICS, overlap_score
from rnnframe.metrics.significance import rate_of

Metric = Literal["wer", "cer", "ser", "bleu", "chrf"]
METRICS: tuple[Metric, ...] = get_args(Metric)
BLEU_ORDER = 4


class Comparison(NamedTuple):
    """One hypothesis, as plain text, beside the texts that count as right."""

    text: str
    references: list[str]
    label_errors: int
    labels: int


def corpus_score(metric: str, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """An error rate in percent, BLEU or chrF. `references` holds one or more texts for each hypothesis."""
    if metric in OVERLAP_METRICS:
        return overlap_score(metric, hypotheses, references)
    return float(rate_of(error_counts(metric, alignments(metric, hypotheses, references)).sum(0)))


def alignments(metric: str, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> list[Alignment]:
    """Those of words or, for "cer", of characters, among which the spaces between words count."""
    tokens = str.strip if metric == "cer" else str.split
    pairs = zip(hypotheses, references, strict=True)
    return [Alignment.closest(tokens(text), [tokens(each) for each in wanted]) for text, wanted in pairs]


def error_counts(metric: str, aligned: Sequence[Alignment]) -> np.ndarray:
    """For each sentence its errors, and the number that they are a share of."""
    if metric == "ser":
        return np.array([(each.reference != each.hypothesis, 1) for each in aligned])
    return np.array([(each.distance(), len(each.reference)) for each in aligned])


def fits_bleu(references: Sequence[Sequence[str]]) -> bool:
    """Without a reference as long as BLEU's longest n-gram, even a perfect result would score 0."""
    return any(len(text.split()) >= BLEU_ORDER for texts in references for text in texts)


def error_rates(comparisons: Sequence[Comparison], are_words: bool = True) -> dict[str, float]:
    """Those error rates in percent that fit the texts, and BLEU if it does. The closest reference counts.

    `are_words` says that white space separates words, and not phones or the numbers of labels.
    """
    texts, references = [each.text for each in comparisons], [each.references for each in comparisons]
    rates = {"word error rate": corpus_score("wer", texts, references)} if are_words else {}
    rates["label error rate"] = float(rate_of(np.sum([(c.label_errors, c.labels) for c in comparisons], 0)))
    rates["sequence error rate"] = corpus_score("ser", texts, references)
    if are_words and fits_bleu(references):
        rates["BLEU"] = corpus_score("bleu", texts, references)
    return rates


def closest_edit_distance(found: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> tuple[int, int]:
    """The edit distance to the closest reference, and the length of that reference."""
    closest = Alignment.closest(found, references)
    return closest.distance(), len(closest.reference)
