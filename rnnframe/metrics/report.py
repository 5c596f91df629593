"""All that a paper reports of one or more systems on a test set, as plain values."""

from __future__ import annotations

import collections
import dataclasses
import unicodedata
from collections.abc import Sequence

from rnnframe.metrics.alignment import EDITS, Alignment, Pair, edit_of
from rnnframe.metrics.error_rates import METRICS, alignments, error_counts, fits_bleu
from rnnframe.metrics.overlap import OVERLAP_METRICS, overlap_estimates
from rnnframe.metrics.significance import Estimate, rate_estimates


@dataclasses.dataclass(frozen=True)
class Scoring:
    metrics: Sequence[str] | None = None
    """By default all that fit the references."""
    resamples: int = 1000
    tokenizer: str | None = None
    lowercase: bool = False
    strip_punctuation: bool = False

    def normalized(self, text: str) -> str:
        if self.strip_punctuation:
            text = " ".join(word for word in map(_without_punctuation, text.split()) if word)
        return text.lower() if self.lowercase else text


@dataclasses.dataclass
class SystemReport:
    words: list[Alignment]
    scores: dict[str, Estimate] = dataclasses.field(default_factory=dict)

    def confusions(self) -> collections.Counter[Pair]:
        return collections.Counter(error for alignment in self.words for error in alignment.errors())

    def edits(self) -> dict[str, int]:
        counts = collections.Counter(map(edit_of, self.confusions().elements()))
        return {name: counts[name] for name in EDITS}

    def reference_words(self) -> int:
        return sum(len(alignment.reference) for alignment in self.words)


def scored(
    systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]], scoring: Scoring
) -> tuple[list[SystemReport], dict[str, str]]:
    """A report for each system, and sacreBLEU's signatures. Each sentence has one or more references."""
    systems, references = ([[scoring.normalized(x) for x in texts] for texts in side] for side in (systems, references))
    reports = [SystemReport(alignments("wer", texts, references)) for texts in systems]
    shows_bleu = scoring.tokenizer is not None or fits_bleu(references)
    signatures = {}
    for metric in scoring.metrics or [name for name in METRICS if name != "bleu" or shows_bleu]:
        if metric in OVERLAP_METRICS:
            options = scoring.resamples, scoring.tokenizer, scoring.lowercase
            estimates, signatures[metric] = overlap_estimates(metric, systems, references, *options)
        else:
            counts = [error_counts(metric, alignments(metric, texts, references)) for texts in systems]
            estimates = rate_estimates(counts, scoring.resamples)
        for report, estimate in zip(reports, estimates, strict=True):
            report.scores[metric] = estimate
    return reports, signatures


def _without_punctuation(word: str) -> str:
    return "".join(character for character in word if not unicodedata.category(character).startswith("P"))
