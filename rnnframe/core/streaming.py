"""What a layer declares, in `Layer.streaming`, about taking its input in pieces along time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rnnframe.lazy import Tensor
from rnnframe.tensor.data import Data
from rnnframe.tensor.windows import Slide

StreamState = Mapping[str, Data]


@dataclass(frozen=True)
class FrameWise:
    """Each output frame depends only on the input frame at the same position, if the time axis comes out unchanged."""


@dataclass(frozen=True)
class SlidingWindow:
    """Each output frame depends on one window of input frames, and no window is padded at its end."""

    slide: Slide


@dataclass(frozen=True)
class Prefix:
    """The output is the input after `amount` frames that do not depend on it."""

    amount: int


@dataclass(frozen=True)
class Recurrent:
    """The layer gives one frame for each input frame, and a state of its own holds all that it needs of the past.

    Both functions get the layer's `Call` first.
    """

    states: StreamState
    """The templates of the state. An export stores these names."""
    call_piece: Callable[[Any, StreamState], tuple[Tensor, Mapping[str, Data | Tensor]]]
    """Like `call`, but it continues from the given state, and also returns the state after each sequence's piece."""
    initial: Callable[[Any], Mapping[str, Any]] = lambda run: {}
    """The values before the first piece. A state that it leaves out starts as zeros."""
    chunk_size: int = 1
    """If frames look ahead within chunks of this many, the stream gives it only whole chunks until the input ends."""


@dataclass(frozen=True)
class NeedsTrial:
    """The layer runs a user's code, so only a run on made-up pieces can show whether it is frame-wise."""


@dataclass(frozen=True)
class NotStreamable:
    """The layer needs more than the input so far. `reason` completes "cannot take the input in pieces: "."""

    reason: str


Streaming = FrameWise | SlidingWindow | Prefix | Recurrent | NeedsTrial | NotStreamable

WHOLE_SEQUENCES = NotStreamable("it works on whole sequences")


def looks_ahead(hint: str = "") -> NotStreamable:
    """For a layer whose output frames read later input frames. `hint` says how to change that."""
    return NotStreamable("it looks ahead" + (f"; {hint}" if hint else ""))


def over_windows(slide: Slide, hint: str = "", pads_with_zeros: bool = False) -> Streaming:
    """For a layer that makes one frame of each window. Padding at the start streams only if it is made of zeros."""
    if slide.padding is None:
        return looks_ahead(hint) if slide.span > 1 else SlidingWindow(slide)
    before, after = slide.padding
    return looks_ahead(hint) if after or (before and not pads_with_zeros) else SlidingWindow(slide)
