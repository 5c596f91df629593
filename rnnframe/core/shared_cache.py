"""`SharedCache`: the part of an attention cache that stays in place while hypotheses change places.

Only the entries of the last few steps are states that follow their hypothesis. All earlier ones lie in one pool for
each sequence, and a hypothesis carries a mask of those that are its own past. Hypotheses share most of their past, so
a pool is much smaller than the beam's own caches would be, and the whole beam attends to it in one product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, axis_size, sizes
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import fit
from rnnframe.tensor.rows import BeamRows, Rows

BLOCK = 16
"""So many entries follow their hypothesis, and then join the pool as one block. Products with such small blocks are
also several times faster on a CPU than one with a whole pool."""


class Pools(NamedTuple):
    """A slot holds one sequence's pool."""

    entries: list[Tensor]
    """Each [slots, blocks, heads, BLOCK, size]."""
    positions: Tensor
    """[slots, blocks * BLOCK]: each entry's position in the output."""
    slots: Tensor
    """For each sequence of the batch that is still running, its slot."""
    steps: Tensor
    """The steps whose entries have moved here."""


class _Own(NamedTuple):
    """What follows a hypothesis."""

    latest: list[Tensor]
    """Each [rows, heads, steps, size]."""
    reads: Tensor
    """[rows, blocks * BLOCK]: which entries of the pool are its past."""
    writers: Tensor
    """[rows, steps]: the place in the beam that wrote each of the latest entries. As floats they stay on a GPU."""


class SharedPast:
    """The pools as one step reads them, with the hypotheses of a sequence side by side."""

    def __init__(self, pools: Pools, reads: Tensor, slot: Tensor, rows: BeamRows, first_latest: Tensor) -> None:
        self.entries, self.visible, self.positions = pools.entries, reads, tf.gather(pools.positions, slot)
        self.first_latest = first_latest
        """For each row, the position of the first entry that is not in the pool."""
        self._slot, self._place = slot[:, None, None], rows.places[:, None, None]
        slots, cells = axis_size(pools.positions, 0), slot * rows.width + rows.places
        row_in_cell = tf.scatter_nd(cells[:, None], tf.range(rows.count), [slots * rows.width])
        self._row_in_cell = tf.reshape(row_in_cell, [slots, 1, 1, rows.width])

    def side_by_side(self, tensor: Tensor) -> Tensor:
        """[rows, heads, blocks, size] -> [slots, blocks, heads, beam, size]. A gather is faster than transposing."""
        rows, heads, blocks, size = sizes(tensor)
        index = (self._row_in_cell * heads + tf.range(heads)[:, None]) * blocks + tf.range(blocks)[:, None, None]
        return tf.gather(tf.reshape(tensor, [rows * heads * blocks, size]), index)

    def by_row(self, tensor: Tensor) -> Tensor:
        """The inverse of `side_by_side`."""
        slots, blocks, heads, width, size = sizes(tensor)
        index = ((self._slot * blocks + tf.range(blocks)) * heads + tf.range(heads)[:, None]) * width + self._place
        return tf.gather(tf.reshape(tensor, [slots * blocks * heads * width, size]), index)


