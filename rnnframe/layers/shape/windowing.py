"""A layer that stacks each frame with its neighbours."""

from __future__ import annotations

from typing import Literal

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    FrameWise,
    Streaming,
    over_windows,
)
from rnnframe.errors import ConfigError
from rnnframe.layers.shape.axis_order import laid_out
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.tensor.axes import Axes
from rnnframe.tensor.data import Data, sizes
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.reshaping import spliced
from rnnframe.tensor.windows import Slide, framed, reach


@register_layer_class
class Window(Layer):
    """Stacks the frames around each frame, oldest first, with zeros beyond the ends. In a loop: the latest steps.

    Output: like the input, with a new axis of `window_size` after `axis`.
    """

    layer_class = "window"

    window_size: int | None = option(None, "The number of frames in a window.", minimum=1)
    window_dim: Dim | None = option(None, "The new axis, in place of `window_size`.")
    window_left: int | None = option(None, "How many lie before the frame.", minimum=0)
    window_right: int | None = option(None, "How many lie after it. Default: half, rounded down.", minimum=0)
    axis: Axes = option("T", "The axis to slide along.")
    padding: Literal["same", "valid"] = option("same", '"valid" keeps only windows that lie within the sequence.')
    stride: int = option(1, "The window's step.", minimum=1)
    out_spatial_dim: Dim | None = option(None, "The `Dim` of the windows' positions.")

    def plan(self) -> Data:
        size = self.window_size or (self.window_dim and self.window_dim.dimension)
        if not size or (self.window_dim and self.window_dim.dimension not in (None, size)):
            raise ConfigError("expected a 'window_size', or a 'window_dim' of that fixed size")
        source = self.input.with_first()
        self.added = self.out_axis(self.new_dim(size, "window"), self.window_dim)
        before, after = self._reach(size)
        self.slide = Slide(size, self.stride, padding=(before, after) if self.padding == "same" else (0, 0))
        if self.means_steps(self.axis):
            return self._plan_steps(source)
        self.slid = self.dim(self.axis)
        if self.slid.is_batch:
            raise ConfigError("expected an 'axis' other than the batch")
        self.counted = self.out_axis(self.derive(self.slid, self.slide.count), self.out_spatial_dim)
        template = source.with_replaced({self.slid: self.counted})
        if self.scope.behavior_version >= 18:
            return template.with_dims((self.added, *self.input.with_replaced({self.slid: self.counted}).dims))
        return laid_out(template, spliced(template.dims, self.counted, (self.counted, self.added)))

    def _reach(self, size: int) -> tuple[int, int]:
        if self.in_loop and (self.window_left, self.window_right) == (size, None):
            return size - 1, 0  # Older configs count the current step in `window_left`.
        return reach(size, self.window_left, self.window_right)

    def _plan_steps(self, source: Data) -> Data:
        if self.slide != Slide(self.slide.size, padding=(self.slide.size - 1, 0)) or source.batch_dim is None:
            raise ConfigError(
                "a window over a loop's steps sees only the past: "
                "expected 'window_right' 0, 'stride' 1, \"same\" padding and an input with a batch"
            )
        template = source.with_dims((source.dims[0], self.added, *source.dims[1:]))
        self.declare_state("window", template)
        return template

    def first_frame_centre(self, time: Dim, length: int) -> float:
        return (self.slide.span - 1) / 2 - self.slide.before(length)

    def streaming(self, time: Dim) -> Streaming:
        if time != self.slid:
            return FrameWise()
        return over_windows(self.slide, "set 'window_right' to 0", pads_with_zeros=True)

    def call(self, run: Call) -> Data | Tensor:
        if self.states:
            state = run.state_vars["window"]
            window = tf.concat([state.read()[:, 1:], run.input.placeholder[:, None]], 1)
            state.set_final_value(window)
            return window
        return framed(run.input, self.slid, self.slide, (self.counted, self.added))

    def call_sequence(self, run: Call) -> Tensor:
        steps = [run.input.placeholder]
        zeros = tf.zeros([sizes(run.frames.lengths)[0], *sizes(steps[0])[1:]], steps[0].dtype)
        while len(steps) < self.slide.size:
            steps.insert(0, run.frames.previous(steps[0], zeros))
        return tf.stack(steps, 1)
