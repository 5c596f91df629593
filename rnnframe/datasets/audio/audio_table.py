"""A dataset of your own recordings, from a table or a folder."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from rnnframe.datasets.audio.base import AudioDataset, Recording
from rnnframe.datasets.audio.recordings import AUDIO_SUFFIXES, Archive
from rnnframe.datasets.io.files import FileName, existing, path_of
from rnnframe.datasets.io.tables import Table, TableOptions
from rnnframe.datasets.registry import register_dataset
from rnnframe.datasets.vocabularies.building import VocabularySpec
from rnnframe.errors import ConfigError, DataError, UserError
from rnnframe.options import option


@register_dataset
class AudioTableDataset(AudioDataset, TableOptions):
    """Audio files with their transcripts, listed in a table or told from the files' names. A search needs no text."""

    file: FileName | None = option(None, "The table: an audio file, a tab and its transcript in each line.")
    path: FileName | None = option(None, "The folder or zip file with the recordings. By default the table's folder.")
    transcripts: Callable[[str], str | None] | None = option(
        None, "In place of a table: gives the transcript for the name of an audio file in `path`, or None to skip it."
    )
    targets: VocabularySpec | None = option("characters", "The vocabulary, or how to build it.")

    def recordings(self) -> Iterator[Recording]:
        if not (self.file or self.path) or (self.file and self.transcripts):
            raise ConfigError(f"{self} needs either a table as 'file', or 'path' and maybe 'transcripts'")
        found = False
        for recording in self._listed() if self.file else self._named():
            found = True
            yield recording
        if not found:
            raise DataError(f"{path_of(self.file or self.path or '')} has no recordings for {self}")

    def unusable(self) -> Mapping[str, np.ndarray]:
        return {"without a transcript": np.asarray(self._text_lengths) == 0} if self.targets is not None else {}

    def _listed(self) -> Iterator[Recording]:
        table = existing(self.file or "")
        archive = Archive(path_of(self.path) if self.path else table.parent)
        rows = Table(table, self, self._characters_in_names(table, archive))
        for number, (line, file, text) in enumerate(rows):
            file = file if file in archive else file.replace("\\", "/")
            if file not in archive:
                if number == 0 and not text and "." not in file and self.header is not False:
                    continue  # This row is the header of a table with a single column.
                raise DataError(f"{table}, line {line}: there is no audio file {file!r} in {archive.path}")
            yield Recording(archive, file, file, " ".join(text.split()), str(table), line)

    def _characters_in_names(self, table: Path, archive: Archive) -> str:
        """The characters that file names contain, which are therefore no column separators.

        A space counts as one of them if a first cell, not split at spaces, names an existing file.
        """
        first_cells = (file for _, file, _ in itertools.islice(Table(table, self), 10))
        return " " if any(file.replace("\\", "/") in archive for file in first_cells) else ""

    def _named(self) -> Iterator[Recording]:
        archive = Archive(path_of(self.path or ""))
        files = (name for name in archive.names() if name.lower().endswith(AUDIO_SUFFIXES))
        for file in files:
            text = self.transcripts(PurePosixPath(file).name) if self.transcripts else ""
            if not isinstance(text, str | None):
                raise ConfigError(f"{self}: 'transcripts' must give a string or None, but gave {text!r} for {file!r}")
            if text is not None:
                yield Recording(archive, file, file, text, archive.place(file), 1)

    def _model_rate(self) -> int | None:
        def first_rate() -> bytes:
            first = next(self.recordings())
            return b"%d\n" % first.archive.measure(first.file)[1]

        try:
            stored = self.model_files.get("sample_rate", first_rate)
        except UserError:
            # A trained model works without its corpus. Training reports the error when it opens the corpus.
            return None
        if stored is not None and not stored.strip().isdigit():
            raise DataError(f"{self.model_files.place('sample_rate')} must hold a number")
        return None if stored is None else int(stored)
