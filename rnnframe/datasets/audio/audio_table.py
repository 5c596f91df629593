"""A dataset of your own recordings, from a table or a folder."""

from __future__ import annotations

import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from rnnframe.datasets.audio.base import OwnSpeechDataset, one_line
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.recordings import AUDIO_SUFFIXES, Segment
from rnnframe.datasets.audio.segment_list import Utterance
from rnnframe.datasets.audio.segment_times import SegmentTimes
from rnnframe.datasets.io.archives import ARCHIVE_SUFFIXES, Archive
from rnnframe.datasets.io.files import FileName, existing, path_of
from rnnframe.datasets.io.kinds import is_data_directory, is_plain_text
from rnnframe.datasets.io.tables import Table, TableOptions
from rnnframe.datasets.io.tags import segment_tag
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.registry import register_dataset
from rnnframe.errors import ConfigError, DataError, warn_of_no_effect
from rnnframe.options import option

_UNREAD_SUFFIXES = (*ARCHIVE_SUFFIXES, ".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".wav.gz")
_TWO_TIMES = re.compile(r"(\d+\.\d+\s+[\d.]+|\d+\s+\d+\.\d+)(\s|$)")

log = logging.getLogger(__name__)


@register_dataset
class AudioTableDataset(OwnSpeechDataset, TableOptions):
    """Audio files with their transcripts, listed in a table or told from the files' names. A search needs no text."""

    file: FileName | None = option(None, "The table: an audio file, a tab and its transcript in each line.")
    path: FileName | None = option(
        None, "The recordings' folder, zip or tar file, or one recording. By default the table's folder."
    )
    transcripts: Callable[[str], str | None] | None = option(
        None, "In place of a table: gives the transcript for the name of an audio file in `path`, or None to skip it."
    )
    time_columns: tuple[int | str, int | str] | None = option(
        None, "The columns with each segment's start and end. By default those with names such as these.", minimum=1
    )

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        """Recordings without transcripts or, for a model of speech, a table or a list of them."""
        path, is_speech = paths[0], isinstance(model_files.known_encoder, AudioFeatures)
        if len(paths) > 1:
            return None
        is_collection = path.name.lower().endswith(ARCHIVE_SUFFIXES) or (path.is_dir() and not is_data_directory(path))
        if _is_recording(path) or (is_speech and is_collection):
            return {"path": path, "targets": model_files.known_vocabularies.get("classes")}
        return {"file": path} if is_speech and is_plain_text(path) else None

    def open(self) -> None:
        if not self.file:
            warn_of_no_effect(self.given_options & TableOptions.options().keys(), f"on {self}, which reads no table")
        super().open()
        if self.file:
            self._table.report()
        elif self._unread:
            log.warning("%s: %s", path_of(self.path or ""), self._unread)

    def utterances(self) -> Iterator[Utterance]:
        if not (self.file or self.path) or (self.file and self.transcripts):
            raise ConfigError(f"{self} needs either a table as 'file', or 'path' and maybe 'transcripts'")
        found, self._unread = False, ""
        for utterance in self._listed() if self.file else self._named():
            found = True
            yield utterance
        if not found:
            reason = f"; {self._unread}" if self._unread else ""
            raise DataError(f"{path_of(self.file or self.path or '')} has no recordings for {self}{reason}")

    @functools.cached_property
    def _archive(self) -> Archive:
        if self._is_one_recording:
            return Archive(existing(self.path or "").parent)
        return Archive(path_of(self.path) if self.path else path_of(self.file or "").parent)

    @property
    def _is_one_recording(self) -> bool:
        return not self.file and _is_recording(path_of(self.path or ""))

    def _listed(self) -> Iterator[Utterance]:
        table = existing(self.file or "")
        archive = self._archive
        self._table = rows = Table(table, self, self._characters_in_names(table, archive))
        times = SegmentTimes(rows, self.time_columns)
        if "channel" in map(str.lower, rows.names):
            rows.note(rows.first_line, "the column 'channel' is not read: a recording's channels are mixed into one")
        previous = None
        for number, (line, (file, text, *cells)) in enumerate(rows.read([*rows.columns, *times.positions])):
            file = file if file in archive and archive.is_folder else file.replace("\\", "/")
            if file not in archive:
                raise DataError(f"{table}, line {line}: there is no audio file {file!r} in {archive.path}")
            if number == 0 and rows.separator == " " and not self.separator and _TWO_TIMES.match(text):
                raise DataError(
                    f"{table}, line {line}: the transcript seems to begin with a segment's start and end. Part the "
                    "columns by tabs under a header or, if the numbers are spoken, set the option 'separator'"
                )
            segment = Segment(archive, file, *times.parse(cells, line))
            if segment == previous and rows.width > 2:
                rows.note(line, "the audio is that of the row above; if they are segments, set 'time_columns'")
            previous = segment
            tag = file if segment.is_whole else segment_tag(file, segment.start, segment.end)
            yield Utterance(segment, tag, one_line(text), str(table), line)

    def _characters_in_names(self, table: Path, archive: Archive) -> str:
        """The characters that file names contain, which are therefore no column separators.

        A space counts as one of them if a first cell, not split at spaces, names an existing file.
        """
        first_cells = (file for _, file, _ in itertools.islice(Table(table, self), 10))
        return " " if any(file.replace("\\", "/") in archive for file in first_cells) else ""

    def _named(self) -> Iterator[Utterance]:
        archive = self._archive
        names = [path_of(self.path or "").name] if self._is_one_recording else archive.names()
        if unread := [name for name in names if name.lower().endswith(_UNREAD_SUFFIXES)]:
            self._unread = f"archives and audio formats such as {unread[0]!r} are not read ({len(unread):,} in all)"
            self._unread += "; unpack or convert them"
        for file in (name for name in names if name.lower().endswith(AUDIO_SUFFIXES)):
            text = self.transcripts(PurePosixPath(file).name) if self.transcripts else ""
            if not isinstance(text, str | None):
                raise ConfigError(f"{self}: 'transcripts' must give a string or None, but gave {text!r} for {file!r}")
            if text is not None:
                yield Utterance(Segment(archive, file), file, text, archive.place(file), 1)


def _is_recording(path: Path) -> bool:
    return path.name.lower().endswith(AUDIO_SUFFIXES) and not path.is_dir()
