"""Layers that accumulate values: along an axis, over a loop's steps, or over training."""

from __future__ import annotations

import dataclasses

from rnnframe.core.call import Call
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
from rnnframe.layers.math.reducing import reduced
from rnnframe.layers.shape.slicing import AlongAxis
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import per_row


@register_layer_class
class Cumsum(AlongAxis):
    """Sums all entries up to each one along an axis. In a loop, on a value without time, it sums over the steps.

    Output: like the input. Over steps, the sum starts from `initial_output`.
    """

    layer_class = "cumsum"

    additional_left_summand_per_element: int | float | None = option(None, "Added to each entry first.")
    reverse: bool = option(False, "Sum from each sequence's end.")

    def plan(self) -> Data:
        data, summand = self.input, self.additional_left_summand_per_element or 0
        if data.dtype in ("bool", "string") or ("int" in data.dtype and summand % 1):
            raise ConfigError(f"cannot sum {data}{f' and {summand}' if summand else ''}; use 'cast'")
        if not self.along_steps:
            self.over = self.own_dim()
            return data
        if self.reverse:
            raise ConfigError("a loop cannot sum in 'reverse' over steps that are still to come")
        start = self.common.initial_output
        self.start = {None: 0, "zeros": 0, "ones": 1}.get(start, start) if isinstance(start, str | None) else start
        if not isinstance(self.start, int | float):
            raise ConfigError(f"expected a number as 'initial_output', from which the sum starts, found {start!r}")
        self.declare_state("sum", data)
        return self.states["sum"]

    def first_state(self, run: Call) -> None:
        run.create_state_var("sum", self.start)

    def summands(self, run: Call) -> Data:
        data, summand = run.input, self.additional_left_summand_per_element
        return data.with_placeholder(data.placeholder + tf.cast(summand, data.dtype)) if summand else data

    def streaming(self, time: Dim) -> Streaming:
        if time != self.over:
            return FrameWise()
        return looks_ahead() if self.reverse else Recurrent({"sum": self.input.without(time)}, self._call_piece)

    def call(self, run: Call) -> Tensor:
        data = self.summands(run)
        if self.states:
            state = run.state_vars["sum"]
            total = state.read() + data.placeholder
            state.set_final_value(total)
            return total
        tensor = (masked(data, dims=[self.over]) if self.reverse else data).placeholder
        return tf.cumsum(tensor, data.axis(self.over), reverse=self.reverse)

    def call_sequence(self, run: Call) -> Tensor:
        tensor = per_row(self.summands(run), run.rows).placeholder
        return run.frames.from_grid(tf.cumsum(run.frames.to_grid(tensor), 1)) + tf.cast(self.start, tensor.dtype)

    def _call_piece(self, run: Call, state: StreamState) -> tuple[Tensor, dict[str, Tensor]]:
        data, before = masked(self.summands(run), dims=[self.over]), state["sum"].placeholder
        axis = data.axis(self.over)
        sums = tf.expand_dims(before, axis) + tf.cumsum(data.placeholder, axis)
        return sums, {"sum": before + tf.reduce_sum(data.placeholder, axis)}


@register_layer_class
class CumConcat(AlongAxis):
    """In a loop, gives its input of all steps so far, this one included.

    Output: the batch, a time axis named "rec-history" that grows with each step, and the input's other axes.
    """

    layer_class = "cum_concat"
    ignored_options = {"axis": "it always collects the steps of the loop around it"}
    axis = "T"

    out_spatial_dim: Dim | None = option(None, "The growing axis's `Dim`.")

    def plan(self) -> Data:
        data = self.input.with_first()
        self.history = self.out_spatial_dim or dataclasses.replace(self.varying_dim, name=f"rec-history:{self.path}")
        if not self.history.is_dynamic or self.history in data.dims:
            raise ConfigError(f"expected an 'out_spatial_dim' of no fixed size that {data} does not have yet")
        dims = (data.batch_dim or BATCH, self.history, *data.without(data.batch_dim).dims)
        self.declare_state("history", data.with_dims(dims, self.history))
        return self.states["history"]

    def call(self, run: Call) -> Data:
        return run.state_vars["history"].append(per_row(run.input, run.rows).placeholder, self.history)


@register_layer_class
class AccumulateMean(Layer):
    """Keeps a running mean of its input over the batches of training, such as a prior of the classes.

    Output: like the input without `axes`, as it was before this batch.
    """

    layer_class = "accumulate_mean"
    reads_across_batch = True
    MEAN = "mean_1"  # This is the parameter's name in RETURNN's checkpoints.

    exp_average: float = option(help="The weight of each new batch.", minimum=0, maximum=1)
    axes: Axes = option("BT", "The axes to take the mean over: the batch and all whose size varies, at least.")
    initial_value: float | None = option(None, "Default: 0, or the uniform distribution.")
    is_prob_distribution: bool | None = option(None, "Start from the uniform distribution.")

    def plan(self) -> Data:
        self.over = self.dims(self.axes)
        result = self.input.without(*self.over)
        if self.in_loop:
            raise ConfigError("a mean over batches cannot be kept in a loop; read the loop's layer from outside")
        if result.dtype != "float32" or not all(dim.is_static for dim in result.dims):
            raise ConfigError(f"expected floats and {self.axes!r} to name all axes of {self.input} whose size varies")
        default = 1 / result.width if self.is_prob_distribution else 0.0
        start = default if self.initial_value is None else self.initial_value
        self.declare_param(self.MEAN, [size or 0 for size in result.shape], start, trainable=False)
        return result

    def call(self, run: Call) -> Tensor:
        stored = run.environment.params[self.params[self.MEAN].name]
        if run.training:
            mean = tf.reshape(reduced(run.input, self.over, "mean"), stored.shape)
            run.update(self.MEAN, stored + self.exp_average * (mean - stored))
        return stored
