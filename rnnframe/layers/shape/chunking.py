"""Layers that move stretches of time into the batch, and back."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.layers.shape.merging import MergeDims
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import gathered, scattered
from rnnframe.tensor.masking import masked
from rnnframe.tensor.merged_batch import MergedRows, into_batch, merged_batch_dim, merged_parts, out_of_batch
from rnnframe.tensor.reshaping import merged
from rnnframe.tensor.size import ceil_div


@register_layer_class
class FlattenBatch(MergeDims):
    """Makes each frame an entry of the batch.

    Output: like the input without its time axis.
    """

    layer_class = "flatten_batch"
    keep_order = True

    axis: Axes = option("T", "The axis to merge into the batch.")
    batch_major: bool = option(True, "Whether a sequence's frames are neighbours.")

    @property
    def axes(self) -> Axes:  # type: ignore[override]
        return (self.dim("B"), self.dim(self.axis))[:: 1 if self.batch_major else -1]


@register_layer_class
class TimeChunking(AlongAxis):
    """Cuts each sequence into chunks, which may overlap and which become the entries of the batch.

    Output: like the input, with sequences of at most `chunk_size` frames.
    """

    layer_class = "time_chunking"
    selects_rows = True
    compiles = False

    chunk_size: int = option(help="The frames in a chunk.", minimum=1)
    chunk_step: int = option(help="The distance between the starts of chunks.", minimum=1)
    out_dim: Dim | None = option(None, "The `Dim` of a chunk's frames.")

    @property
    def varying_dim(self) -> Dim:
        return self.out_axis(super().varying_dim, self.out_dim)

    def plan(self) -> Data:
        data, batch = self.input, self.dim("B")
        self.over = self.own_dim()
        if self.chunk_step > self.chunk_size or not self.over.is_dynamic:
            raise ConfigError(f"expected a time axis and a 'chunk_step' of at most 'chunk_size', found {data}")
        overlap = self.chunk_size - self.chunk_step
        self.chunks = Dim(
            "spatial", ceil_div(self.over.size - overlap, self.chunk_step), f"{self.path}:chunks", self.path
        )
        self.batch = merged_batch_dim((batch, self.chunks), self.path)
        rest = data.without(batch, self.over).dims
        return data.with_dims((self.varying_dim, self.batch, *rest), self.varying_dim)

    def count(self, length: Tensor) -> Tensor:
        """The number of chunks in a sequence of this length."""
        return at_least(ceil_div(length - self.chunk_size + self.chunk_step, self.chunk_step), 1)

    def frames(self, chunks: Tensor, size: Tensor) -> Tensor:
        """The position in the sequence of each frame of each chunk, as [chunks, size]."""
        return tf.range(chunks)[:, None] * self.chunk_step + tf.range(size)

    def call(self, run: Call) -> Data:
        data, lengths = run.input.with_first(self.over), run.input.lengths_of(self.over)
        position = self.frames(self.count(data.size(self.over)), self.chunk_size)
        grid = gathered(data, self.over, Data.of((self.chunks, self.varying_dim), "int32", placeholder=position))
        grid = grid.replace(lengths={**grid.lengths, self.chunks: self.count(lengths)})
        result = into_batch(grid, self.batch, run.rows)
        rows = result.rows
        assert isinstance(rows, MergedRows)
        rows.source = data
        start = rows.kept % grid.size(self.chunks) * self.chunk_step
        own = tf.minimum(tf.gather(lengths, rows.index) - start, self.chunk_size)
        return result.replace(lengths={**result.lengths, self.varying_dim: own})


@register_layer_class
class TimeUnchunking(Layer):
    """Puts the chunks of a `time_chunking` layer together again. Where they overlap, it takes the mean.

    Output: like the input, with the batch and the time axis from before the chunking.
    """

    layer_class = "time_unchunking"
    selects_rows = True

    chunking_layer: str = option(help="The `time_chunking` layer.")

    def link(self) -> None:
        super().link()
        self.template_links["chunking"] = self.scope.resolve(self.chunking_layer)

    def plan(self) -> Data:
        data, chunking = self.input, self.template_links["chunking"].original()
        if not isinstance(chunking, TimeChunking):
            raise ConfigError(f"expected a 'chunking_layer' of the class time_chunking, found {chunking.layer_class}")
        if data.batch_dim != chunking.batch or data.time != chunking.varying_dim or "float" not in data.dtype:
            raise ConfigError(f"expected floats with the batch and the time of {chunking.output}, found {data}")
        self.chunking = chunking
        rest = data.without(data.batch_dim, data.time).dims
        return data.with_dims((chunking.over, merged_parts(chunking.batch)[0], *rest), chunking.over)

    def call(self, run: Call) -> Data:
        chunking, rows, inner = self.chunking, run.rows, self.chunking.varying_dim
        grid = out_of_batch(masked(run.input.with_first(inner)), merged_parts(chunking.batch), rows)
        assert isinstance(rows, MergedRows)
        time, size = chunking.over, rows.source.size(chunking.over)
        position = chunking.frames(grid.size(chunking.chunks), grid.size(inner))
        exists = tf.range(grid.size(chunking.chunks)) < grid.lengths[chunking.chunks][:, None]
        index = tf.reshape(tf.where(exists[..., None], position, -1), [grid.size(grid.dims[0]), -1])
        lengths = {dim: value for dim, value in grid.lengths.items() if dim not in (chunking.chunks, inner)}
        flat = merged(grid.replace(lengths=lengths), (chunking.chunks, inner), inner)
        places = Data.of(flat.dims[:2], "int32", placeholder=index)
        sums = scattered(flat, inner, places, time, size)
        counts = scattered(places.with_placeholder(tf.ones_like(index, flat.dtype)), inner, places, time, size)
        return sums.replace(
            placeholder=sums.placeholder / tf.maximum(aligned(counts, sums.dims), 1),
            lengths={**sums.lengths, time: rows.source.lengths_of(time)},
        )
