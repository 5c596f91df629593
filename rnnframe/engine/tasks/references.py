"""Pairs the best hypotheses of a search with the references in the dataset, so that they can be scored."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.datasets import Batch
from rnnframe.engine.tasks.hypotheses import Beam, Transcriber
from rnnframe.metrics.error_rates import Comparison, closest_edit_distance


def compared(transcriber: Transcriber, batch: Batch, beams: Sequence[Beam]) -> list[Comparison]:
    """A comparison for each row of the batch that has a reference."""
    dataset, key, vocabulary = batch.dataset, transcriber.target, transcriber.vocabulary
    values, lengths = dataset.read(batch.indices, [key])[key]
    ends = vocabulary.end_ids if vocabulary else set()
    comparisons = []
    for row, (index, beam) in enumerate(zip(batch.indices.tolist(), beams, strict=True)):
        labels = beam[0].labels
        wanted = values[row].reshape(-1)[: 1 if lengths is None else lengths[row]].tolist()
        references = dataset.references(index, key) if key in dataset.vocabularies else [transcriber.plain(wanted)]
        encoded = [vocabulary.encode(each) for each in references] if vocabulary and references[1:] else [wanted]
        errors = closest_edit_distance(_without_end(labels, ends), [_without_end(each, ends) for each in encoded])
        if references:
            comparisons.append(Comparison(transcriber.plain(labels), references, *errors))
    return comparisons


def _without_end(labels: Sequence[int], ends: set[int]) -> Sequence[int]:
    return labels[:-1] if labels and labels[-1] in ends else labels
