"""Treating the channels of a recording as sequences of their own, and joining them again."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.nn.normalization import expect_real
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.masking import fit, masked
from rnnframe.tensor.merged_batch import into_batch, merged_batch_dim, merged_parts, out_of_batch
from rnnframe.tensor.reshaping import reshaped, split
from rnnframe.tensor.rows import Rows
from rnnframe.tensor.size import ceil_div


def _batch_then_time(data: Data) -> Data:
    if data.sparse or data.batch_dim is None:
        raise ConfigError(f"expected a batch of dense features, not sparse labels, found {data}")
    return data.with_first(*filter(None, [data.time_dim]))


@register_layer_class
class SplitConcatenatedMultichannel(Layer):
    """Moves the channels, whose features lie side by side, into the batch: entry b * channels + c is block c of b.

    Output: [B * channels, T, F / channels]
    """

    layer_class = "split_concatenated_multichannel"
    selects_rows = True

    nr_of_channels: int = option(1, "The number of channels.", minimum=1)

    def plan(self) -> Data:
        source = _batch_then_time(self.input)
        if source.width % self.nr_of_channels:
            raise ConfigError(f"expected features that divide into {self.nr_of_channels} channels, found {source}")
        self.frame_axes = (
            self.new_dim(self.nr_of_channels, "channels"),
            self.new_dim(source.width // self.nr_of_channels),
        )
        batch = merged_batch_dim([source.dims[0], self.frame_axes[0]], self.path)
        return source.with_replaced({source.dims[0]: batch, source.features: self.frame_axes[1]})

    def call(self, run: Call) -> Data:
        channels = split(run.input, run.input.features, self.frame_axes)
        return into_batch(channels, self.output.dims[0], run.rows)


@register_layer_class
class TileFeatures(Layer):
    """Repeats each frame's whole feature vector.

    Output: [B, T, F * repetitions]
    """

    layer_class = "tile_features"

    repetitions: int = option(1, "The number of copies.", minimum=1)

    def plan(self) -> Data:
        source = _batch_then_time(self.input)
        return source.with_replaced({source.features: self.new_dim(source.width * self.repetitions)})

    def streaming(self, time: Dim) -> Streaming:
        return FrameWise()

    def call(self, run: Call) -> Tensor:
        value = _batch_then_time(run.input)
        return tf.tile(value.placeholder, [self.repetitions if dim == value.features else 1 for dim in value.dims])


@register_layer_class
class BatchMedianPooling(Layer):
    """The median over each group of neighbouring batch entries. It has the length of the group's first entry.

    Output: [B / pool_size, T, F]. After a split into as many channels, that is the original batch.
    """

    layer_class = "batch_median_pooling"
    selects_rows = True

    pool_size: int = option(1, "The entries in a group. The last group may have fewer.", minimum=1)

    def plan(self) -> Data:
        source = _batch_then_time(self.input)
        expect_real(source)
        batch, merged = source.dims[0], merged_parts(source.batch_dim)
        self.undoes_split = len(merged) == 2 and merged[1].size == self.pool_size
        self.reads_across_batch = not self.undoes_split
        if self.undoes_split:
            return source.with_replaced({batch: merged[0]})
        if self.in_loop:
            raise ConfigError("in a loop it can only pool the channels that were split into the batch")
        return source.with_replaced({batch: Dim("batch", ceil_div(batch.size, self.pool_size), self.path, self.path)})

    def call(self, run: Call) -> Data:
        value, size = masked(_batch_then_time(run.input)), self.pool_size
        count = value.size(value.dims[0])
        first = tf.range(ceil_div(count, size)) * size
        groups = sizes(first)[0]
        if self.undoes_split:
            rows = out_of_batch(value, merged_parts(self.input.batch_dim), run.rows).rows
        else:
            rows = Rows(groups, run.rows, first)
        tensor = reshaped(fit(value.placeholder, 0, groups * size), 0, 1, [groups, size])
        lengths = {dim: tf.gather(length, first) for dim, length in value.lengths.items()}
        median = _median(tensor, tf.minimum(count - first, size))
        return self.output.replace(placeholder=median, lengths=lengths, rows=rows)


def _median(groups: Tensor, members: Tensor) -> Tensor:
    """Reduce [groups, size, ...] to [groups, ...] by the median of the first `members` entries of each group."""
    rank, places = len(groups.shape), tf.range(groups.shape[1])
    groups = tf.transpose(groups, [0, *range(2, rank), 1])
    members = tf.reshape(members, [-1, *[1] * (rank - 1)])
    ordered = tf.math.top_k(tf.where(places < members, groups, groups.dtype.min), groups.shape[-1]).values
    middles = [tf.where(tf.equal(places, middle), ordered, 0.0) for middle in ((members - 1) // 2, members // 2)]
    return tf.reduce_sum(middles[0] + middles[1], -1) / 2