class SharedCache:
    """For states [B, heads, past, size] that all grow by one entry in each step."""

    def __init__(self, first: Sequence[Data], sequences: Rows, prunes: bool) -> None:
        """The `first` entries, such as a prompt's, start in the pool.

        With `prunes`, a pool keeps only the entries that are still read. Its size then depends on values.
        """
        self.sequences, self.prunes, past = sequences, prunes, first[0].dims[2]
        blocks, self._first_lengths = _blocks_for(first[0].size(past)), first[0].lengths_of(past)

        def in_blocks(tensor: Tensor) -> Tensor:
            count, heads, _, size = sizes(tensor)
            split = tf.reshape(fit(tensor, 2, blocks * BLOCK), [count, heads, blocks, BLOCK, size])
            return tf.transpose(split, [0, 2, 1, 3, 4])

        positions = tf.broadcast_to(tf.range(blocks * BLOCK), [sequences.count, blocks * BLOCK])
        entries = [in_blocks(value.placeholder) for value in first]
        self.pools = Pools(entries, positions, tf.range(sequences.count), tf.constant(0))
        marks = positions < self._first_lengths[:, None], tf.zeros([sequences.count, 0])
        self.marks = [
            Data.of([BATCH, Dim.dynamic("entries", "E")], x.dtype.name, placeholder=x, rows=sequences) for x in marks
        ]
        """`reads` and `writers`, which the search carries like states."""

    @property
    def shapes(self) -> Pools:
        """The `tf.while_loop` shape invariants of `pools`."""
        entries = [tf.TensorShape([None, None, *x.shape[2:]]) for x in self.pools.entries]
        return Pools(entries, *(tf.TensorShape([None] * rank) for rank in (2, 1, 0)))

    def step(self, rows: BeamRows, states: Sequence[Data]) -> tuple[SharedPast, list[Tensor]]:
        """The pools and the latest entries. The caller appends one entry to those."""
        pools, own = self.pools, _Own([x.placeholder for x in states], *(rows.lift(x).placeholder for x in self.marks))
        is_full = axis_size(own.writers, 1) >= BLOCK
        self.pools, own = tf.cond(is_full, lambda: self._moved(pools, own, rows), lambda: (pools, own))
        marks = own.reads, tf.concat([own.writers, tf.cast(rows.places[:, None], tf.float32)], 1)
        self.marks = [old.replace(placeholder=x, rows=rows) for old, x in zip(self.marks, marks, strict=True)]
        sequence = rows.index_in(self.sequences)
        slot = tf.gather(self.pools.slots, sequence) if self.prunes else sequence
        first_latest = tf.gather(self._first_lengths, sequence) + self.pools.steps
        return SharedPast(self.pools, own.reads, slot, rows, first_latest), own.latest

    def _moved(self, pools: Pools, own: _Own, rows: BeamRows) -> tuple[Pools, _Own]:
        """With the latest entries of each place in the beam as a further block."""
        entries, positions, slots, first_lengths = pools.entries, pools.positions, pools.slots, self._first_lengths
        sequence, places, beam = rows.index_in(rows.sequences), rows.places[:, None], tf.range(rows.width)[:, None]
        if self.prunes:
            running = rows.sequences.index_in(self.sequences)
            *entries, positions = (tf.gather(x, tf.gather(slots, running)) for x in (*entries, positions))
            slots = tf.scatter_nd(running[:, None], tf.range(tf.size(running)), tf.shape(slots))
            first_lengths = tf.gather(first_lengths, running)
            # Hypotheses with a common ancestor all read the first copy of its entry.
            is_same = tf.equal(tf.gather(rows.to_grid(own.writers), sequence), own.writers[:, None])
            places = tf.reduce_min(tf.where(is_same, beam, rows.width), 1)
        is_own = tf.equal(tf.broadcast_to(places, [rows.count, BLOCK])[:, None], beam)
        reads = tf.concat([own.reads, tf.reshape(is_own, [rows.count, rows.width * BLOCK])], 1)
        new_positions = first_lengths[:, None] + pools.steps + tf.range(rows.width * BLOCK) % BLOCK
        positions = tf.concat([positions, new_positions], 1)
        entries = [tf.concat([old, rows.to_grid(new)], 1) for old, new in zip(entries, own.latest, strict=True)]
        if self.prunes:
            entries, positions, reads = _still_read(entries, positions, reads, sequence)
        emptied = _Own([x[:, :, :0] for x in own.latest], reads, own.writers[:, :0])
        return Pools(entries, positions, slots, pools.steps + BLOCK), emptied


def _blocks_for(entries: Tensor) -> Tensor:
    return (entries + BLOCK - 1) // BLOCK


def _still_read(
    entries: list[Tensor], positions: Tensor, reads: Tensor, sequence: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """The same without the entries that no hypothesis reads. `sequence` is that of each hypothesis."""
    count, blocks, heads, *_ = sizes(entries[0])
    is_read = tf.math.unsorted_segment_max(tf.cast(reads, tf.int32), sequence, count)
    needed = _blocks_for(tf.reduce_max(tf.reduce_sum(is_read, 1)))
    kept = tf.math.top_k(is_read, needed * BLOCK).indices
    old = tf.reshape(kept, [count, needed, 1, BLOCK])
    block = tf.range(count)[:, None, None, None] * blocks + old // BLOCK
    index = (block * heads + tf.range(heads)[:, None]) * BLOCK + old % BLOCK
    return (
        [tf.gather(tf.reshape(x, [-1, x.shape[4]]), index) for x in entries],
        tf.gather(positions, kept, batch_dims=1),
        tf.gather(reads, tf.gather(kept, sequence), batch_dims=1),
    )
