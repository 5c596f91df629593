"""Random ways to split a word into subwords. All randomness comes from the generator that is passed in."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Mapping


def merged_with_dropout(
    symbols: list[str], rank: Callable[[str, str], float | None], dropout: float, generator: random.Random
) -> list[str]:
    """BPE-dropout (Provilkov et al., 2020): at each step, every possible merge is passed over with some chance.

    `rank` gives None for two symbols that do not merge. The lowest rank merges first.
    """
    symbols = list(symbols)
    while True:
        ranks = ((rank(*pair), place) for place, pair in enumerate(itertools.pairwise(symbols)))
        merges = [(value, place) for value, place in ranks if value is not None and generator.random() >= dropout]
        if not merges:
            return symbols
        _, place = min(merges)
        symbols[place : place + 2] = [symbols[place] + symbols[place + 1]]


def unigram_sample(
    text: str, scores: Mapping[str, float], longest: int, alpha: float, generator: random.Random
) -> list[str] | None:
    """A split, drawn in proportion to its probability to the power of `alpha` (Kudo, 2018), or None if there is none.

    `scores` are the pieces' log-probabilities, and no piece has more than `longest` characters.
    """
    totals = {0: 0.0}  # By position, the logarithm of the summed weights of all splits up to there.
    last_pieces: dict[int, tuple[list[int], list[float]]] = {}
    for end in range(1, len(text) + 1):
        starts = [n for n in range(max(end - longest, 0), end) if n in totals and text[n:end] in scores]
        if logs := [totals[start] + alpha * scores[text[start:end]] for start in starts]:
            top = max(logs)
            weights = [math.exp(each - top) for each in logs]
            totals[end], last_pieces[end] = top + math.log(sum(weights)), (starts, weights)
    if len(text) not in totals:
        return None
    pieces, end = [], len(text)
    while end:
        (start,) = generator.choices(*last_pieces[end])
        pieces.append(text[start:end])
        end = start
    return pieces[::-1]
