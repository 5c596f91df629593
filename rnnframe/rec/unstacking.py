"""Layers that read a sequence frame by frame in a loop, and a loop's last step outside it."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.options import option
from rnnframe.rec.nodes import StepOf
from rnnframe.tensor.axes import Axis
from rnnframe.tensor.data import Data
from rnnframe.tensor.gathering import gathered


@register_layer_class
class RecUnstack(Layer):
    """In a loop, gives this step's frame of a layer from outside.

    Output: like the source without `axis`.
    """

    layer_class = "rec_unstack"
    keeps_padding = True

    axis: Axis | None = option(None, "The source's axis. Default: the loop's, or else time.")
    declare_rec_time: bool = option(False, "Let that axis decide the loop's steps.")

    def sequence(self) -> Layer:
        names = self.source_names()
        if not self.in_loop or len(names) != 1:
            raise ConfigError("expected one source, and a place in the unit of a 'rec' layer")
        return self.scope.resolve(names[0])

    def link(self) -> None:
        self.source_layers = [self.scope.add(StepOf(f"{self.name}:frame", self.sequence(), self.scope, self.axis))]

    def call(self, run: Call) -> Data:
        return run.input


@register_layer_class
class RecLastOutput(Layer):
    """Gives a layer of a loop at each sequence's last step. A sequence without steps gets zeros.

    Output: like that layer in one step.
    """

    layer_class = "rec_last_output"
    takes_sources = False

    rec_layer: str = option(help="The loop.")
    sub_layer_name: str = option(help="The layer in its unit.")

    def link(self) -> None:
        self.source_layers = [self.scope.resolve(self.rec_layer).sub_output(self.sub_layer_name)]

    def plan(self) -> Data:
        return self.input.without(self.input.time).with_first()

    def call(self, run: Call) -> Data:
        data, time = run.input, self.input.time
        last = tf.convert_to_tensor(data.lengths_of(time)) - 1
        return gathered(data, time, Data.of(data.dims[:1], "int32", placeholder=last))
