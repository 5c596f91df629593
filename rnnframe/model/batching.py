"""Batches any number of plain inputs by length, with only a part of them encoded at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from rnnframe.datasets import Batching
from rnnframe.datasets.io.ragged import Padded, pad
from rnnframe.engine.input_pipeline import MOST_INPUTS_AT_ONCE, Encoder
from rnnframe.errors import blame

VALUES_TO_SORT = 1 << 24
"""Inputs are encoded until they hold so many numbers, and then sorted among themselves."""
VALUES_IN_A_BATCH = 1 << 21
FRAMES_IN_A_BATCH = 1 << 19
"""A network turns each frame into hundreds of values, even if the frame is a single sample."""
FREE_PADDING = 16
"""A sequence joins a batch if that pads it to at most twice its length and so many frames more."""


def batches_by_length(
    inputs: Sequence[Any], encode: Encoder, limits: Batching, at_once: int = 1
) -> Iterator[tuple[list[int], dict[str, Padded]]]:
    """Each batch, after the positions of its rows among `inputs`. `at_once` batches will run side by side."""
    waiting: dict[int, np.ndarray] = {}
    values = 0
    for number, given in enumerate(inputs):
        with blame(f"input {number}"):
            waiting[number] = encode(given)
        values += waiting[number].size
        if values >= VALUES_TO_SORT or number == len(inputs) - 1:
            for numbers in _groups(waiting, limits, at_once):
                yield numbers, {"data": pad([waiting[each] for each in numbers])}
            waiting, values = {}, 0


def batches_of_prompts(
    prompts: Sequence[Sized], limits: Batching, at_once: int = 1
) -> Iterator[tuple[list[int], dict[str, Padded]]]:
    """The same for a network that reads no data, whose batch only tells the number of rows."""
    stand_ins = {number: np.empty(len(prompt), bool) for number, prompt in enumerate(prompts)}
    for numbers in _groups(stand_ins, limits, at_once):
        yield numbers, {"data": (np.zeros(len(numbers)), None)}


def _groups(arrays: Mapping[int, np.ndarray], limits: Batching, at_once: int) -> Iterator[list[int]]:
    """Longest first, so that a batch that is too large for the memory fails early."""
    order = sorted(arrays, key=lambda number: -len(arrays[number]))
    first = 0
    while first < len(order):
        longest = arrays[order[first]]
        candidates = order[first : first + min(_capacity(longest, limits, at_once), math.ceil(len(order) / at_once))]
        group = [number for number in candidates if 2 * len(arrays[number]) + FREE_PADDING >= len(longest)]
        first += len(group)
        yield group


def _capacity(longest: np.ndarray, limits: Batching, at_once: int) -> int:
    """The rows of a batch. The settings `max_seqs` and `batch_size` replace the defaults."""
    frames = limits.batch_size.get("data") if isinstance(limits.batch_size, Mapping) else limits.batch_size
    length = max(len(longest), 1)
    default = min(VALUES_IN_A_BATCH // max(longest.size, 1), FRAMES_IN_A_BATCH // length) // at_once
    by_size = frames / length if frames else default
    most = limits.max_seqs if limits.max_seqs and limits.max_seqs > 0 else MOST_INPUTS_AT_ONCE
    return max(1, int(min(by_size, most)))
