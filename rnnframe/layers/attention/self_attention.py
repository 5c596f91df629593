"""Multi-head self-attention: over a whole sequence, or step by step with a cache."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.shared_cache import SharedCache
from rnnframe.core.streaming import (
    FrameWise,
    Recurrent,
    Streaming,
    StreamState,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.kernels.matrix import Matrix
from rnnframe.kernels.query_blocks import in_blocks_of_queries, is_long
from rnnframe.layers.attention.positional_encoding import distance_index, rotated
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.data import Data, at_least, axis_size, sizes
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.gathering import reindexed
from rnnframe.tensor.masking import lowest
from rnnframe.tensor.rows import BeamRows, take


@register_layer_class
class SelfAttention(Layer):
    """Each frame attends to all frames or, in a loop, to this step and the earlier ones. There is no output matrix.

    The columns of `QKV` hold, for one key head after the other, the queries that share it, its key and its value.

    Output: [B, T, n_out], or [B, n_out] for one step.
    """

    layer_class = "self_attention"
    cache_states: tuple[str, ...] = ()
    unrunnable_options = {"restrict_state_to_last_seq": "no state is kept from one batch to the next"}

    num_heads: int = option(help="The number of heads.", minimum=1)
    total_key_dim: int = option(help="The size of the keys of all heads together.", minimum=1)
    attention_left_only: bool = option(False, "Attend to no later frame.")
    chunk_size: int | None = option(None, "Attend to no frame after the frame's own chunk of this many.", minimum=1)
    left_context: int | None = option(
        None, "Attend to at most this many frames before the chunk, or without chunks before the frame.", minimum=0
    )
    attention_dropout: float = option(0.0, "The share of the weights that training drops.", minimum=0, maximum=1)
    key_shift: Ref | None = option(None, "A `relative_positional_encoding`, or other vectors [T, T, key size].")
    position_bias: Ref | None = option(None, "A `relative_position_bias`, which is added to the energies.")
    rotary_base: float | None = option(None, "Use rotary positions with this base, such as 10000.", minimum=1)
    rotary_scale: float | tuple[float, ...] = option(1.0, "Multiplies all their frequencies, or each of them.")
    num_key_heads: int | None = option(None, "Heads share so many keys and values. Default: `num_heads`.", minimum=1)
    energy_factor: float | None = option(None, "Multiplies the energies. Default: 1 / sqrt(a head's key size).")
    with_bias: bool = option(False, "Whether to add the bias `b` to queries, keys and values.")
    queries_at_once: int | None = option(
        None,
        "So many frames attend at a time, to save memory. Outside training, long batches do so anyway.",
        minimum=1,
    )
    forward_weights_init: Any = option("glorot_uniform", "The initial value of `QKV`.")
    initial_state: float | str | None = option(None, 'A number, "zeros" or "ones". It fills a cache of no frames.')

    @functools.cached_property
    def past(self) -> Dim:
        """The axis along which the cache grows."""
        return Dim.dynamic(f"{self.path}:past", "t")

    def link(self) -> None:
        super().link()
        if isinstance(self.initial_state, str) and self.initial_state not in ("zeros", "ones"):
            self.refusal = ConfigError(
                f"the 'initial_state' {self.initial_state!r} is not supported: a cache starts empty"
            )
        if self.key_shift and (table := self.links[self.key_shift].find_sub_output("table")):
            self.links = {key: x for key, x in self.links.items() if key != self.key_shift} | {"table": table}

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
        self.key_heads = self.num_key_heads or self.num_heads
        if self.num_heads % self.key_heads:
            raise ConfigError(f"expected 'num_key_heads' to divide the {self.num_heads} heads, found {self.key_heads}")
        self._check_positions()
        columns = self.total_key_dim + self.key_heads * (self.key_size + self.value_size)
        self.declare_param("QKV", [source.width, columns], self.forward_weights_init)
        if self.with_bias:
            self.declare_param("b", [columns], 0.0)
        if self.time is None:
            if not self.attention_left_only:
                warnings.warn(
                    f"layer {self.path!r}: in a loop it attends to no later step, where RETURNN attends to all "
                    "or fails. Set 'attention_left_only', or move it out of the loop",
                    stacklevel=1,
                )
            for name, template in self._cache_templates().items():
                self.declare_state(name, template)
            self.cache_states = ("keys", "values")
        return source.with_features(features).with_first()

    def _check_positions(self) -> None:
        if self.key_shift:
            shift = self.template("table" if "table" in self.links else self.key_shift)
            is_square = self.time and shift.batch_shape[:-1] == (None, None)
            if shift.dim != self.key_size or not (is_square or "table" in self.links):
                raise ConfigError(f"expected a 'key_shift' [T, T, {self.key_size}], found {shift}")
        if self.position_bias:
            bias = self.template(self.position_bias)
            if bias.batch_shape[1:] != (self.num_heads,) or (bias.batch_shape[0] or 0) % 2 == 0:
                raise ConfigError(f"expected a 'position_bias' [2 * distance + 1, {self.num_heads}], found {bias}")
        if not self.rotary_base and "rotary_scale" in self.given_options:
            raise ConfigError("'rotary_scale' needs a 'rotary_base'")
        if self.rotary_base and self.key_size % 2:
            raise ConfigError(f"rotary positions need keys of an even size, found {self.key_size}")
        if np.shape(self.rotary_scale) not in ((), (self.key_size // 2,)):
            raise ConfigError(f"expected 'rotary_scale' to be one number or {self.key_size // 2} of them")

    def _cache_templates(self) -> dict[str, Data]:
        """The keys and the values of all earlier frames, each [B, heads, past, size]."""
        heads, widths = self.new_dim(self.key_heads, "heads"), {"keys": self.key_size, "values": self.value_size}
        return {name: Data.of([BATCH, heads, self.past, self.new_dim(size, name)]) for name, size in widths.items()}

    def multiply_adds(self, size: Callable[[Dim], Any]) -> Any:
        queries, keys = (size(self.time),) * 2 if self.time else (1, size(self.past))
        return super().multiply_adds(size) + size(BATCH) * queries * keys * (self.total_key_dim + self.output.width)

    def matrices(self, run: Call) -> dict[str, Matrix]:
        bias = run.param("b") if self.with_bias else None
        return {"QKV": Matrix(run.param("QKV"), bias, once_per_step=self.time is None and not self.input.sparse)}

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
        query, key, value = self._heads(projected[:, None])
        if run.shared_cache:
            return self._over_shared_cache(run, run.shared_cache, query, key, value)
        place = run.state_vars["keys"].current.lengths[self.past][:, None, None]
        keys = run.state_vars["keys"].append(self._placed(key, place)[:, :, 0], self.past)
        values = run.state_vars["values"].append(value[:, :, 0], self.past)
        visible = tf.range(keys.size(self.past)) <= place
        return self._attend(run, query, keys.placeholder, values.placeholder, visible, place)[:, 0]

    def _over_shared_cache(self, run: Call, cache: SharedCache, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """One softmax over the sequence's pool and the hypothesis's latest entries."""
        assert isinstance(run.rows, BeamRows)
        states = [run.state_vars[name] for name in self.cache_states]
        past, latest = cache.step(run.rows, [state.current for state in states])
        places = past.first_latest[:, None, None] + tf.range(axis_size(latest[0], 2) + 1)
        own_place = places[:, :, -1:]
        query, key = self._placed(query, own_place), self._placed(key, own_place)
        keys, values = (tf.concat(pair, 2) for pair in zip(latest, (key, value), strict=True))
        for state, tensor in zip(states, (keys, values), strict=True):
            state.final = state.current.replace(placeholder=tensor)

        shared = past.by_row(self._product(past.side_by_side(query), past.entries[0], transposed=True))
        rows, heads, blocks, block = sizes(shared)
        energies = tf.reshape(shared, [rows, heads, 1, blocks * block]), self._product(query, keys, transposed=True)
        visible = tf.concat([past.visible[:, None], tf.ones_like(places, tf.bool)], 2)
        places = tf.concat([past.positions[:, None], places], 2)
        weights = self._weights(run, query, tf.concat(energies, 3), visible, own_place, places)
        of_pool, of_latest = tf.split(weights, [blocks * block, -1], 3)
        by_block = self._product(past.side_by_side(tf.reshape(of_pool, sizes(shared))), past.entries[1])
        mixed = past.by_row(tf.reduce_sum(by_block, 1, keepdims=True)) + self._product(of_latest, values)
        return tf.reshape(mixed, [rows, self.output.width])

    def call_sequence(self, run: Call) -> Tensor:
        projected = run.frames.to_grid(run.matrices["QKV"].apply(run.input))
        return run.frames.from_grid(self._over_time(run, projected, None, left_only=True))

    def states_after_sequence(self, run: Call) -> dict[str, Data | Tensor]:
        _, keys, values = self._heads(run.frames.to_grid(run.matrices["QKV"].apply(run.input)))
        caches = {"keys": self._placed(keys), "values": values}
        lengths = {self.past: run.frames.lengths}
        return {name: self.states[name].replace(placeholder=x, lengths=lengths) for name, x in caches.items()}

    def _call_piece(self, run: Call, cache: StreamState) -> tuple[Tensor, dict[str, Data]]:
        assert self.time is not None
        query, *new = self._heads(run.matrices["QKV"].apply(run.input))
        lengths = run.input.lengths_of(self.time)
        keys, values = self._extended(cache["keys"], new[0], lengths), self._extended(cache["values"], new[1], lengths)
        start = cache["keys"].lengths[self.past][:, None, None]
        query_place, place = start + tf.range(axis_size(query, 2))[:, None], tf.range(keys.size(self.past))
        visible = place < keys.lengths[self.past][:, None, None] if self.chunk_size else place <= query_place
        # This cache loses its oldest entries, so its keys get their positions anew for each piece.
        placed = self._placed(keys.placeholder)
        output = self._attend(run, query, placed, values.placeholder, visible, query_place, start)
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
        query, keys, values = self._heads(projected)
        keys = self._placed(keys)

        def attended(run: Call, query: Tensor, query_place: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            # A valid frame that attends only to earlier frames never sees padding, so the lengths are not needed then.
            visible = place <= query_place if left_only or lengths is None else place < lengths[:, None, None]
            return self._attend(run, query, keys, values, visible, query_place)

        tables = {key: run[key] for key in ("table", self.position_bias) if key in self.links}

        def of_block(index: Tensor, query: Tensor, query_place: Tensor, shared: Sequence[Tensor]) -> Tensor:
            links = {key: tables[key].with_placeholder(x) for key, x in zip(tables, shared[2:], strict=True)}
            own = Call(self, run.environment.in_step(index, run.environment.rows), run.rows, [], links)
            return attended(own, query, query_place, *shared[:2])

        shared = [keys, values, *(table.placeholder for table in tables.values())]
        in_blocks = functools.partial(in_blocks_of_queries, of_block, query, shared, self.queries_at_once)
        at_once = functools.partial(attended, run, query, place[None, :, None], keys, values)
        if self.key_shift in self.links:
            return at_once()
        if self.queries_at_once:
            return in_blocks()
        return tf.cond(is_long(query), in_blocks, at_once) if run.environment.policy.blocks_attention else at_once()

    def _heads(self, projected: Tensor) -> list[Tensor]:
        """Split the projection [B, T, F] into queries, keys and values, each [B, its heads, T, size]."""
        leading, group = sizes(projected)[:2], self.num_heads // self.key_heads
        widths = [group * self.key_size, self.key_size, self.value_size]
        by_key_head = tf.reshape(projected, [*leading, self.key_heads, sum(widths)])
        if group == 1:
            return tf.split(tf.transpose(by_key_head, [0, 2, 1, 3]), widths, -1)
        query, keys, values = tf.split(by_key_head, widths, -1)
        query = tf.reshape(query, [*leading, self.num_heads, self.key_size])
        return [tf.transpose(x, [0, 2, 1, 3]) for x in (query, keys, values)]

    def _placed(self, vectors: Tensor, place: Tensor | None = None) -> Tensor:
        """Queries or keys [B, heads, T, size] with their rotary positions. `place` broadcasts to [B, T, 1]."""
        if not self.rotary_base:
            return vectors
        rates = self.rotary_base ** (-np.arange(0, self.key_size, 2) / self.key_size) * np.array(self.rotary_scale)
        place = tf.range(axis_size(vectors, 2))[:, None] if place is None else place[:, None]
        return rotated(vectors, place, rates.astype(np.float32))

    def _product(self, by_head: Tensor, by_key_head: Tensor, transposed: bool = False) -> Tensor:
        """A matrix product for each head. The heads that share keys and values are stacked, so those are not copied."""
        if self.key_heads == self.num_heads:
            return tf.matmul(by_head, by_key_head, transpose_b=transposed)
        *batch, heads, queries, width = sizes(by_head)
        stacked = tf.reshape(by_head, [*batch, self.key_heads, heads // self.key_heads * queries, width])
        product = tf.matmul(stacked, by_key_head, transpose_b=transposed)
        return tf.reshape(product, [*sizes(product)[:-3], heads, queries, axis_size(product, -1)])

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
        """The keys are in order and come with their rotary positions. The queries come without."""
        query = self._placed(query, query_place)
        energy = self._product(query, keys, transposed=True)
        weights = self._weights(run, query, energy, visible, query_place, tf.range(axis_size(keys, 2)), start)
        mixed = tf.transpose(self._product(weights, values), [0, 2, 1, 3])
        return tf.reshape(mixed, [*sizes(mixed)[:2], self.output.width])

    def _weights(
        self,
        run: Call,
        query: Tensor,
        energy: Tensor,
        visible: Tensor,
        query_place: Tensor,
        place: Tensor,
        start: Tensor = 0,
    ) -> Tensor:
        """`visible` and the keys' `place` broadcast to [B, queries, keys], and `query_place` to [B, queries, 1].

        `start` is a place at which a chunk begins.
        """
        if self.chunk_size or self.left_context is not None:
            first = query_place - (query_place - start) % (self.chunk_size or 1)
            visible &= place < first + self.chunk_size if self.chunk_size else True
            visible &= True if self.left_context is None else place >= first - self.left_context
        if "table" in self.links:
            table = run["table"].placeholder
            shifts = take(table, distance_index(query_place, place, table.shape[0] // 2))
            energy += (
                tf.einsum("bhqd,qkd->bhqk", query, shifts[0])
                if query_place.shape[0] == 1
                else tf.einsum("bhqd,bqkd->bhqk", query, shifts)
            )
        elif self.key_shift:
            energy += tf.einsum("bhqd,qkd->bhqk", query, run[self.key_shift].placeholder)
        hidden = tf.where(visible, 0.0, lowest(energy.dtype))[:, None]
        energy *= self.key_size**-0.5 if self.energy_factor is None else self.energy_factor
        if self.position_bias:
            table = run[self.position_bias].placeholder
            energy += tf.transpose(take(table, distance_index(query_place, place, table.shape[0] // 2)), [0, 3, 1, 2])
        return run.dropout(tf.nn.softmax(energy + hidden), self.attention_dropout)
