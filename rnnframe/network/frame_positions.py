"""Where a layer's frames lie in the network's input, through any downsampling."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple, Protocol, runtime_checkable

from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError
from rnnframe.network.graph import reachable
from rnnframe.network.plan import Plan
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.size import Compound, Size

_LONGEST_WINDOW = 1 << 16


@runtime_checkable
class ShiftsFrames(Protocol):
    """A layer that pads or cuts the start of an axis, so that sizes alone do not tell where its frames lie."""

    def first_frame_centre(self, time: Dim, length: int) -> float:
        """The centre of its first output frame, in frames of an input that has this length along `time`."""


class Resampling(NamedTuple):
    """A layer that turns the time axis `before` into `after`."""

    layer: Layer
    before: Dim
    after: Size


class FramePositions:
    """Layers with the same time axis have their frames at the same instants, so only a change of that axis counts."""

    def __init__(self, plan: Plan, layer: Layer, source: Layer) -> None:
        self._input = _size(source.output.time)
        self.time = self._time_of(layer)
        """The axis of the layer's frames."""
        self._changes: list[Resampling] = []
        size = _size(self.time)
        while size != self._input:
            earlier = set(reachable([layer], lambda each: each.inputs))
            first = next(x for x in plan.layers if x in earlier and size in {dim.size for dim in x.output.dims})
            layer = next((x for x in first.inputs if self._times_of(x)), first)
            if layer is first:
                raise ConfigError(f"the frames of {first.path!r} do not follow those of the input at a fixed rate")
            self._changes.insert(0, Resampling(first, self._time_of(layer), size))
            size = _size(self._time_of(layer))

    def of(self, length: int) -> tuple[float, float]:
        """The centre of the first frame, and the step to the next, in frames of an input of this length."""
        centre, step = 0.0, 1.0
        for layer, before, after in self._changes:
            stride = float(_rate(_size(before)) / _rate(after))
            if isinstance(layer, ShiftsFrames):
                centre += step * layer.first_frame_centre(before, _size(before).evaluate(lambda _: length))
            else:
                centre += step * _centre_by_sizes(_size(before), after, stride)
            step *= stride
        return centre, step

    def _times_of(self, layer: Layer) -> list[Dim]:
        return [
            dim for dim in layer.output.dynamic_dims if _size(dim).symbols == self._input.symbols and _rate(_size(dim))
        ]

    def _time_of(self, layer: Layer) -> Dim:
        if not (found := self._times_of(layer)):
            raise ConfigError(f"the frames of {layer.path!r} do not follow those of the input at a fixed rate")
        return found[0]


def _size(dim: Dim) -> Size:
    assert isinstance(dim.size, Size)
    return dim.size


def _rate(size: Size) -> Fraction:
    """The frames for each frame of the input, or 0 if the size is a sum or a product of varying sizes."""
    inner = _rate(size.base) if isinstance(size.base, Size) else Fraction(not isinstance(size.base, Compound))
    return inner * size.scale / size.divisor


def _centre_by_sizes(before: Size, after: Size, stride: float) -> float:
    """For a layer that does not say: its first frame covers one stride, or all the frames that it takes to give one."""
    length = next((n for n in range(1, _LONGEST_WINDOW) if after.evaluate(lambda _, n=n: n) > 0), 1)  # type: ignore[misc]
    window = before.evaluate(lambda _: length)
    return (max(window, stride) - 1) / 2 if window > 1 else (stride - 1) / 2
