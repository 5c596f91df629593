"""A back-off n-gram model as one hash table, in which the n-grams of all orders are looked up at once.

As in KenLM's probing tables, an n-gram is known by a 64-bit hash of its words.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnframe.datasets.io.files import FileName, FileVersion
from rnnframe.lazy import Tensor, tf
from rnnframe.search.ngram.arpa import END, START, UNKNOWN_ID, read_arpa
from rnnframe.search.ngram.cache import Arrays, cached
from rnnframe.search.perfect_hash import PerfectHash, extended, find, missing_slot
from rnnframe.search.words.label_texts import SPECIAL

CACHE_VERSION = 1
"""It must go up with any change to the arrays or to the hashes."""
LEAST_LOG10 = -1e4
"""Stands for a file's minus infinity, so that scores can be scaled and subtracted."""
_NO_CONTEXT = 0x1B873593CC9E2D51
"""The hash of a context that would begin before the sentence. It is in no table."""
_TABLE = "ngram"
_IN_USE: weakref.WeakValueDictionary[FileVersion, NgramModel] = weakref.WeakValueDictionary()


class History(NamedTuple):
    """The contexts of the last 0, 1, ... words, each as [..., order]."""

    hashes: Tensor
    backoffs: Tensor
    """For each context, the sum of the back-off weights of all longer ones."""


class NgramModel:
    """Scores are natural logarithms. The methods that compute take `tables` as tensors."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tables = cached(self.path, CACHE_VERSION, _arrays_of)
        self.words = self.tables.pop("words").tobytes().decode().split("\n")
        self.ids = {word: number for number, word in enumerate(self.words)}
        self.order = int(self.tables.pop("order"))
        self.unigrams = self.tables.pop("unigrams")
        """The log-probability of each word without a context."""
        self._start_backoff = float(self.tables.pop("start_backoff"))
        self.end = np.array([[self.ids[END]]], np.int64)
        """The end of a sentence, as the `words` of `log_probs`."""

    @classmethod
    def load(cls, name: FileName) -> NgramModel:
        """A file that has not changed is read once, for as long as some search holds its model."""
        version = FileVersion.of(name)
        return _IN_USE.get(version) or _IN_USE.setdefault(version, cls(version.path))

    @functools.cached_property
    def plain_words(self) -> list[str]:
        """Those other than `<s>`, `<unk>` and their like."""
        return [word for word in self.words if not SPECIAL.fullmatch(word)]

    @functools.cached_property
    def letter_cases(self) -> tuple[bool, bool]:
        """Whether the words have capital letters, and whether they have small ones."""
        letters = set("".join(self.plain_words))
        return any(map(str.isupper, letters)), any(map(str.islower, letters))

    def id_of(self, word: str) -> int:
        return self.ids.get(word, UNKNOWN_ID)

    def start(self) -> History:
        """The history of a sentence that has just begun, as NumPy arrays."""
        hashes, backoffs = np.full(self.order, _NO_CONTEXT, np.int64), np.zeros(self.order, np.float32)
        hashes[0] = 0
        if self.order > 1:
            hashes[1:2], backoffs[0] = extended(hashes[:1], self.ids[START]), self._start_backoff
        return History(hashes, backoffs)

    def log_probs(self, tables: Mapping[str, Tensor], history: History, words: Tensor) -> Tensor:
        """Those of `words` [rows or 1, K] after each history, as [rows, K], each through its longest n-gram."""
        # With the order as the first axis, each operation runs along the words.
        hashes, backoffs = (tf.transpose(x)[..., None] for x in history)
        slots = find(tables, _TABLE, extended(hashes, words))
        best, *longer = tf.unstack(tf.gather(tables["log_probs"], slots) + backoffs, self.order)
        exist = tf.unstack(slots < missing_slot(tables, _TABLE), self.order)
        for scores, exists in zip(longer, exist[1:], strict=True):
            best = tf.where(exists, scores, best)
        return best

    def following(self, tables: Mapping[str, Tensor], history: History, words: Tensor) -> History:
        """The histories after `words` [rows, 1]."""
        # A new context is an old one with the word, and the longest old one is dropped.
        hashes = extended(history.hashes[:, :-1], words)
        backoffs = tf.gather(tables["backoffs"], find(tables, _TABLE, hashes))
        is_longer = np.triu(np.ones([self.order, self.order - 1], np.float32))
        return History(
            tf.concat([tf.zeros_like(history.hashes[:, :1]), hashes], 1),
            tf.reduce_sum(backoffs[:, None] * is_longer, 2),
        )


def _arrays_of(path: Path) -> Arrays:
    order, words, ngrams = read_arpa(path)
    log_probs, backoffs = (np.maximum(x, LEAST_LOG10, out=x) for x in (ngrams.log_probs, ngrams.backoffs))
    log_probs *= math.log(10)
    backoffs *= math.log(10)
    table = PerfectHash.of(ngrams.hashes)
    return {
        **table.tables(_TABLE),
        "log_probs": table.by_slot(log_probs, 0),
        "backoffs": table.by_slot(backoffs, 0),
        "words": np.frombuffer("\n".join(words).encode(), np.uint8),
        "order": np.array(order),
        "unigrams": log_probs[: len(words)].copy(),
        "start_backoff": backoffs[words.index(START)],
    }
