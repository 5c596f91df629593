"""Pairs the best hypotheses of a search with the references in the dataset, so that they can be scored."""

from __future__ import annotations

from collections.abc import Sequence

from rnnframe.datasets import Batch, Vocabulary
from rnnframe.engine.decoding.hypotheses import Beam, Transcriber
from rnnframe.metrics.error_rates import Comparison, closest_edit_distance

FEWEST_PHONES, MOST_PHONES, LONGEST_PHONE = 10, 256, 3


def targets_of(batch: Batch, key: str) -> list[list[int]]:
    """Each row's labels under a data key that the batch itself need not hold."""
    values, lengths = batch.dataset.read(batch.indices, [key])[key]
    return [values[row].reshape(-1)[: 1 if lengths is None else lengths[row]].tolist() for row in range(len(batch))]


def compared(transcriber: Transcriber, batch: Batch, beams: Sequence[Beam]) -> list[Comparison]:
    """A comparison for each row of the batch that has a reference."""
    dataset, key, vocabulary = batch.dataset, transcriber.target, transcriber.vocabulary
    ends = vocabulary.end_ids if vocabulary else set()
    comparisons = []
    for index, beam, wanted in zip(batch.indices.tolist(), beams, targets_of(batch, key), strict=True):
        labels = beam[0].labels
        references = dataset.references(index, key) if key in dataset.vocabularies else [transcriber.plain(wanted)]
        encoded = [vocabulary.encode(each) for each in references] if vocabulary and references[1:] else [wanted]
        encoded = [vocabulary.without_prompt(each) for each in encoded] if vocabulary else encoded
        errors = closest_edit_distance(_without_end(labels, ends), [_without_end(each, ends) for each in encoded])
        if references:
            comparisons.append(Comparison(transcriber.plain(labels), references, *errors))
    return comparisons


def spells_words(target: Vocabulary | None, source: Vocabulary | None) -> bool:
    """Whether white space in the target's texts separates words.

    It does not if the labels have no names, or look like phones: few, short and not merged. If there are very few,
    as "yes" and "no" are, the source must be letters too. The label error rate is then the figure to read.
    """
    if target is None:
        return False
    names = [label for label in target.labels if not label.startswith(("<", "["))]
    if len(names) > MOST_PHONES or target.merged(target.joint.join(names)).split() != names:
        return True
    short = sum(len(name) <= LONGEST_PHONE and not name.isdigit() for name in names)
    is_spelt = source is not None and not source.joint
    return short < 0.9 * len(names) or (len(names) < FEWEST_PHONES and not is_spelt)


def _without_end(labels: Sequence[int], ends: set[int]) -> Sequence[int]:
    return labels[:-1] if labels and labels[-1] in ends else labels
