"""The inputs and the result of an `eval` layer that stands in a loop and has the option `whole_sequences`."""

from __future__ import annotations

from collections.abc import Callable

from rnnframe.core.call import Call
from rnnframe.core.config_code import Dialect
from rnnframe.core.layer import Layer
from rnnframe.lazy import Tensor, tf
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim
from rnnframe.tensor.masking import masked
from rnnframe.tensor.rows import map_rows, per_row, take


def sequence_sources(value_of: Callable[[int], Data], dialect: Dialect) -> Callable[..., Tensor | Data]:
    """The function `source`, which gives each source with its own axes."""

    def source(index: int, as_data: bool = False, **_: bool) -> Tensor | Data:
        value = value_of(index)
        return dialect.data(value) if as_data else value.placeholder

    return source


class WholeSequences:
    """Turns the packed sequences of a `call_sequence` into padded ones, and back."""

    def __init__(self, layer: Layer, run: Call) -> None:
        self.layer, self.run, self.frames = layer, run, run.frames
        self.steps = Dim.dynamic(f"time:{layer.path}", "T")
        indices = Data.of([BATCH], "int32", placeholder=tf.range(self.frames.count), rows=self.frames)
        self.frame_indices = self._unpacked(indices)

    def source(self, index: int) -> Data:
        value = self.run.sources[index]
        if self.layer.source_layers[index].scope.loop is self.layer.scope.loop:
            return self._unpacked(value)
        # A value from outside the loop was copied to every frame of its sequence, so the first frame has it.
        first_frames = self.frame_indices.placeholder[:, 0]
        return masked(map_rows(value, lambda x: take(x, first_frames), self.frames.sequences)) if value.rows else value

    def packed(self, tensor: Tensor) -> Data:
        """The code's result, packed. A loss that is one number for each sequence is counted in the first step."""
        batch, *rest = self.layer.output.with_first().dims
        if self.layer.common.loss and not rest and tensor.shape.rank == 1:
            tensor = tf.pad(tensor[:, None], [[0, 0], [0, self.frame_indices.size(self.steps) - 1]])
        result = self.layer.output.with_dims((batch, self.steps, *rest), self.steps, placeholder=tensor)
        result = result.replace(lengths=self.frame_indices.lengths, rows=self.frame_indices.rows)
        return self.frames.pack(result, self.steps)

    def _unpacked(self, value: Data) -> Data:
        sequences = masked(self.frames.unpack(per_row(value, self.frames), self.steps))
        return sequences.with_first(self.steps).replace(time_dim=self.steps)
