"""Cuts a recording of any length at its pauses, with only a minute or two of it in memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAME = 0.02
SHORTEST_PAUSE = 0.25
"""In seconds, like the next two. The silence within a word is shorter."""
NEIGHBOURHOOD = 4.0
"""How far a frame looks to each side for the levels of noise and of speech."""
SHORTEST_PIECE = 0.1

# These are ratios of power.
SOUND_OVER_NOISE = 4
"""A sound lasts while it is so far above the noise."""
PEAK_OVER_NOISE = 16
"""It counts only if it gets so far above it. A pause is at least so far below the speech around it."""
STEADY, FAINT = 8, 100
"""A neighbourhood is only noise if it varies less than the first, and the loudest frame exceeds it by the second."""
CLICK = 400
"""A brief sound so far below the speech before it is hardly a word."""
AUDIBLE_RANGE = 1e7

Span = tuple[int, int]


def pieces_between_pauses(
    blocks: Iterable[np.ndarray], rate: int, longest: float, min_pause: float, margin: float
) -> Iterator[tuple[int, np.ndarray]]:
    """The first sample's position and the samples of each piece, of which none lasts over `longest` seconds.

    A pause of `min_pause` seconds ends a piece, and is left out but for a `margin` on each side. A piece that would
    get too long ends at a shorter pause or, failing that, where the signal is quietest.
    """
    size = max(round(FRAME * rate), 1)
    finder = _PieceFinder(rate / size, longest, min_pause, margin)
    undecided = finder.longest + round(NEIGHBOURHOOD * rate / size)
    signal, position = np.zeros(0), 0
    for block in itertools.chain(blocks, [None]):
        if block is not None:
            signal = np.concatenate([signal, block])
            if len(signal) < 2 * undecided * size:
                continue
        levels = _levels(signal, size)
        # A piece that starts near the end of what has been read may go on, so it waits for the next block.
        done = horizon = len(levels) if block is None else len(levels) - undecided
        for start, end in finder.pieces(levels):
            if start < horizon:
                first, samples = _without_zeros(signal[start * size : end * size], SHORTEST_PIECE * rate)
                yield position + start * size + first, samples.copy()
                done = max(done, end)
        signal, position = signal[done * size :], position + done * size


class _PieceFinder:
    """Works on the power of frames. All lengths are in frames."""

    def __init__(self, frame_rate: float, longest: float, min_pause: float, margin: float) -> None:
        self.longest = max(int(longest * frame_rate), 1)
        self._min_pause = min_pause * frame_rate
        self._shortest_pause = max(int(min(min_pause, SHORTEST_PAUSE) * frame_rate), 1)
        self._margin, self._reach = round(margin * frame_rate), round(NEIGHBOURHOOD * frame_rate)
        self._loudest = 0.0

    def pieces(self, levels: np.ndarray) -> list[Span]:
        if not len(levels):
            return []
        window = self._shortest_pause
        smooth = sliding_window_view(np.pad(levels, (window // 2, (window - 1) // 2), "reflect"), window).mean(1)
        sounds = self._sounds(levels, smooth)
        middles = [0, *((end + start) // 2 for (_, end), (start, _) in itertools.pairwise(sounds)), len(levels)]
        pieces: list[Span] = []
        for number, (start, end) in enumerate(sounds):
            may_join = number > 0 and self._belongs_to(sounds[number - 1], (start, end), levels)
            start, end = max(start - self._margin, middles[number]), min(end + self._margin, middles[number + 1])
            if may_join and end - pieces[-1][0] <= self.longest:
                pieces[-1] = pieces[-1][0], end
            else:
                pieces += self._split(start, end, smooth)
        return pieces

    def _belongs_to(self, before: Span, sound: Span, levels: np.ndarray) -> bool:
        """A click or a breath soon after speech stays in its piece. Alone, it would be taken for a word."""
        pause, peak = sound[0] - before[1], levels[slice(*sound)].max()
        is_click = sound[1] - sound[0] <= self._shortest_pause and CLICK * peak <= levels[slice(*before)].max()
        return pause < self._min_pause or (is_click and pause <= 2 * self._shortest_pause)

    def _sounds(self, levels: np.ndarray, smooth: np.ndarray) -> list[Span]:
        """The stretches between pauses. Thresholds are local, because speakers and noise change in a recording."""
        self._loudest = max(self._loudest, levels.max())
        peak = self._neighbourhoods(levels).max(1)
        noise = np.maximum(self._neighbourhoods(smooth).min(1), peak / AUDIBLE_RANGE)
        only_noise = (peak <= STEADY * noise) & (FAINT * peak <= self._loudest)
        is_loud = ~only_noise & (levels > np.minimum(PEAK_OVER_NOISE * noise, peak / PEAK_OVER_NOISE))
        is_sound = is_loud | (~only_noise & (levels > SOUND_OVER_NOISE * noise))
        sounds: list[Span] = []
        for start, end in np.flatnonzero(np.diff(is_sound, prepend=False, append=False)).reshape(-1, 2).tolist():
            if is_loud[start:end].any():
                goes_on = sounds and start - sounds[-1][1] < self._shortest_pause
                sounds.append((sounds.pop()[0] if goes_on else start, end))
        return sounds

    def _neighbourhoods(self, values: np.ndarray) -> np.ndarray:
        return sliding_window_view(np.pad(values, self._reach, "edge"), 2 * self._reach + 1)

    def _split(self, start: int, end: int, smooth: np.ndarray) -> Iterator[Span]:
        shortest = max(self.longest // 4, 1)
        while end - start > self.longest:
            first, last = start + shortest, min(start + self.longest, end - shortest)
            cut = first + int(smooth[first : last + 1].argmin())
            yield start, cut
            start = cut
        yield start, end


def _levels(signal: np.ndarray, size: int) -> np.ndarray:
    """The power of each frame, without a constant offset such as some microphones add."""
    if not len(signal):
        return signal
    starts = np.arange(0, len(signal), size)
    counts = np.diff(starts, append=len(signal))
    means = np.add.reduceat(signal, starts) / counts
    powers = np.add.reduceat(signal**2, starts) / counts
    return np.minimum(powers, np.maximum(powers - means**2, 0) + (means - np.median(means)) ** 2)


def _without_zeros(samples: np.ndarray, shortest: float) -> tuple[int, np.ndarray]:
    """Digital silence at the ends is dropped. No microphone gives it, and it would distort the features' statistics."""
    is_signal = samples != 0
    first, end = int(is_signal.argmax()), len(samples) - int(is_signal[::-1].argmax())
    return (first, samples[first:end]) if end - first >= shortest else (0, samples)
