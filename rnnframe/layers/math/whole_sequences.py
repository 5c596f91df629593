"""For a config's code that stands in a loop, yet counts on being moved out of it and seeing all steps."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.core.call import Call
from rnnframe.core.config_code import names_in
from rnnframe.core.layer import Layer
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import map_rows, per_row, take

_ABOUT_TIME = {"time_dim_axis", "time_dimension", "get_sequence_lengths"}


def wants_sequences(layer: Layer, code: str | Callable) -> bool:
    """Whether the code asks about a time axis that can only be the loop's.

    SwitchOut asks a step's value that has none. A full-sum loss asks the sequence that the loop runs over.
    """
    if not layer.in_loop or layer.scope.search or _ABOUT_TIME.isdisjoint(names_in(code)):
        return False
    loop = layer.scope.loop
    stepped = [source.output for source in layer.source_layers if source.scope.loop is loop]
    outer = [source.output for source in layer.source_layers if source.scope.loop is not loop]
    if not stepped or not all(template.batch_dim for template in stepped):
        return False
    if outer:
        return bool(layer.common.loss) and any(loop.time in template.dims for template in outer)
    return len(stepped) == 1 and not stepped[0].dynamic_dims


class WholeSequences:
    """Turns the frames of a `call_sequence` into padded sequences, and back."""

    def __init__(self, layer: Layer, run: Call) -> None:
        self.layer, self.run, self.frames = layer, run, run.frames
        self.steps = Dim.dynamic(f"time:{layer.path}", "T")
        numbers = Data.of([BATCH], "int32", placeholder=tf.range(self.frames.count), rows=self.frames)
        self.numbers = self._unpacked(numbers)

    def source(self, index: int) -> Data:
        value = self.run.sources[index]
        if self.layer.source_layers[index].scope.loop is self.layer.scope.loop:
            return self._unpacked(value)
        first_frames = self.numbers.placeholder[:, 0]  # every frame has got a copy of its sequence's value
        return masked(map_rows(value, lambda x: take(x, first_frames), self.frames.sequences)) if value.rows else value

    def by_step(self, tensor: Tensor) -> Data:
        """A loss that is one number for each sequence falls to the first step."""
        batch, *rest = self.layer.output.with_first().dims
        if self.layer.common.loss and not rest and tensor.shape.rank == 1:
            tensor = tf.pad(tensor[:, None], [[0, 0], [0, self.numbers.size(self.steps) - 1]])
        result = self.layer.output.with_dims((batch, self.steps, *rest), self.steps, placeholder=tensor)
        return self.frames.pack(result.replace(lengths=self.numbers.lengths, rows=self.numbers.rows), self.steps)

    def _unpacked(self, value: Data) -> Data:
        sequences = masked(self.frames.unpack(per_row(value, self.frames), self.steps))
        return sequences.with_first(self.steps).replace(time_dim=self.steps)
