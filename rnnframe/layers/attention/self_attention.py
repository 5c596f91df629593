"""Multi-head self-attention: over a whole sequence, or step by step with a cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Recurrent,
    Streaming,
    StreamState,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.matrix import Matrix
from rnnframe.layers.attention.positional_encoding import distance_index
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, at_least, axis_size, sizes
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.gathering import reindexed
from rnnframe.tensor.masking import lowest
from rnnframe.tensor.rows import take


@register_layer_class
class SelfAttention(Layer):
    """Each frame attends to all frames or, in a loop, to this step and the earlier ones. There is no output matrix.

    Output: [B, T, n_out], or [B, n_out] for one step.
    """

    layer_class = "self_attention"

    num_heads: int = option(help="The number of heads.", minimum=1)
    total_key_dim: int = option(help="The size of the keys of all heads together.", minimum=1)
    attention_left_only: bool = option(False, "Attend to no later frame.")
    chunk_size: int | None = option(None, "Attend to no frame after the frame's own chunk of this many.", minimum=1)
    left_context: int | None = option(
        None, "Attend to at most this many frames before the chunk, or without chunks before the frame.", minimum=0
    )
    attention_dropout: float = option(0.0, "The share of the weights that training drops.", minimum=0, maximum=1)
    key_shift: Ref | None = option(None, "A `relative_positional_encoding`, or other vectors [T, T, key size].")
    forward_weights_init: Any = option("glorot_uniform", "The initial value of `QKV`.")

    @functools.cached_property
    def past(self) -> Dim:
        """The axis along which the cache grows."""
        return Dim.dynamic(f"{self.path}:past", "t")

    def link(self) -> None:
        super().link()
        if self.key_shift and (table := self.links[self.key_shift].find_sub_output("table")):
            self.links = {"table": table}

    def plan(self) -> Data:
        source, features = self.input, self.out_features()
        self.time = source.time_dim if self.in_loop else source.time
        if set(source.frame_dims) - {self.time} != {source.batch_dim}:
            raise ConfigError(f"expected one vector for each frame, found {source}")
        if self.chunk_size and (self.attention_left_only or self.time is None):
            raise ConfigError("'chunk_size' looks ahead, which neither 'attention_left_only' nor a loop's step can")
        width = features.dimension or 0
        for name, size in (("total_key_dim", self.total_key_dim), ("n_out", width)):
            if size % self.num_heads:
                raise ConfigError(f"expected {name!r} to be a multiple of the {self.num_heads} heads, found {size}")
        self.key_size, self.value_size = self.total_key_dim // self.num_heads, width // self.num_heads
        for key, layer in self.links.items():
            shift = layer.output
            if shift.dim != self.key_size or (
                key != "table" and not (self.time and shift.batch_shape[:-1] == (None, None))
            ):
                raise ConfigError(f"expected a 'key_shift' [T, T, {self.key_size}], found {shift}")
        self.declare_param("QKV", [source.width, 2 * self.total_key_dim + width], self.forward_weights_init)
        if self.time is None:
            for name, template in self._cache_templates().items():
                self.declare_state(name, template)
        return source.with_features(features).with_first()

    def _cache_templates(self) -> dict[str, Data]:
        """The keys and the values of all earlier frames, each [B, heads, past, size]."""
        heads, widths = self.new_dim(self.num_heads, "heads"), {"keys": self.key_size, "values": self.value_size}
        return {name: Data.of([BATCH, heads, self.past, self.new_dim(size, name)]) for name, size in widths.items()}

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        queries, keys = (size(self.time),) * 2 if self.time else (1, size(self.past))
        return super().multiply_adds(size) + size(BATCH) * queries * keys * (self.total_key_dim + self.output.width)

    def matrices(self, run: Call) -> dict[str, Matrix]:
        return {"QKV": Matrix(run.param("QKV"), once_per_step=self.time is None and not self.input.sparse)}

    def streaming(self, time: Dim) -> Streaming:
        if time != self.time:
            return FrameWise()
        if not (self.attention_left_only or self.chunk_size):
            return looks_ahead("set 'attention_left_only' or 'chunk_size'")
        return Recurrent(self._cache_templates(), self._call_piece, chunk_size=self.chunk_size or 1)

    def call(self, run: Call) -> Tensor:
        projected = run.matrices["QKV"].apply(run.input)
        if self.time:
            return self._over_time(run, projected, run.input.lengths_of(self.time), self.attention_left_only)
        query, key, value = (x[:, :, 0] for x in self._heads(projected[:, None]))
        keys = run.state_vars["keys"].append(key, self.past)
        values = run.state_vars["values"].append(value, self.past)
        lengths = keys.lengths[self.past][:, None, None]
        visible = tf.range(keys.size(self.past)) < lengths
        return self._attend(run, query[:, :, None], keys.placeholder, values.placeholder, visible, lengths - 1)[:, 0]

    def call_sequence(self, run: Call) -> Tensor:
        projected = run.frames.to_grid(run.matrices["QKV"].apply(run.input))
        return run.frames.from_grid(self._over_time(run, projected, None, left_only=True))

    def _call_piece(self, run: Call, cache: StreamState) -> tuple[Tensor, dict[str, Data]]:
        assert self.time is not None
        query, *new = self._heads(run.matrices["QKV"].apply(run.input))
        lengths = run.input.lengths_of(self.time)
        keys, values = self._extended(cache["keys"], new[0], lengths), self._extended(cache["values"], new[1], lengths)
        start = cache["keys"].lengths[self.past][:, None, None]
        query_place, place = start + tf.range(axis_size(query, 2))[:, None], tf.range(keys.size(self.past))
        visible = place < keys.lengths[self.past][:, None, None] if self.chunk_size else place <= query_place
        output = self._attend(run, query, keys.placeholder, values.placeholder, visible, query_place, start)
        return output, {"keys": self._latest(keys), "values": self._latest(values)}

    def _latest(self, cache: Data) -> Data:
        """The entries of the cache that later frames can still attend to."""
        if self.left_context is None:
            return cache
        kept = tf.minimum(cache.lengths[self.past], self.left_context)
        size = at_least(tf.reduce_max(kept), 1)
        tensor = reindexed(cache, self.past, size, lambda position, length: position + length - kept[:, None])
        return cache.replace(placeholder=tensor, lengths={self.past: kept})

    def _extended(self, cache: Data, new: Tensor, new_lengths: Tensor) -> Data:
        """The cache with each sequence's new entries directly after its own earlier ones."""
        old_lengths = cache.lengths[self.past]
        lengths, padding = old_lengths + new_lengths, (cache.size(self.past) - old_lengths)[:, None]
        joined = cache.replace(placeholder=tf.concat([cache.placeholder, new], 2), lengths={})

        def origin(position: Tensor, _: Tensor) -> Tensor:
            return tf.where(position < old_lengths[:, None], position, position + padding)

        tensor = reindexed(joined, self.past, at_least(tf.reduce_max(lengths), 1), origin)
        return cache.replace(placeholder=tensor, lengths={self.past: lengths})

    def _over_time(self, run: Call, projected: Tensor, lengths: Tensor | None, left_only: bool) -> Tensor:
        place = tf.range(axis_size(projected, 1))
        query_place = place[None, :, None]
        # A valid frame that attends only to earlier frames never sees padding, so the lengths are not needed then.
        visible = place <= query_place if left_only or lengths is None else place < lengths[:, None, None]
        query, keys, values = self._heads(projected)
        return self._attend(run, query, keys, values, visible, query_place)

    def _heads(self, projected: Tensor) -> list[Tensor]:
        """Split the projection [B, T, F] into queries, keys and values, each [B, heads, T, size]."""
        widths = [self.key_size, self.key_size, self.value_size]
        by_head = tf.reshape(projected, [*sizes(projected)[:2], self.num_heads, sum(widths)])
        return tf.split(tf.transpose(by_head, [0, 2, 1, 3]), widths, -1)

    def _attend(
        self,
        run: Call,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        visible: Tensor,
        query_place: Tensor,
        start: Tensor = 0,
    ) -> Tensor:
        """`visible` broadcasts to [B, queries, keys], and `query_place` to [B, queries, 1].

        `start` is a place at which a chunk begins.
        """
        if self.chunk_size or self.left_context is not None:
            place, first = tf.range(axis_size(keys, 2)), query_place - (query_place - start) % (self.chunk_size or 1)
            visible &= place < first + self.chunk_size if self.chunk_size else True
            visible &= True if self.left_context is None else place >= first - self.left_context
        energy = tf.matmul(query, keys, transpose_b=True)
        if "table" in self.links:
            table = run["table"].placeholder
            index = distance_index(query_place, tf.range(axis_size(keys, 2)), table.shape[0] // 2)
            shifts = take(table, index)
            energy += (
                tf.einsum("bhqd,qkd->bhqk", query, shifts[0])
                if query_place.shape[0] == 1
                else tf.einsum("bhqd,bqkd->bhqk", query, shifts)
            )
        elif self.key_shift:
            energy += tf.einsum("bhqd,qkd->bhqk", query, run[self.key_shift].placeholder)
        hidden = tf.where(visible, 0.0, lowest(energy.dtype))[:, None]
        weights = run.dropout(tf.nn.softmax(energy * self.key_size**-0.5 + hidden), self.attention_dropout)
        mixed = tf.transpose(tf.matmul(weights, values), [0, 2, 1, 3])
        return tf.reshape(mixed, [*sizes(mixed)[:2], self.output.width])
