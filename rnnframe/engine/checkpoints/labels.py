"""Which label each row of a model's weights stands for, and moving the rows to another vocabulary."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.vocabularies.vocabulary import composed
from rnnframe.errors import UserError, some
from rnnframe.network.label_axes import LabelAxis

Labels = tuple[str, ...]
VocabularyOf = Callable[[str], Vocabulary | None]

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Labelling:
    """The vocabularies that belong to a set of weights."""

    labels: Mapping[str, Labels] = dataclasses.field(default_factory=dict)
    """By data key, in the order of their ids."""
    axes: Mapping[str, Sequence[LabelAxis]] | None = None
    """By parameter. If None, they are taken to be those of the network that loads the weights."""

    @classmethod
    def of(cls, axes: Mapping[str, Sequence[LabelAxis]], vocabulary_of: VocabularyOf) -> Labelling:
        """The labelling of these axes. One whose data key has no vocabulary is left out."""
        labels = {}
        for key in sorted({axis.key for own in axes.values() for axis in own}):
            with contextlib.suppress(UserError):  # A task that needs the vocabulary reports that itself.
                if (vocabulary := vocabulary_of(key)) is not None:
                    labels[key] = tuple(vocabulary.labels)
        known = {name: [axis for axis in own if axis.key in labels] for name, own in axes.items()}
        return cls(labels, {name: own for name, own in known.items() if own})

    def as_json(self) -> dict[str, Any]:
        return {"labels": self.labels, "axes": self.axes}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Labelling:
        labels = {key: tuple(map(str, own)) for key, own in stored["labels"].items()}
        if stored["axes"] is None:
            return cls(labels)
        axes = {name: [LabelAxis(int(a), int(b), key) for a, b, key in own] for name, own in stored["axes"].items()}
        if any(axis.key not in labels for own in axes.values() for axis in own):
            raise ValueError("an axis has no labels")
        return cls(labels, axes)


def old_ids(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """For each label of `new` its id in `old`, or -1. A label's spellings in Unicode count as one."""
    ids: dict[str, collections.deque[int]] = collections.defaultdict(collections.deque)
    spellings: dict[str, int] = {}
    for number, label in enumerate(old):
        ids[label].append(number)  # A list may hold a label several times, and these pair up in order.
        spellings.setdefault(composed(label), number)
    return np.array([ids[label].popleft() if ids[label] else spellings.get(composed(label), -1) for label in new], int)


def match_rows(value: np.ndarray, old: Sequence[str], new: Sequence[str], axis: int = 0, start: int = 0) -> np.ndarray:
    """`value`, whose rows from `start` on stand for the labels `old`, with rows for `new` in their place.

    Other rows, such as a blank's, stay before or behind them. A new label gets the mean of the old labels' rows, so
    that it starts out unremarkable and the other labels' scores change little.
    """
    rows, ids = np.moveaxis(value, axis, 0), old_ids(old, new)
    own = rows[start : start + len(old)]
    matched = own[ids]
    matched[ids < 0] = own.mean(0, dtype=np.float64)
    return np.moveaxis(np.concatenate([rows[:start], matched, rows[start + len(old) :]]), 0, axis)


class RowMatcher:
    """Moves the rows of weights from the labelling that they `have` to the one that is `wanted`, and logs how."""

    def __init__(self, have: Labelling, wanted: Labelling, origin: str, quiet: bool = False) -> None:
        self.have, self.wanted, self.origin = have, wanted, origin
        self.has_moved = False
        self._log = (lambda *_: None) if quiet else log.log
        self._decided: dict[tuple[str, str], bool] = {}

    def all(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: self.matched(value, name, name) for name, value in weights.items()}

    def matched(self, value: np.ndarray, stored_name: str, name: str) -> np.ndarray:
        """The stored parameter `stored_name`, as the value of the parameter `name`."""
        # The last block goes first, so that the starts of the others still hold.
        for have, key in sorted(self._pairs(stored_name, name), reverse=True):
            old, new = self.have.labels[have.key], self.wanted.labels[key]
            spare = value.shape[have.axis] - have.start - len(old) if have.axis < value.ndim else -1
            if spare >= 0 and self._moves(have.key, key):
                value = match_rows(value, old, new, have.axis, have.start)
                self.has_moved = True
        return value

    def _pairs(self, stored_name: str, name: str) -> Iterator[tuple[LabelAxis, str]]:
        """Each labelled block of the stored parameter, with the data key that the network reads there."""
        wanted = (self.wanted.axes or {}).get(name, ())
        if self.have.axes is not None:
            for axis in {each.axis for each in wanted}:
                stored = [each for each in self.have.axes.get(stored_name, ()) if each.axis == axis]
                keys = [each.key for each in wanted if each.axis == axis]
                same_keys = [(each, each.key) for each in stored if each.key in keys]
                yield from zip(stored, keys, strict=True) if len(stored) == len(keys) else same_keys
            return
        # A model with one vocabulary, such as a language model, may know it under another key.
        only = next(iter(self.have.labels)) if len(set(self.have.labels.values())) == 1 else None
        shifts: collections.Counter[int] = collections.Counter()
        for each in wanted:
            if key := each.key if each.key in self.have.labels else only:
                yield LabelAxis(each.axis, each.start + shifts[each.axis], key), each.key
                shifts[each.axis] += len(self.have.labels[key]) - len(self.wanted.labels[each.key])

    def _moves(self, stored_key: str, key: str) -> bool:
        if (stored_key, key) not in self._decided:
            old, new = self.have.labels[stored_key], self.wanted.labels[key]
            self._decided[stored_key, key] = old != new and self._explained(old, new, key)
        return self._decided[stored_key, key]

    def _explained(self, old: Labels, new: Labels, key: str) -> bool:
        """Log how two vocabularies differ. Returns whether rows must move."""
        ids, differs = old_ids(old, new), f"{self.origin} has another vocabulary for {key!r}"
        added = [new[number] for number in np.flatnonzero(ids < 0)]
        lost = [old[number] for number in np.setdiff1d(np.arange(len(old)), ids)]
        if added and len(old) == len(new) and np.all((ids < 0) | (ids == np.arange(len(new)))):
            message = "%s. No label has moved, so %s take the rows of %s"
            self._log(logging.WARNING, message, differs, some(added), some(lost))
            return False
        notes = [f". New, and not yet trained: {some(added)}"] * bool(added) + [f". Dropped: {some(lost)}"] * bool(lost)
        self._log(
            logging.WARNING if notes else logging.INFO, "%s, so rows are matched by label%s", differs, "".join(notes)
        )
        return True
