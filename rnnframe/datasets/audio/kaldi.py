"""Kaldi's data directories."""

from __future__ import annotations

import array
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.audio.base import RATE_FILE, one_line
from rnnframe.datasets.audio.manifest import ManifestDataset, Recordings
from rnnframe.datasets.audio.recordings import Segment
from rnnframe.datasets.audio.segment_list import Utterance
from rnnframe.datasets.io.files import existing, read_lines
from rnnframe.datasets.io.kinds import is_data_directory, is_hdf
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.registry import register_dataset
from rnnframe.errors import DataError

_IN_ARCHIVE = re.compile(r".*:\d+")
_MOST_CHANNELS = 1 << 16

Row = tuple[int, str, str]
"""A line's number, its id and the rest of it."""

log = logging.getLogger(__name__)


@register_dataset
class KaldiDataset(ManifestDataset):
    """A Kaldi data directory: `wav.scp`, and maybe `text`, `segments`, `utt2spk` and `utt2dur`."""

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        """A corpus that is gone counts too if it left a sample rate, since all manifests share their defaults."""
        is_gone = not paths[0].exists() and not is_hdf(paths[0]) and model_files.is_stored(RATE_FILE)
        return {"path": list(paths)} if is_gone or is_data_directory(paths[0]) else None

    def listed_in(self, path: Path) -> Iterator[Utterance]:
        folder = _folder(path)
        scp, segments = existing(folder / "wav.scp"), folder / "segments"
        recordings = self.recordings(scp)
        lead = segments if segments.exists() else scp
        ids, place = _Ids(lead), str(lead)
        texts, speakers = _Partner(folder / "text", ids), _Partner(folder / "utt2spk", ids)
        durations = _durations(folder) if lead is scp else {}
        for line, name, segment in _recordings(scp, recordings) if lead is scp else _segments(lead, scp, recordings):
            text = texts.take(name, line)
            speakers.take(name, line)
            ids.hashes.append(hash(name))
            yield Utterance(segment, name, one_line(text), place, line, durations.get(name))
        ids.check_distinct()
        texts.check_used_up()
        speakers.check_used_up()

    def texts_in(self, path: Path) -> Iterator[str]:
        file = _folder(path) / "text"
        return (one_line(text) for _, _, text in (_rows(file) if file.exists() else ()))


def _folder(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if fields := line.split(None, 1):
            yield number, fields[0], fields[1].rstrip() if len(fields) > 1 else ""


def _recordings(scp: Path, recordings: Recordings) -> Iterator[tuple[int, str, Segment]]:
    for line, name, file in _rows(scp):
        if file.endswith("|") or file.startswith("|"):
            raise DataError(
                f"{scp}, line {line}: {name!r} is a command, and nothing in a corpus is run. Name the audio file "
                "itself: FLAC, Ogg, MP3 and uncompressed SPHERE are read, at any sample rate"
            )
        if not file or (":" in file and _IN_ARCHIVE.fullmatch(file)):
            raise DataError(f"{scp}, line {line}: expected an id and an audio file, found {f'{name} {file}'!r:.200}")
        yield line, name, Segment(recordings.archive_of(file, line), file)


def _segments(path: Path, scp: Path, recordings: Recordings) -> Iterator[tuple[int, str, Segment]]:
    known: dict[str, Segment] = {}
    unused: dict[str, int] = {}
    for line, name, whole in _recordings(scp, recordings):
        if name in known:
            raise _repeated(scp, line, name)
        known[name], unused[name] = whole, line
    for line, name, rest in _rows(path):
        try:
            recording, start, end, channel = _segment_fields(rest)
        except ValueError:
            raise DataError(
                f"{path}, line {line}: expected an id, a recording's id, a start and an end, as in 'a-1 a 0.5 2.25', "
                f"found {f'{name} {rest}'!r:.200}"
            ) from None
        if recording not in known:
            raise DataError(f"{path}, line {line}: the recording {recording!r} is not in {scp}")
        unused.pop(recording, None)
        whole = known[recording]
        yield line, name, Segment(whole.archive, whole.file, start, end, channel)
    if unused:
        name, line = next(iter(unused.items()))
        log.warning("%s, line %d: the recording %r is not in %s (%d in all)", scp, line, name, path, len(unused))


def _segment_fields(text: str) -> tuple[str, float, float | None, int | None]:
    """An end of -1 is the recording's end. A last field may name a channel."""
    recording, first, last, *more = text.split()
    start, end, channel = float(first), float(last), int(more[0]) if more else None
    if not math.isfinite(start + end) or len(more) > 1 or not 0 <= (channel or 0) < _MOST_CHANNELS:
        raise ValueError(text)
    return recording, start, None if end == -1 else end, channel


def _durations(folder: Path) -> dict[str, float]:
    """They only spare reading headers, so a recording may lack one."""
    path = next((each for each in (folder / "utt2dur", folder / "reco2dur") if each.exists()), None)
    durations = {}
    for line, name, text in _rows(path) if path else ():
        try:
            durations[name] = seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds < 1e6:
            raise DataError(f"{path}, line {line}: expected an id and its seconds, found {f'{name} {text}'!r:.200}")
    return durations


def _repeated(path: Path, line: int, name: str) -> DataError:
    return DataError(f"{path}, line {line}: the id {name!r} is there a second time")


class _Ids:
    """The ids that the file which lists the utterances has given so far. Hashes take a tenth of their memory."""

    def __init__(self, path: Path) -> None:
        self.path, self.hashes = path, array.array("q")

    def __contains__(self, name: str) -> bool:
        return hash(name) in self.hashes

    def check_distinct(self) -> None:
        if len(np.unique(np.asarray(self.hashes))) == len(self.hashes):
            return
        seen = set()
        for line, name, _ in _rows(self.path):
            if name in seen:
                raise _repeated(self.path, line, name)
            seen.add(name)


class _Partner:
    """An optional file with a line for each utterance. Only the lines that come out of turn are held in memory."""

    def __init__(self, path: Path, ids: _Ids) -> None:
        self._path, self._ids = path, ids
        self._rows = _rows(path) if path.exists() else None
        self._early: dict[str, tuple[int, str]] = {}

    def take(self, name: str, lead_line: int) -> str:
        if self._rows is None:
            return ""
        if name in self._early:
            return self._early.pop(name)[1]
        for line, found, value in self._rows:
            if found == name:
                return value
            if found in self._early:
                raise _repeated(self._path, line, found)
            self._early[found] = (line, value)
        if name in self._ids:
            raise _repeated(self._ids.path, lead_line, name)
        raise DataError(f"{self._ids.path}, line {lead_line}: the id {name!r} is not in {self._path}")

    def check_used_up(self) -> None:
        early = ((line, name, value) for name, (line, value) in self._early.items())
        if left := next(early, None) or next(self._rows or iter(()), None):
            line, name, _ = left
            if name in self._ids:
                raise _repeated(self._path, line, name)
            raise DataError(f"{self._path}, line {line}: the id {name!r} is not in {self._ids.path}")
