"""Encodings of a frame's position, and of the distance between two frames."""

from __future__ import annotations

import functools
import math
from typing import Any

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place
from rnnframe.core.streaming import (
    FrameWise,
    Recurrent,
    Streaming,
    StreamState,
)
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.align import aligned
from rnnframe.tensor.axes import Axis
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import BATCH, Dim, distinct
from rnnframe.tensor.masking import along, positions
from rnnframe.tensor.rows import take

_POSITION = Data.of([BATCH], "int32")


def sinusoids(position: Tensor, width: int) -> Tensor:
    """A new last axis with the sines, then the cosines, and a zero if `width` is odd."""
    half = width // 2
    rates = tf.exp(tf.range(half, dtype=tf.float32) * (-math.log(10000.0) / max(half - 1, 1)))
    angles = tf.cast(position, tf.float32)[..., None] * rates
    return tf.concat([tf.sin(angles), tf.cos(angles), tf.zeros_like(angles[..., : width % 2])], -1)


@register_layer_class
class PositionalEncoding(Layer):
    """Sines and cosines of each frame's position or, in a loop, of the step's.

    Output: like the input, with `n_out` features unless it is added.
    """

    layer_class = "positional_encoding"

    add_to_input: bool = option(False, "Add the encoding to the input.")
    axis: Axis | None = option(None, "The axis whose positions are meant. Default: time.")
    constant: int = option(-1, "If not -1, the position that all frames get.")
    offset: Ref | None = option(None, "Added to the positions.")

    def plan(self) -> Data:
        source = self.input
        self.time = self.dim(self.axis) if self.axis is not None else source.time_dim if self.in_loop else source.time
        if self.time is None:
            self.declare_state("position", _POSITION)
        if self.add_to_input or self.common.width is None:
            return source.with_features(source.features)
        return source.with_features(self.out_features())

    def streaming(self, time: Dim) -> Streaming:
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
class RelativePositionalEncoding(DistanceTable):
    """A vector for the distance between each two frames, for the `key_shift` of `self_attention`.

    Output: [T, T, n_out]. In a loop, where only `self_attention` can use it, the table of all distances.
    """

    layer_class = "relative_positional_encoding"

    @functools.cached_property
    def table(self) -> Layer:
        """The vector for each distance. Self-attention reads only this table, and so avoids T * T vectors."""
        return DistanceTable(self.name, self.given, self.scope, Place(path=f"{self.path}/table"))

    def offered(self, name: str) -> Layer | None:
        return self.table if name == "table" else None

    def link(self) -> None:
        super().link()
        self.links["table"] = self.table

    def plan(self) -> Data:
        if self.in_loop and self.input.time_dim is None:
            return self.table.output
        return Data.of(distinct([self.input.time, self.input.time, self.table.output.features]))

    def call(self, run: Call) -> Tensor:
        if run.input.time_dim is None:
            return run["table"].placeholder
        place = tf.reshape(positions(run.input, run.input.time), [-1])
        return take(run["table"].placeholder, distance_index(place[:, None], place, self.clipping))


def distance_index(query: Tensor, key: Tensor, clipping: int) -> Tensor:
    """The row of a `DistanceTable` for these positions."""
    return tf.clip_by_value(key - query, -clipping, clipping) + clipping
