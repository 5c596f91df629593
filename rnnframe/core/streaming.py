"""What a layer declares, in `Layer.streaming`, about taking its input in pieces along time."""

from __future__ import annotations

from dataclasses import dataclass

from rnnframe.tensor.windows import Slide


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
    """In a loop the layer takes one frame at a time, and its own state holds all that it needs of the past."""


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
