"""`Hypothesis`: one entry of what `Model.hypotheses` gives."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from rnnframe.deploy.alignment import Word


@dataclasses.dataclass(frozen=True)
class TimedText:
    """A stretch of a transcript, with its times in seconds."""

    text: str
    start: float
    end: float


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    labels: list[int]
    score: float | None
    """What the search ranks by."""
    log_prob: float | None
    """The model's own, without scorers and length penalty."""
    finished: bool | None
    """False if the length limit cut it off."""
    find_words: dataclasses.InitVar[Callable[[], list[Word] | None]] = lambda: None
    segments: list[TimedText] | None = dataclasses.field(default=None, repr=False, kw_only=True)
    """What the model's time stamps give, or else the text of each piece. None unless the input is a recording."""

    def __post_init__(self, find_words: Callable[[], list[Word] | None]) -> None:
        vars(self)["_find_words"] = find_words

    @functools.cached_property
    def words(self) -> list[Word] | None:
        """They are aligned when first read. None unless the model has a CTC or transducer output for recordings."""
        return vars(self)["_find_words"]()

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has the words, and not the model that finds them."""
        return {**vars(self), "words": self.words, "_find_words": None}
