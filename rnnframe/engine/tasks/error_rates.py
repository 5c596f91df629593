"""How near the hypotheses of a search come to their references."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rnnframe.datasets import Batch
from rnnframe.engine.tasks.hypotheses import Beam, Transcriber


class Comparison(NamedTuple):
    """One hypothesis, as plain text, beside the texts that count as right."""

    text: str
    references: list[str]
    label_errors: int
    labels: int


def compared(transcriber: Transcriber, batch: Batch, beams: Sequence[Beam]) -> list[Comparison]:
    """For the rows of a batch that have a reference."""
    dataset, key, vocabulary = batch.dataset, transcriber.target, transcriber.vocabulary
    values, lengths = dataset.read(batch.indices, [key])[key]
    ends = vocabulary.end_ids if vocabulary else set()
    comparisons = []
    for row, (index, beam) in enumerate(zip(batch.indices.tolist(), beams, strict=True)):
        labels = beam[0].labels
        wanted = values[row].reshape(-1)[: 1 if lengths is None else lengths[row]].tolist()
        references = dataset.references(index, key) if key in dataset.vocabularies else [transcriber.plain(wanted)]
        encoded = [vocabulary.encode(each) for each in references] if vocabulary and references[1:] else [wanted]
        errors = _closest(_without_end(labels, ends), [_without_end(each, ends) for each in encoded])
        if references:
            comparisons.append(Comparison(transcriber.plain(labels), references, *errors))
    return comparisons


def error_rates(comparisons: Sequence[Comparison]) -> dict[str, float]:
    """In percent. Words are what white space parts, and of several references the closest counts."""
    from sacrebleu.metrics import BLEU

    words = [_closest(each.text.split(), [text.split() for text in each.references]) for each in comparisons]
    most = max(len(each.references) for each in comparisons)
    references = [[each.references[min(k, len(each.references) - 1)] for each in comparisons] for k in range(most)]
    return {
        "word error rate": 100 * sum(errors for errors, _ in words) / max(sum(length for _, length in words), 1),
        "label error rate": 100 * sum(c.label_errors for c in comparisons) / max(sum(c.labels for c in comparisons), 1),
        "sequence error rate": 100 * sum(errors > 0 for errors, _ in words) / len(words),
        "BLEU": BLEU(force=True).corpus_score([each.text for each in comparisons], references).score,
    }


def _closest(found: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> tuple[int, int]:
    """The edit distance to the closest reference, and its length."""
    from rapidfuzz.distance import Levenshtein

    return min((Levenshtein.distance(found, reference), len(reference)) for reference in references)


def _without_end(labels: Sequence[int], ends: set[int]) -> Sequence[int]:
    return labels[:-1] if labels and labels[-1] in ends else labels
