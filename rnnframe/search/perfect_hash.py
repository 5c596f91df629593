"""A hash table that is a few arrays, so that a lookup is arithmetic and gathers, which XLA compiles.

It follows "hash and displace": a key's bucket holds a multiplier that sends all its keys to slots of their own.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rnnframe.lazy import Tensor, tf

MIXER = 0x5851F42D4C957F2D
"""An odd number with well-spread bits. Products of keys wrap around at 64 bits, in NumPy as in TensorFlow."""
SLOTS_PER_KEY = 1.25
KEYS_PER_BUCKET = 2
SMALLEST_ROOM = 2048
"""All small tables have one size, as XLA compiles again for each."""
_UNUSED_KEY = 0x2545F4914F6CDD1D


class PerfectHash(NamedTuple):
    multipliers: np.ndarray
    keys: np.ndarray
    """The key in each slot. One more slot at the end stands for all keys that are missing."""
    slots: np.ndarray
    """The slot of each key that was given."""

    @classmethod
    def of(cls, keys: np.ndarray) -> PerfectHash:
        """`keys` are distinct int64 numbers."""
        room = max(len(keys), SMALLEST_ROOM)
        size, bucket_count = int(room * SLOTS_PER_KEY) | 1, room // KEYS_PER_BUCKET | 1
        buckets = (keys * MIXER % bucket_count).astype(np.int32)
        crowding = np.bincount(buckets).astype(np.int32)[buckets]
        multipliers, slots = np.ones(bucket_count, np.int64), np.zeros(len(keys), np.int32)
        owners = np.full(size, -1, np.int32)
        has_failed, random = np.zeros(bucket_count, bool), np.random.default_rng(0)
        for count in range(crowding.max(initial=0), 0, -1):  # Full buckets go first, while most slots are free.
            waiting = np.flatnonzero(crowding == count).astype(np.int32)
            while len(waiting):
                bucket = buckets[waiting]
                multipliers[bucket] = random.integers(2**62, size=len(waiting)) * 2 + 1
                slots[waiting] = wanted = (keys[waiting] + 1) * multipliers[bucket] % size
                is_free = owners[wanted] < 0
                owners[wanted[is_free]] = waiting[is_free]
                has_slot = owners[wanted] == waiting
                has_failed[bucket] = False
                has_failed[bucket[~has_slot]] = True
                tries_again = has_failed[bucket]
                owners[wanted[has_slot & tries_again]] = -1
                waiting = waiting[tries_again]
        stored = np.full(size + 1, _UNUSED_KEY, np.int64)
        stored[slots] = keys
        return cls(multipliers, stored, slots)

    def tables(self, name: str) -> dict[str, np.ndarray]:
        """What `find` needs."""
        return {f"{name}_multipliers": self.multipliers, f"{name}_keys": self.keys}

    def slots_of(self, keys: np.ndarray) -> np.ndarray:
        """`find`, in NumPy."""
        missing = len(self.keys) - 1
        slots = (keys + 1) * self.multipliers[keys * MIXER % len(self.multipliers)] % missing
        return np.where(self.keys[slots] == keys, slots, missing)

    def by_slot(self, values: np.ndarray, missing: float) -> np.ndarray:
        """A table of the keys' values, to be read at the slots that `find` gives."""
        table = np.full(len(self.keys), missing, values.dtype)
        table[self.slots] = values
        return table


def find(tables: Mapping[str, Tensor], name: str, keys: Tensor) -> Tensor:
    """The slot of each key."""
    multipliers, stored, missing = tables[f"{name}_multipliers"], tables[f"{name}_keys"], missing_slot(tables, name)
    slots = (keys + 1) * tf.gather(multipliers, keys * MIXER % tf.size(multipliers, tf.int64)) % missing
    return tf.where(tf.equal(tf.gather(stored, slots), keys), slots, missing)


def missing_slot(tables: Mapping[str, Tensor], name: str) -> Tensor:
    return tf.size(tables[f"{name}_keys"], tf.int64) - 1


def extended(hashes: Tensor, symbols: Tensor) -> Tensor:
    """The hashes of sequences after one more symbol, which counts from 0. The empty sequence has the hash 0."""
    return (hashes + symbols + 1) * MIXER
