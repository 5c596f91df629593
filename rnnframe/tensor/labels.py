"""Batches of label sequences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data, sizes


class Labels(NamedTuple):
    """Padded int32 labels of shape [batch, size], and their lengths."""

    values: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, data: Data) -> Labels:
        """The labels of `data`, batch-major and with zeros in the padding."""
        found = cls(tf.cast(data.with_first().placeholder, tf.int32), data.get_sequence_lengths())
        return cls(tf.where(found.mask, found.values, 0), found.lengths)

    @property
    def mask(self) -> Tensor:
        return tf.range(sizes(self.values)[1]) < self.lengths[:, None]

    @property
    def repeats(self) -> Tensor:
        """Whether each label equals the one before."""
        return tf.equal(self.values, tf.pad(self.values, [[0, 0], [1, 0]], constant_values=-1)[:, :-1]) & self.mask

    def kept(self, flags: Tensor) -> Labels:
        """The labels whose flag is true, moved to the front of each row. The padded size does not change."""
        batch, size = sizes(self.values)
        flags &= self.mask
        counted = tf.cast(flags, tf.int32)
        places = tf.where(flags, tf.cumsum(counted, 1, exclusive=True) + tf.range(batch)[:, None] * size, -1)
        values = tf.reshape(tf.math.unsorted_segment_sum(self.values, places, batch * size), [batch, size])
        return Labels(values, tf.reduce_sum(counted, 1))

    def collapsed(self, blank: int, merge_repeats: bool = True) -> Labels:
        """The label sequence of a CTC alignment: repeats are merged if asked for, and blanks are removed."""
        is_label = tf.not_equal(self.values, blank)
        return self.kept(is_label & ~self.repeats if merge_repeats else is_label)

    def mapped(self, replacements: Mapping[int, int | None]) -> Labels:
        """Replace labels by a table. A label that maps to None is dropped."""
        if not replacements:
            return self
        table = [replacements.get(label, label) for label in range(max(replacements) + 1)]
        found = tf.gather([-1 if x is None else x for x in table], tf.clip_by_value(self.values, 0, len(table) - 1))
        values = tf.where(self.values < len(table), found, self.values)
        return Labels(values, self.lengths).kept(values >= 0)

    def edit_distance(self, other: Labels) -> Tensor:
        """The edit distance of each sequence to its counterpart in `other`. XLA cannot compile this."""
        distances = tf.edit_distance(self._sparse(), other._sparse(), normalize=False)
        return tf.reshape(distances, sizes(self.lengths))

    def _sparse(self) -> Tensor:
        places = tf.where(self.mask)
        return tf.SparseTensor(places, tf.gather_nd(self.values, places), tf.shape(self.values, tf.int64))


def blank_among(template: Data, index: int) -> int:
    """The class of `template` that a `blank_index` means. A negative one counts from the end."""
    if not template.dim or not -template.dim <= index < template.dim:
        raise ConfigError(f"expected a 'blank_index' among the classes of {template}, found {index}")
    return index % template.dim


def label_count(classes: int, blank: int | None) -> int:
    """The classes that remain without the blank. Only a last class can be left out without renumbering the others."""
    return classes - (blank == classes - 1)


def expect_sequences(template: Data, what: str, sparse: bool | None = None) -> None:
    """Raise unless `template` is labels [batch, time] or scores [batch, time, classes].

    If `sparse` is given, only labels (True) or only scores (False) are accepted.
    """
    kinds = {True: "[B, T] of labels", False: "[B, T, classes]"}
    fits = template.batch_dim and set(template.frame_dims) == {template.batch_dim, template.time_dim}
    if not fits or sparse not in (None, template.sparse) or not (template.sparse or template.feature_dim):
        expected = " or ".join(kinds.values()) if sparse is None else kinds[sparse]
        raise ConfigError(f"expected {what} to be {expected}, found {template}")
