"""Finding hypotheses with equal labels. Two hashes of 31 bits stand for a prefix, so its length costs nothing."""

from __future__ import annotations

from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.rows import Hypotheses

HASH_FACTORS = (1_000_000_007, 998_244_353)
HASH_MODULI = (2_147_483_647, 2_147_483_629)


def extended_hashes(hashes: Tensor, label: Tensor) -> Tensor:
    """The hashes [rows, 2] of prefixes after one more label. Those of the empty prefix are 0."""
    return (hashes * HASH_FACTORS + tf.cast(label[:, None] + 1, tf.int64)) % HASH_MODULI


def find_prefixes(rows: Hypotheses, own: Tensor, wanted: Tensor, is_eligible: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, an eligible row of its beam whose hashes `own` are the `wanted` ones, and whether there is one."""
    own, wanted = (hashes[:, 0] * 2**31 + hashes[:, 1] for hashes in (own, wanted))
    own = tf.where(is_eligible, own, -1)  # No prefix has this hash, and none looks for it.
    negated, order = tf.math.top_k(rows.to_grid(-own), rows.width)
    place = tf.minimum(tf.searchsorted(-negated, rows.to_grid(wanted)), rows.width - 1)
    first = tf.range(rows.sequences.count)[:, None] * rows.width
    found = rows.from_grid(first + tf.gather(order, place, batch_dims=1))
    return found, tf.equal(tf.gather(own, found), wanted)
