"""Where the frames of features lie in a recording."""

from __future__ import annotations

from typing import NamedTuple

from rnnframe.datasets.audio.features import AudioFeatures


class Framing(NamedTuple):
    """Sizes are in samples. Each `joined` windows make one frame."""

    rate: int
    window: int
    step: int
    before: int
    """How far the first window reaches before the recording."""
    joined: int

    @classmethod
    def of(cls, features: AudioFeatures, rate: int) -> Framing:
        return cls(rate, *features.windows(rate), features.join_frames or 1)

    @property
    def hop(self) -> int:
        """From one frame to the next."""
        return self.step * self.joined

    def seconds_at(self, frame: float) -> float:
        """The time of a frame's centre."""
        return (frame * self.hop + (self.hop - self.step + self.window) / 2 - self.before) / self.rate

    def duration(self, frames: int) -> float:
        """The seconds of the shortest recording that has so many frames."""
        return ((frames - 1) * self.hop + self.window - 2 * self.before) / self.rate
