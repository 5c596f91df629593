"""The formats in which `rnnframe decode` writes an input's hypotheses."""

from __future__ import annotations

import bisect
import dataclasses
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnframe.deploy.alignment import Word
from rnnframe.engine.scores import as_json
from rnnframe.errors import ConfigError
from rnnframe.model.hypothesis import Hypothesis, TimedText

CHANNEL = 1
"""A recording's channels are mixed into one."""
LINE_WIDTH, MOST_LINES = 42, 2
LONGEST_SUBTITLE, PAUSE_AFTER_SUBTITLE = 7.0, 1.0
"""In seconds."""


def text_line(text: str) -> str:
    return " ".join(text.splitlines()) + "\n"


def json_line(given: str, hypotheses: Sequence[Hypothesis], lists_all: bool) -> str:
    """The best hypothesis with its times, if it has any."""
    best = hypotheses[0]
    record = {"input": given, **_fields(best)}
    for name, parts in (("segments", best.segments), ("words", best.words)):
        if parts is not None:
            record[name] = [dataclasses.asdict(part) for part in parts]
    if lists_all:
        record["hypotheses"] = [_fields(each) for each in hypotheses]
    return as_json(record) + "\n"


def _fields(hypothesis: Hypothesis) -> dict[str, Any]:
    return {name: getattr(hypothesis, name) for name in ("text", "score", "log_prob", "finished")}


class RecordingNames(dict[str, str]):
    """A file's name in CTM: its stem or, if an earlier file has taken that, its path. Spaces would end the field."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __missing__(self, path: str) -> str:
        stem, whole = ("_".join(name.split()) for name in (Path(path).stem, path))
        self[path] = whole if stem in self._taken else stem
        self._taken.add(self[path])
        return self[path]


def ctm_lines(recording: str, hypothesis: Hypothesis) -> str:
    if (words := hypothesis.words) is None:
        raise ConfigError("--format ctm needs word times, which only a CTC output or a transducer gives")
    return "".join(
        f"{recording} {CHANNEL} {x.start:.3f} {x.end - x.start:.3f} {x.text} {x.confidence:.3f}\n" for x in words
    )


def srt_blocks(hypothesis: Hypothesis) -> str:
    """Subtitles of up to two lines. Without word times, each segment is one subtitle, however long it is."""
    segments = hypothesis.segments or []
    subtitles = _subtitles(hypothesis.words, segments) if hypothesis.words else segments
    return "".join(
        f"{number}\n{_time_code(x.start)} --> {_time_code(x.end)}\n" + "\n".join(_wrapped(x.text)) + "\n\n"
        for number, x in enumerate(subtitles, 1)
    )


def _subtitles(words: Sequence[Word], segments: Sequence[TimedText]) -> Iterator[TimedText]:
    starts = [segment.start for segment in segments]
    current, current_segment = None, None
    for word in words:
        segment = bisect.bisect(starts, (word.start + word.end) / 2)
        if (
            current
            and segment == current_segment
            and word.start - current.end < PAUSE_AFTER_SUBTITLE
            and word.end - current.start <= LONGEST_SUBTITLE
            and len(_wrapped(longer := f"{current.text} {word.text}")) <= MOST_LINES
        ):
            current = TimedText(longer, current.start, word.end)
            continue
        if current:
            yield current
        current, current_segment = TimedText(word.text, word.start, word.end), segment
    if current:
        yield current


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, break_on_hyphens=False)


def _time_code(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
