"""A dataset of your own recordings, from a table or a folder."""

from __future__ import annotations

import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from rnnframe.datasets.audio.base import AudioDataset, Utterance
from rnnframe.datasets.audio.recordings import AUDIO_SUFFIXES, Segment
from rnnframe.datasets.audio.segment_times import SegmentTimes
from rnnframe.datasets.io.archives import ARCHIVE_SUFFIXES, Archive
from rnnframe.datasets.io.files import FileName, existing, path_of
from rnnframe.datasets.io.tables import Table, TableOptions
from rnnframe.datasets.registry import register_dataset
from rnnframe.datasets.vocabularies.building import VocabularySpec
from rnnframe.errors import ConfigError, DataError, UserError, warn_of_no_effect
from rnnframe.options import option

_UNREAD_SUFFIXES = (*ARCHIVE_SUFFIXES, ".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".wav.gz")
_TWO_TIMES = re.compile(r"(\d+\.\d+\s+[\d.]+|\d+\s+\d+\.\d+)(\s|$)")

log = logging.getLogger(__name__)


@register_dataset
class AudioTableDataset(AudioDataset, TableOptions):
    """Audio files with their transcripts, listed in a table or told from the files' names. A search needs no text."""

    file: FileName | None = option(None, "The table: an audio file, a tab and its transcript in each line.")
    path: FileName | None = option(None, "The recordings' folder, zip or tar file. By default the table's folder.")
    transcripts: Callable[[str], str | None] | None = option(
        None, "In place of a table: gives the transcript for the name of an audio file in `path`, or None to skip it."
    )
    targets: VocabularySpec | None = option("characters", "The vocabulary, or how to build it.")
    time_columns: tuple[int | str, int | str] | None = option(
        None, "The columns with each segment's start and end. By default those with names such as these.", minimum=1
    )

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

    def unusable(self) -> Mapping[str, np.ndarray]:
        return {"without a transcript": np.asarray(self._text_lengths) == 0} if self.targets is not None else {}

    @functools.cached_property
    def _archive(self) -> Archive:
        return Archive(path_of(self.path) if self.path else path_of(self.file or "").parent)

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
            yield Utterance(segment, _tag(segment), " ".join(text.split()), str(table), line)

    def _characters_in_names(self, table: Path, archive: Archive) -> str:
        """The characters that file names contain, which are therefore no column separators.

        A space counts as one of them if a first cell, not split at spaces, names an existing file.
        """
        first_cells = (file for _, file, _ in itertools.islice(Table(table, self), 10))
        return " " if any(file.replace("\\", "/") in archive for file in first_cells) else ""

    def _named(self) -> Iterator[Utterance]:
        archive = self._archive
        names = archive.names()
        if unread := [name for name in names if name.lower().endswith(_UNREAD_SUFFIXES)]:
            self._unread = f"archives and audio formats such as {unread[0]!r} are not read ({len(unread):,} in all)"
            self._unread += "; unpack or convert them"
        for file in (name for name in names if name.lower().endswith(AUDIO_SUFFIXES)):
            text = self.transcripts(PurePosixPath(file).name) if self.transcripts else ""
            if not isinstance(text, str | None):
                raise ConfigError(f"{self}: 'transcripts' must give a string or None, but gave {text!r} for {file!r}")
            if text is not None:
                yield Utterance(Segment(archive, file), file, text, archive.place(file), 1)

    def _model_rate(self) -> int | None:
        def first_rate() -> bytes:
            return b"%d\n" % next(self.utterances()).segment.header().rate

        try:
            stored = self.model_files.get("sample_rate", first_rate)
        except UserError:
            # A trained model works without its corpus. Training reports the error when it opens the corpus.
            return None
        if stored is not None and not stored.strip().isdigit():
            raise DataError(f"{self.model_files.place('sample_rate')} must hold a number")
        return None if stored is None else int(stored)


def _tag(segment: Segment) -> str:
    if segment.is_whole:
        return segment.file
    return f"{segment.file}/{segment.start:.3f}-{'end' if segment.end is None else format(segment.end, '.3f')}"
