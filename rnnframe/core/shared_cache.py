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
"""So many entries follow their hypothesis, and then join the pool."""
SMALL_PRODUCT = 128 * 128
"""TensorFlow's batched product is several times faster on a CPU if no matrix needs more multiplications than this.
So a pool is stored in blocks."""


class Pools(NamedTuple):
    """A slot holds one sequence's pool."""

    entries: list[Tensor]
    """Each [slots, blocks, heads, block, size]."""
    positions: Tensor
    """[slots, blocks * block]: each entry's position in the output."""
    slots: Tensor
    """For each sequence of the batch that is still running, its slot."""
    steps: Tensor
    """The steps whose entries have moved here."""


class _Own(NamedTuple):
    """What follows a hypothesis."""

    latest: list[Tensor]
    """Each [rows, heads, steps, size]."""
    reads: Tensor
    """[rows, blocks * block]: which entries of the pool are its past."""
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
        blocks, self._first_lengths = (first[0].size(past) + BLOCK - 1) // BLOCK, first[0].lengths_of(past)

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
        entries = [tf.TensorShape([None, None, x.shape[2], None, x.shape[4]]) for x in self.pools.entries]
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
        """With the latest entries of each place in the beam behind those of the pool."""
        sequence, places, beam = rows.index_in(rows.sequences), rows.places[:, None], tf.range(rows.width)[:, None]
        positions, first_lengths = pools.positions, self._first_lengths
        if self.prunes:
            running = rows.sequences.index_in(self.sequences)
            old_slots = tf.gather(pools.slots, running)
            positions, first_lengths = tf.gather(positions, old_slots), tf.gather(first_lengths, running)
            # Hypotheses with a common ancestor all read the first copy of its entry.
            is_same = tf.equal(tf.gather(rows.to_grid(own.writers), sequence), own.writers[:, None])
            places = tf.reduce_min(tf.where(is_same, beam, rows.width), 1)
        is_own = tf.equal(tf.broadcast_to(places, [rows.count, BLOCK])[:, None], beam)
        reads = tf.concat([own.reads, tf.reshape(is_own, [rows.count, rows.width * BLOCK])], 1)
        new_positions = first_lengths[:, None] + pools.steps + tf.range(rows.width * BLOCK) % BLOCK
        positions = tf.concat([positions, new_positions], 1)
        pairs, slots = zip(pools.entries, map(rows.to_grid, own.latest), strict=True), pools.slots
        if self.prunes:
            kept, is_kept = _still_read(reads, sequence, tf.size(running), _fastest_block(rows.width, own.latest[0]))
            entries = [_chosen(old, old_slots, new, kept) for old, new in pairs]
            kept = tf.reshape(kept, tf.shape(is_kept))
            positions = tf.gather(positions, kept, batch_dims=1)
            reads = tf.gather(reads, tf.gather(kept, sequence), batch_dims=1) & tf.gather(is_kept, sequence)
            slots = tf.scatter_nd(running[:, None], tf.range(tf.size(running)), tf.shape(slots))
        else:
            entries = [tf.concat(pair, 1) for pair in pairs]
        emptied = _Own([x[:, :, :0] for x in own.latest], reads, own.writers[:, :0])
        return Pools(entries, positions, slots, pools.steps + BLOCK), emptied


def _fastest_block(width: Tensor, latest: Tensor) -> Tensor:
    return BLOCK * tf.clip_by_value(SMALL_PRODUCT // (width * BLOCK * latest.shape[3]), 1, 4)


def _still_read(reads: Tensor, sequence: Tensor, count: Tensor, block: Tensor) -> tuple[Tensor, Tensor]:
    """Each sequence's entries that a hypothesis reads, as [count, blocks, 1, block], and which are not only filling."""
    is_read = tf.math.unsorted_segment_max(tf.cast(reads, tf.int32), sequence, count)
    most = tf.reduce_max(tf.reduce_sum(is_read, 1))
    blocks = (most + block - 1) // block
    flags, kept = (tf.pad(x, [[0, 0], [0, blocks * block - most]]) for x in tf.math.top_k(is_read, most))
    return tf.reshape(kept, [count, blocks, 1, block]), flags > 0


def _chosen(old: Tensor, old_slots: Tensor, new: Tensor, kept: Tensor) -> Tensor:
    """The `kept` entries, which count through the blocks of an old slot and then through the new blocks."""

    def flat_index(blocked: Tensor, slots: Tensor, entry: Tensor) -> Tensor:
        _, blocks, heads, block, _ = sizes(blocked)
        first = slots[:, None, None, None] * blocks + entry // block
        return (first * heads + tf.range(heads)[:, None]) * block + entry % block

    flat = [tf.reshape(x, [-1, x.shape[4]]) for x in (old, new)]
    in_old = axis_size(old, 1) * axis_size(old, 3)
    of_new = axis_size(flat[0], 0) + flat_index(new, tf.range(tf.size(old_slots)), kept - in_old)
    return tf.gather(tf.concat(flat, 0), tf.where(kept < in_old, flat_index(old, old_slots, kept), of_new))
