"""The files of hypotheses and of scores that the tasks write."""

from __future__ import annotations

import itertools
import logging
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.decoding.hypotheses import Beam, LabelHypothesis, Transcriber
from rnnframe.engine.scores import as_json
from rnnframe.errors import ConfigError
from rnnframe.storage import write_whole, writing

log = logging.getLogger(__name__)


class HypothesisWriter:
    """Formats what the output layers give for each sequence."""

    def __init__(
        self, transcribers: Sequence[Transcriber], file_format: str, merges_subwords: bool, lists: Collection[str]
    ) -> None:
        """For the layers that `lists` names it writes all hypotheses, and for the others the best."""
        if file_format == "txt" and len(transcribers) > 1:
            raise ConfigError("format 'txt' takes one 'search_output_layer'; for several use 'py' or 'jsonl'")
        self.transcribers, self.file_format, self.merges_subwords = transcribers, file_format, merges_subwords
        self.lists = lists

    def entries(self, tags: Sequence[str], beams: Mapping[str, Sequence[Beam]]) -> list[str]:
        layers = self.transcribers
        return [self._entry(tag, [(each, beams[each.layer][row]) for each in layers]) for row, tag in enumerate(tags)]

    def _entry(self, tag: str, pairs: Sequence[tuple[Transcriber, Beam]]) -> str:
        if self.file_format == "txt":
            return " ".join(self._text(pairs[0][0], pairs[0][1][0]).splitlines()) + "\n"
        if self.file_format == "jsonl":
            records = {each.layer: self._record(each, beam) for each, beam in pairs}
            fields = {"layers": records} if len(pairs) > 1 else next(iter(records.values()))
            return as_json({"tag": tag, **fields}) + "\n"
        if len(pairs) == 1:
            return f"{tag!r}: {self._source(*pairs[0])},\n"
        layers = "".join(f"{each.layer!r}: {self._source(each, beam)},\n" for each, beam in pairs)
        return f"{tag!r}: {{\n{layers}}},\n"

    def _text(self, transcriber: Transcriber, hypothesis: LabelHypothesis) -> str:
        return (transcriber.plain if self.merges_subwords else transcriber.spelt)(hypothesis.labels)

    def _source(self, transcriber: Transcriber, beam: Beam) -> str:
        if transcriber.layer not in self.lists:
            return repr(self._text(transcriber, beam[0]))
        lines = (f"({np.float32(each.score)!r}, {self._text(transcriber, each)!r}),\n" for each in beam)
        return f"[\n{''.join(lines)}]"

    def _record(self, transcriber: Transcriber, beam: Beam) -> dict[str, Any]:
        best = {"text": transcriber.plain(beam[0].labels), "labels": beam[0].labels}
        if transcriber.layer not in self.lists:
            return best
        return best | {"beam": [{"text": transcriber.plain(each.labels), **each._asdict()} for each in beam]}


def framed(file_format: str, entries: Iterable[str]) -> Iterator[str]:
    """The entries, with the opening and closing lines that the file format needs."""
    return itertools.chain(["{\n"], entries, ["}\n"]) if file_format == "py" else iter(entries)


def write_lines(path: str | None, lines: Iterable[str]) -> None:
    """Without a path they go to standard output, each as it comes."""
    if not path:
        for line in lines:
            sys.stdout.buffer.write(line.encode())
            sys.stdout.buffer.flush()
        return
    with writing(path) as file:
        file.writelines(line.encode() for line in lines)
    log.info("wrote %s", path)


def write_scores(settings: Settings, scores: Mapping[str, object]) -> None:
    if settings.eval_output_file:
        write_whole(settings.eval_output_file, f"{as_json(scores, indent=2)}\n".encode())
