"""Encodings of a frame's position, and of the distance between two frames."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place
from rnnframe.core.streaming import (
    FrameWise,
    NotStreamable,
    Recurrent,
    Streaming,
    StreamState,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.extents import ReadsExtents
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axis
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.masking import along
from rnnframe.tensor.rows import take

_POSITION = Data.of([BATCH], "int32")


def sinusoids(position: Tensor, width: int) -> Tensor:
    """A new last axis with the sines, then the cosines, and a zero if `width` is odd."""
    half = width // 2
    rates = tf.exp(tf.range(half, dtype=tf.float32) * (-math.log(10000.0) / max(half - 1, 1)))
    angles = tf.cast(position, tf.float32)[..., None] * rates
    return tf.concat([tf.sin(angles), tf.cos(angles), tf.zeros_like(angles[..., : width % 2])], -1)


def too_long(lengths: np.ndarray, positions: int) -> tuple[int, str] | None:
    """The `misfit` of a layer that has only so many positions."""
    for row in np.flatnonzero(lengths > positions):
        return int(row), f"needs {lengths[row]} positions, but the model has only {positions}"
    return None


@register_layer_class
class PositionalEncoding(Layer):
    """Sines and cosines, or a learned vector, for each frame's position or, in a loop, for the step's.

    Output: like the input, with `n_out` features unless it is added.
    """

    layer_class = "positional_encoding"

    add_to_input: bool = option(False, "Add the encoding to the input.")
    axis: Axis | None = option(None, "The axis whose positions are meant. Default: time.")
    constant: int = option(-1, "If not -1, the position that all frames get.")
    offset: Ref | None = option(None, "Added to the positions.")
    learned_positions: int | None = option(
        None, "Take the vectors from the parameter `W`, which has so many. A longer sequence is refused.", minimum=1
    )
    forward_weights_init: Any = option("random_normal(stddev=0.02)", "The initial value of `W`.")

    def plan(self) -> Data:
        source = self.input
        self.time = self.dim(self.axis) if self.axis is not None else source.time_dim if self.in_loop else source.time
        if self.time is None:
            self.declare_state("position", _POSITION)
        features = source.features if self.add_to_input or self.common.width is None else self.out_features()
        if self.learned_positions:
            if self.offset or self.constant != -1:
                raise ConfigError("'learned_positions' takes neither an 'offset' nor a 'constant'")
            self.declare_param("W", [self.learned_positions, features.dimension or 0], self.forward_weights_init)
            self.most_steps = None if self.time else self.learned_positions
        return source.with_features(features)

    def misfit(self, lengths: Mapping[Dim, Any], values: Mapping[Layer, Any]) -> tuple[int, str] | None:
        if not (self.learned_positions and self.time and self.time in lengths):
            return None
        return too_long(lengths[self.time], self.learned_positions)

    def streaming(self, time: Dim) -> Streaming:
        if self.learned_positions and time == self.time:
            return NotStreamable("its table of positions has an end, and a stream has none")
        return Recurrent({"position": _POSITION}, self._call_piece) if time == self.time else FrameWise()

    def call(self, run: Call) -> Tensor:
        if self.time:
            frames = run.input.without(run.input.feature_dim)
            return self._encoded(run, along(frames, self.time, tf.range(run.input.size(self.time))))
        state = run.state_vars["position"]
        state.set_final_value(state.read() + 1)
        return self._encoded(run, along(run.input.without(run.input.feature_dim), BATCH, state.read()))

    def call_sequence(self, run: Call) -> Tensor:
        return self._encoded(run, along(run.input.without(run.input.feature_dim), BATCH, run.frames.step))

    def states_after_sequence(self, run: Call) -> dict[str, Data | Tensor]:
        return {"position": run.frames.lengths}

    def _call_piece(self, run: Call, state: StreamState) -> tuple[Tensor, dict[str, Tensor]]:
        assert self.time is not None
        frames, start = run.input.without(run.input.feature_dim), state["position"].placeholder
        position = along(frames, BATCH, start) + along(frames, self.time, tf.range(run.input.size(self.time)))
        return self._encoded(run, position), {"position": start + run.input.lengths_of(self.time)}

    def _encoded(self, run: Call, position: Tensor) -> Tensor:
        source = run.input
        if self.constant != -1:
            position = tf.fill(sizes(position), self.constant)
        if self.offset:
            position += aligned(run[self.offset], source.frame_dims)
        if self.learned_positions:  # Only padding lies beyond the table.
            encoding = take(run.param("W"), tf.minimum(position, self.learned_positions - 1))
        else:
            encoding = sinusoids(position, self.output.width)
        if self.add_to_input:
            return source.with_last(source.features).placeholder + encoding
        return tf.broadcast_to(encoding, [*map(source.size, source.frame_dims), self.output.width])


class DistanceTable(Layer):
    """A vector for each distance from -`clipping` to `clipping`."""

    layer_class = "distance_table"

    clipping: int = option(16, "Greater distances count as this one.", minimum=0)
    fixed: bool = option(False, "Use sines and cosines, in place of a parameter.")
    forward_weights_init: Any = option("glorot_uniform", "The initial value of `encoding_matrix`.")

    def plan(self) -> Data:
        table = Data.of([self.new_dim(2 * self.clipping + 1, "distance"), self.out_features()])
        if not self.fixed:
            self.declare_param("encoding_matrix", [2 * self.clipping + 1, table.width], self.forward_weights_init)
        return table

    def call(self, run: Call) -> Tensor:
        return (
            sinusoids(tf.range(2 * self.clipping + 1), self.output.width)
            if self.fixed
            else run.param("encoding_matrix")
        )


@register_layer_class
class RelativePositionalEncoding(DistanceTable, ReadsExtents):
    """A vector for the distance between each two frames, for the `key_shift` of `self_attention`.

    Output: [queries, keys, n_out], without the queries for a single step. For an input without time in a loop, where
    only `self_attention` can use it, the table of all distances.
    """

    layer_class = "relative_positional_encoding"
    _OF_POSITIONS = ("query_spatial_dim", "key_value_spatial_dim", "query_offset")

    query_spatial_dim: Axis | None = option(None, "The queries' axis, or `single_step_dim`. Default: time.")
    key_value_spatial_dim: Axis | None = option(None, "The keys' axis. Default: time.")
    query_offset: Ref | int | None = option(None, "The first query's position. Default: 0, or the loop's step.")

    @functools.cached_property
    def table(self) -> Layer:
        """The vector for each distance. Self-attention reads only this table, and so avoids T * T vectors."""
        given = {key: x for key, x in self.given.items() if key not in (*self._OF_POSITIONS, "out_shape")}
        return DistanceTable(self.name, given, self.scope, Place(path=f"{self.path}/table"))

    def offered(self, name: str) -> Layer | None:
        return self.table if name == "table" and self.query_offset is None else None

    def link(self) -> None:
        super().link()
        self.links["table"] = self.table
        if self.in_loop and self.query_spatial_dim is not None and self.query_offset is None:
            self.links["step"] = self.scope.resolve(":i")
        self.link_extents([self.query_spatial_dim, self.key_value_spatial_dim])

    def plan(self) -> Data:
        self.queries = self.keys = None
        if self.in_loop and self.input.time_dim is None and self.key_value_spatial_dim is None:
            return self.table.output
        self.keys = self._axis(self.key_value_spatial_dim)
        if is_step := self.means_steps(self.query_spatial_dim):
            self.drop_extent(self.query_spatial_dim)
        self.queries = None if is_step else self._axis(self.query_spatial_dim)
        self.offset = self.query_offset if isinstance(self.query_offset, Ref) else "step" if is_step else None
        offset = self.template(self.offset) if self.offset in self.links else Data.of([], "int32")
        if offset.shape or "int" not in offset.dtype:
            raise ConfigError(f"expected one integer, or one for each sequence, as 'query_offset', found {offset}")
        return Data.of(distinct([*offset.dims, *filter(None, [self.queries]), self.keys, self.table.output.features]))

    def _axis(self, axis: Axis | None) -> Dim:
        if isinstance(axis, Dim) and not axis.among(self.input.dims):
            return self.known_dim(axis)
        self.drop_extent(axis)
        return self.input.time if axis is None else self.dim(axis)

    def _positions(self, run: Call, dim: Dim) -> Tensor:
        return tf.range(run.input.size(dim) if dim in run.input.dims else self.extent(run, dim))

    def call(self, run: Call) -> Tensor:
        if self.keys is None:
            return run["table"].placeholder
        offset = run[self.offset].placeholder if self.offset in self.links else self.query_offset or 0
        query = tf.cast(offset, tf.int32)[..., None]
        if self.queries:
            query = (query + self._positions(run, self.queries))[..., None]
        index = distance_index(query, self._positions(run, self.keys), self.clipping)
        return take(run["table"].placeholder, index)


@register_layer_class
class RelativePositionBias(Layer):
    """A number for each head and each distance between two frames, for the `position_bias` of `self_attention`.

    As in T5, half of the buckets hold one near distance each, and the others ranges that grow logarithmically.

    Output: [2 * max_distance + 1, n_out].
    """

    layer_class = "relative_position_bias"
    takes_sources = False

    num_buckets: int = option(32, "The rows of `W`.", minimum=4)
    max_distance: int = option(128, "Greater distances count as this one.", minimum=1, maximum=100_000)
    left_only: bool = option(False, "Spend all buckets on earlier frames, and not half of them.")
    forward_weights_init: Any = option("random_normal(stddev=0.02)", "The initial value of `W`.")

    def plan(self) -> Data:
        self.per_side = self.num_buckets if self.left_only else self.num_buckets // 2
        if self.max_distance <= self.per_side // 2:
            raise ConfigError(f"expected a 'max_distance' above {self.per_side // 2}, found {self.max_distance}")
        table = Data.of([self.new_dim(2 * self.max_distance + 1, "distance"), self.out_features()])
        self.declare_param("W", [self.num_buckets, table.width], self.forward_weights_init)
        return table

    def call(self, run: Call) -> Tensor:
        offset, exact = np.arange(-self.max_distance, self.max_distance + 1), self.per_side // 2
        distance = np.maximum(-offset, 0) if self.left_only else np.abs(offset)
        share = np.log(np.maximum(distance, exact) / exact) / math.log(self.max_distance / exact)
        # A distance that lies exactly on a bucket's lower edge must not fall below it by a rounding error.
        ranges = np.minimum(exact + (share * (self.per_side - exact) + 1e-9).astype(int), self.per_side - 1)
        later = 0 if self.left_only else self.per_side * (offset > 0)
        return tf.gather(run.param("W"), np.where(distance < exact, distance, ranges) + later)


def rotated(vectors: Tensor, position: Tensor, rates: np.ndarray) -> Tensor:
    """Rotary positions: entry i of the first half and of the second are a pair, turned by `position * rates[i]`."""
    angles = tf.cast(position, tf.float32) * rates
    cosines, sines = tf.cos(angles), tf.sin(angles)
    first, second = tf.split(vectors, 2, -1)
    return tf.concat([first * cosines - second * sines, second * cosines + first * sines], -1)


def distance_index(query: Tensor, key: Tensor, clipping: int) -> Tensor:
    """The row of a `DistanceTable` for these positions."""
    return tf.clip_by_value(key - query, -clipping, clipping) + clipping
