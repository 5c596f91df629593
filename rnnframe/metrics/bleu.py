"""The BLEU score, as sacreBLEU computes it."""

from __future__ import annotations

from collections.abc import Sequence


def corpus_bleu(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """`references` holds one or more texts for each hypothesis."""
    from sacrebleu.metrics import BLEU  # Only a run that scores should wait for this import.

    # sacreBLEU wants the same number of references for each hypothesis. Repeating one does not change the score.
    most = max(map(len, references))
    streams = [[texts[min(k, len(texts) - 1)] for texts in references] for k in range(most)]
    return BLEU(force=True).corpus_score(hypotheses, streams).score
