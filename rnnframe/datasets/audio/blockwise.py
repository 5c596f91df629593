"""`Recording`: an audio file or samples, read in blocks so that its length does not matter."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rnnframe.datasets.audio.resampling import channels_of, mixed, segment_of

BLOCK_SECONDS = 10


class Recording:
    """`given` is what `signal_of` takes, and bare samples have the sample rate `rate`. Only a header is read here."""

    def __init__(self, given: Any, rate: int | None = None) -> None:
        self.given = given
        self.on_progress: Callable[[float], None] = lambda seconds: None
        """Is told how many seconds have been read."""
        if isinstance(given, str | os.PathLike):
            self._file, self._channels = segment_of(given), None
            length, self.rate, _ = self._file.header()
        else:
            self._channels, self.rate = channels_of(given, rate)
            length = len(self._channels)
        self.seconds = length / self.rate

    def blocks(self) -> Iterator[np.ndarray]:
        """The mono signal at the recording's own rate."""
        size, channels = BLOCK_SECONDS * self.rate, self._channels
        if channels is None:
            blocks = self._file.blocks(size)
        else:
            blocks = (mixed(channels[start : start + size]) for start in range(0, len(channels), size))
        for number, block in enumerate(blocks):
            self.on_progress(number * BLOCK_SECONDS)
            yield block
