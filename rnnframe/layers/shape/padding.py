"""Layers that add entries at the ends of an axis, or move entries along it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, Literal

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Prefix,
    Recurrent,
    Streaming,
    StreamState,
    looks_ahead,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, at_least
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.gathering import Within, reindexed
from rnnframe.tensor.masking import along, fit, masked, positions, where_else
from rnnframe.tensor.rows import per_row


def padded(data: Data, dim: Dim, before: int, after: int, value: Any) -> Tensor:
    """The tensor with `value` before each sequence and after its own end."""
    tensor = (masked(data, value, [dim]) if after else data).placeholder
    widths = [(before, after) if other == dim else (0, 0) for other in data.dims]
    return tf.pad(tensor, widths, constant_values="" if data.dtype == "string" else tf.cast(value, tensor.dtype))


def _mirrored(position: Tensor, period: Tensor, repeated: int) -> Tensor:
    position %= tf.maximum(period, 1)
    return tf.minimum(position, period - repeated - position)


_ORIGINS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "reflect": lambda position, length: _mirrored(position, 2 * length - 2, 0),
    "symmetric": lambda position, length: _mirrored(position, 2 * length, 1),
    "replication": lambda position, length: tf.minimum(tf.maximum(position, 0), length - 1),
}


@register_layer_class
class Pad(Layer):
    """Adds entries before and after each sequence along some axes.

    Output: like the input, longer along `axes`.
    """

    layer_class = "pad"
    ignored_options = {"handle_dynamic_dims": "lengths are always respected"}

    axes: Axes = option(help="The axes.")
    padding: int | tuple[int | Dim, int | Dim] | tuple[tuple[int | Dim, int | Dim], ...] = option(
        help="How many before and after: one number, one pair, or a pair for each axis."
    )
    mode: Literal["constant", "reflect", "symmetric", "replication"] = option(
        "constant", "How the new entries are filled."
    )
    value: float | bool | None = option(None, "The constant. Default: 0.")
    out_dims: Dim | tuple[Dim, ...] | None = option(None, "The `Dim` of each longer axis.")

    def plan(self) -> Data:
        dims = self.dims(self.axes)
        widths: Any = (self.padding, self.padding) if isinstance(self.padding, int) else self.padding
        widths = [widths] * len(dims) if widths and not isinstance(widths[0], tuple) else widths
        widths = [tuple(x.get_dim_value() if isinstance(x, Dim) else x for x in pair) for pair in widths]
        if len(widths) != len(dims) or any(min(pair) < 0 for pair in widths) or self.input.batch_dim in dims:
            raise ConfigError(
                f"expected a pair of widths, 0 or more, for each of {self.axes!r} in {self.input}, "
                f"none of which is the batch; found {self.padding}"
            )
        self.widths = dict(zip(dims, widths, strict=True))
        longer = {dim: self.derive(dim, partial(add, sum(pair))) for dim, pair in self.widths.items()}
        longer = self.out_axes(longer, self.out_dims)
        if len({longer.get(dim, dim) for dim in self.input.dims}) < len(self.input.dims):
            raise ConfigError(f"padding would make two axes of {self.input} the same")
        return self.input.with_replaced(longer)

    def first_frame_centre(self, time: Dim, length: int) -> float:
        return -self.widths[time][0]

    def streaming(self, time: Dim) -> Streaming:
        before, after = self.widths.get(time, (0, 0))
        if not (before or after):
            return FrameWise()
        return Prefix(before) if self.mode == "constant" and not after else looks_ahead()

    def call(self, run: Call) -> Tensor:
        data = run.input
        for dim, (before, after) in self.widths.items():
            data = data.replace(placeholder=self._padded(data, dim, before, after))
        return data.placeholder

    def _padded(self, data: Data, dim: Dim, before: int, after: int) -> Tensor:
        if self.mode == "constant":
            return padded(data, dim, before, after, self.value or 0)
        origin = _ORIGINS[self.mode]
        return reindexed(data, dim, data.size(dim) + before + after, lambda i, length: origin(i - before, length))


class Affix(AlongAxis):
    """Adds copies of one frame to each sequence."""

    out_dim: Dim | None = option(None, "The longer axis's `Dim`.")

    def plan_frame(self, frame: Any) -> None:
        self.over = self.own_dim()
        if isinstance(frame, Ref):
            self.frame = self.paired(Within(self.input, self.template(frame), "a frame", self.over))

    def with_frame(self, run: Call, longer: Data, is_new: Tensor, frame: Any) -> Tensor:
        """The tensor of `longer`, the extended input, with `frame` wherever `is_new` is true."""
        fill = self.frame.tensor(longer, run[frame]) if isinstance(frame, Ref) else frame
        return where_else(~is_new, longer.placeholder, fill)


@register_layer_class
class PrefixInTime(Affix):
    """Puts frames before each sequence.

    Output: like the input, `repeat` frames longer.
    """

    layer_class = "prefix_in_time"

    prefix: Ref | bool | int | float = option(0, "A number, or a layer with one frame.")
    repeat: Ref | int = option(1, "How many frames: a number, or a layer with one for each sequence.", minimum=0)
    size_base: Ref | None = option(None, "A layer whose time axis, with its lengths, the output gets.")

    def plan(self) -> Data:
        self.plan_frame(self.prefix)
        repeat = self.repeat
        if isinstance(repeat, Ref) and (self.integers("repeat").shape or self.input.batch_dim is None):
            raise ConfigError(f"expected a 'repeat' with one number for each sequence, found {self.template(repeat)}")
        if self.size_base:
            self.longer = self.template(self.size_base).time
        else:
            self.longer = self.varying_dim if isinstance(repeat, Ref) else self.derive(self.over, lambda n: n + repeat)
        self.longer = self.out_axis(self.longer, self.out_dim)
        self.compiles = bool(self.size_base) or isinstance(repeat, int)
        return self.input.with_replaced({self.over: self.longer})

    def first_frame_centre(self, time: Dim, length: int) -> float:
        return -self.repeat if isinstance(self.repeat, int) else 0

    def streaming(self, time: Dim) -> Streaming:
        if time != self.over:
            return FrameWise()
        return Prefix(self.repeat) if isinstance(self.repeat, int) and not self.size_base else looks_ahead()

    def call(self, run: Call) -> Data:
        data, lengths = run.input, {}
        count = (
            tf.maximum(tf.cast(run[self.repeat].placeholder, tf.int32), 0)
            if isinstance(self.repeat, Ref)
            else self.repeat
        )
        if self.size_base:
            size = run[self.size_base].size(self.template(self.size_base).time)
        elif isinstance(count, int):
            size = data.size(self.over) + count
        else:
            lengths[self.longer] = data.lengths_of(self.over) + count
            size = at_least(tf.reduce_max(lengths[self.longer]), 1)
        tensor = reindexed(data, self.over, size, lambda position, _: position - tf.reshape(count, [-1, 1]))
        longer = data.replace(placeholder=tensor)
        is_new = positions(longer, self.over) < along(longer, longer.batch_dim, count)
        return run.result(self.with_frame(run, longer, is_new, self.prefix), lengths=lengths)


@register_layer_class
class PostfixInTime(Affix):
    """Puts frames after each sequence's own end.

    Output: like the input, `repeat` frames longer.
    """

    layer_class = "postfix_in_time"

    postfix: Ref | bool | int | float = option(0, "A number, or a layer with one frame.")
    repeat: int = option(1, "How many frames.", minimum=0)

    def plan(self) -> Data:
        self.plan_frame(self.postfix)
        longer = self.derive(self.over, lambda length: length + self.repeat)
        return self.input.with_replaced({self.over: self.out_axis(longer, self.out_dim)})

    def streaming(self, time: Dim) -> Streaming:
        return looks_ahead() if time == self.over else FrameWise()

    def call(self, run: Call) -> Tensor:
        data = run.input
        longer = data.replace(placeholder=padded(data.replace(lengths={}), self.over, 0, self.repeat, 0))
        is_new = positions(longer, self.over) >= along(longer, longer.batch_dim, data.lengths_of(self.over))
        return self.with_frame(run, longer, is_new, self.postfix)


@register_layer_class
class ShiftAxis(AlongAxis):
    """Moves the entries along an axis; those that leave the sequence are lost. In a loop it delays by some steps.

    Output: like the input. It is shorter by the amount without `pad`, and after a shift to the left in time.
    """

    layer_class = "shift_axis"

    axis: Axes = option(help="The axis.")
    amount: int = option(help="How far to the right; negative for the left.")
    pad: bool = option(True, "Fill the places that become free.")
    pad_value: bool | int | float = option(0, "What to fill them with.")
    adjust_size_info: bool = option(True, "Whether a shift to the left shortens the sequences.")

    def plan(self) -> Data:
        if self.along_steps:
            return self._plan_delay()
        self.over = dim = self.own_dim()
        is_shorter = not self.pad or (self.amount < 0 and self.adjust_size_info and dim.is_dynamic)
        self.lost = abs(self.amount) if is_shorter else 0
        return self.input.with_replaced({dim: self.derive(dim, lambda length: length - self.lost)})

    def _plan_delay(self) -> Data:
        if self.amount < 0 or not self.pad:
            raise ConfigError("in a loop, the steps can only be shifted to the right, and with 'pad'")
        for age in range(self.amount):
            self.declare_state(f"delayed{age}", self.input)
        return self.states.get("delayed0", self.input)

    def first_state(self, run: Call) -> None:
        for name in self.states:
            run.create_state_var(name, self.pad_value)

    def streaming(self, time: Dim) -> Streaming:
        if time != self.over:
            return FrameWise()
        if self.amount < 0 or not self.pad:
            return looks_ahead()
        delayed = {f"delayed{age}": self.input.without(time) for age in range(self.amount)}
        return Recurrent(delayed, self._call_piece, lambda run: dict.fromkeys(delayed, self.pad_value))

    def call(self, run: Call) -> Data | Tensor:
        if self.along_steps:
            line = [value.current for value in run.state_vars.values()]
            line.append(per_row(run.input, run.rows) if line else run.input)
            for state, newer in zip(run.state_vars.values(), line[1:], strict=True):
                state.set_final_value(newer)
            return line[0].replace(rows=None)
        offset = self.amount if self.pad else min(self.amount, 0)
        size = at_least(run.input.size(self.over) - self.lost, 0)
        return reindexed(run.input, self.over, size, lambda position, _: position - offset, self.pad_value)

    def _call_piece(self, run: Call, delayed: StreamState) -> tuple[Tensor, dict[str, Tensor]]:
        """`delayed` holds the last `amount` frames before this piece, oldest first."""
        data, axis = run.input, run.input.axis(self.over)
        earlier = [tf.expand_dims(frame.placeholder, axis) for frame in delayed.values()]
        lengths = {self.over: data.lengths_of(self.over) + self.amount}
        joined = data.replace(placeholder=tf.concat([*earlier, data.placeholder], axis), lengths=lengths)
        latest = reindexed(joined, self.over, self.amount, lambda position, length: position + length - self.amount)
        frames = dict(zip(delayed, tf.unstack(latest, self.amount, axis), strict=True))
        return fit(joined.placeholder, axis, data.size(self.over)), frames
