"""Which labels make up each word of a text, for any kind of vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rnnframe.datasets.vocabularies.vocabulary import Vocabulary

_CONTEXT = 8
"""The labels before a label that can affect what it spells, as the bytes of one character do."""


class WordSpan(NamedTuple):
    """A word, and the positions of its first and its last label. A label that is only a space belongs to no word."""

    text: str
    first: int
    last: int


def plain_text(vocabulary: Vocabulary, labels: Sequence[int]) -> str:
    """The text of `labels`, without those that have no name, such as a blank."""
    return vocabulary.decode(label for label in labels if 0 <= label < len(vocabulary))


def word_spans(vocabulary: Vocabulary, labels: Sequence[int]) -> list[WordSpan]:
    """The words of the decoded text. A label begins a word if decoding it adds one."""
    spans: list[list[int]] = []
    for place in range(len(labels)):
        start = max(place - _CONTEXT, 0)
        before, after = (plain_text(vocabulary, labels[start:end]).split() for end in (place, place + 1))
        if after != before and spans and len(after) <= len(before):
            spans[-1][1] = place
        elif after != before:
            spans.append([place, place])
    words = plain_text(vocabulary, labels).split()
    if len(words) == len(spans):
        return [WordSpan(word, *span) for word, span in zip(words, spans, strict=True)]
    # Some label holds several words, which then share its span.
    return [
        WordSpan(x, first, last)
        for first, last in spans
        for x in plain_text(vocabulary, labels[first : last + 1]).split()
    ]
