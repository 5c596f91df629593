"""`PrefixTree`: all prefixes of some words or phrases, through which labels lead in any segmentation.

A node is the hash of its text. A label turns that hash into the next by one product and one sum, whatever its length,
so no edges are needed and the tree's size does not depend on the labels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from rnnframe.lazy import Tensor, tf
from rnnframe.search.perfect_hash import MIXER, PerfectHash, extended, find

ROOT = 0
NOWHERE = 0x3C6EF372FE94F82B
"""The hash of a text that is in no tree, and neither is any continuation of it."""
NO_ENTRY = -1
MOST_BYTES_BY_LABEL = 1 << 26


class PrefixTree:
    def __init__(self, entries: Sequence[bytes], name: str = "tree") -> None:
        """The words of a phrase are separated by single spaces. Of equal entries the first one counts."""
        self.name = name
        wholes, prefixes, self.owners, self.depths = _prefixes(entries)
        """For each prefix of each entry, that entry's number and the prefix's length."""
        nodes, self._nodes = np.unique(np.append(prefixes, ROOT), return_inverse=True)
        self._hash = PerfectHash.of(nodes)
        none = len(entries)
        first = np.full(len(nodes), none, np.int32)
        np.minimum.at(first, np.searchsorted(nodes, wholes), np.arange(none, dtype=np.int32))
        self._entries = self._hash.by_slot(np.where(first == none, NO_ENTRY, first), NO_ENTRY)

    def tables(self, **values: np.ndarray) -> dict[str, np.ndarray]:
        """What `value_at` needs to read these tables, which come from `of_entries` and `best_of_prefixes`."""
        return self._hash.tables(self.name) | {f"{self.name}_{key}": table for key, table in values.items()}

    def membership(self) -> dict[str, np.ndarray]:
        """The tables "begun" and "complete", which tell whether a node is a prefix, and whether it is an entry."""
        begun = self._hash.by_slot(np.ones(len(self._hash.slots), bool), False)
        return self.tables(begun=begun, complete=self._entries != NO_ENTRY)

    def of_entries(self, values: np.ndarray, otherwise: float) -> np.ndarray:
        """A table with the value of the entry that each node spells."""
        return np.append(values, np.array(otherwise, values.dtype))[self._entries]

    def best_of_prefixes(self, values: np.ndarray, outside: float) -> np.ndarray:
        """A table with the highest value at each node, of values in the order of `owners`. The root's is 0."""
        best = np.full(len(self._hash.slots), -np.inf, np.float32)
        np.maximum.at(best, self._nodes, np.append(values, 0).astype(np.float32))
        return self._hash.by_slot(best, outside)

    def by_label(self, key: str, tables: Mapping[str, np.ndarray], texts: Sequence[bytes]) -> dict[str, np.ndarray]:
        """If it is small enough, one of `tables` again, with a row for each node of the values after each label.

        Reading that row is several times faster than a lookup for each label.
        """
        table, nodes = tables[f"{self.name}_{key}"], self._hash.keys
        if len(nodes) * len(texts) * table.itemsize > MOST_BYTES_BY_LABEL:
            return {}
        rows = np.empty([len(nodes), len(texts)], table.dtype)
        for label, (factor, term) in enumerate(zip(*text_tables(texts).values(), strict=True)):
            rows[:, label] = table[self._hash.slots_of(nodes * factor + term)]
        return {f"{self.name}_{key}_by_label": rows}


def value_at(tables: Mapping[str, Tensor], key: str, nodes: Tensor, tree: str = "tree") -> Tensor:
    return tf.gather(tables[f"{tree}_{key}"], find(tables, tree, nodes))


def text_tables(texts: Sequence[bytes]) -> dict[str, np.ndarray]:
    """What `with_text` needs, from each label's text."""
    factors = np.array([pow(MIXER, len(text), 2**64) for text in texts], np.uint64).view(np.int64)
    return {"text_factors": factors, "text_terms": _prefixes(texts)[0]}


def with_text(tables: Mapping[str, Tensor], nodes: Tensor, labels: Tensor | None = None) -> Tensor:
    """The nodes after the texts of these labels, or else of all labels, which are then the last axis."""
    factors, terms = tables["text_factors"], tables["text_terms"]
    return nodes * factors + terms if labels is None else nodes * tf.gather(factors, labels) + tf.gather(terms, labels)


def with_space(nodes: Tensor) -> Tensor:
    return extended(nodes, ord(" "))


def _prefixes(texts: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The texts' hashes, and the hash, the text and the length of each of their prefixes."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    content, starts = np.frombuffer(b"".join(texts), np.uint8), np.cumsum(lengths) - lengths
    wholes, prefixes = np.zeros(len(texts), np.int64), np.zeros(len(content), np.int64)
    longer = np.arange(len(texts))
    for depth in range(lengths.max(initial=0)):
        longer = longer[lengths[longer] > depth]
        places = starts[longer] + depth
        prefixes[places] = wholes[longer] = extended(wholes[longer], content[places])
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
    return wholes, prefixes, owners, (np.arange(len(content)) - starts[owners] + 1).astype(np.int32)
