"""What the readers of other toolkits' manifests share."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from rnnframe.datasets.audio.base import OwnSpeechDataset
from rnnframe.datasets.audio.segment_list import RECORDINGS_REMEMBERED, Utterance
from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.files import FileName, Files, existing, paths_of
from rnnframe.errors import ConfigError, DataError
from rnnframe.options import option


class Recordings:
    """Finds the audio files that one manifest names.

    Relative names start from `folder` or else from the first of these that has the first such file: the manifest's
    folder, the working directory, and the folders above the manifest.
    """

    def __init__(self, manifest: Path, folder: FileName | None, must_exist: bool) -> None:
        self._manifest, self._must_exist = manifest, must_exist
        self._is_settled = folder is not None
        self._archive = Archive(manifest.parent if folder is None else existing(folder))
        self._exists = functools.lru_cache(RECORDINGS_REMEMBERED)(lambda file: file in self._archive)

    def archive_of(self, file: str, line: int) -> Archive:
        if not self._is_settled and file[:1] != "/" and not os.path.isabs(file):
            folders = [self._manifest.parent, Path(), *self._manifest.absolute().parents]
            found = next((each for each in folders if os.path.isfile(each / file)), self._manifest.parent)
            self._archive, self._is_settled = Archive(found), True
        if self._must_exist and not self._exists(file):
            where = "" if os.path.isabs(file) else f" in {self._archive.path}; 'audio_path' sets another folder"
            raise DataError(f"{self._manifest}, line {line}: there is no audio file {file!r}{where}")
        return self._archive


class ManifestDataset(OwnSpeechDataset):
    """A subclass reads one manifest in `listed_in`."""

    path: Files = option(help="The manifest or data directory, or several.")
    audio_path: FileName | None = option(None, "The folder, zip or tar file from which relative names start.")

    def listed_in(self, path: Path) -> Iterator[Utterance]:
        raise NotImplementedError

    def texts_in(self, path: Path) -> Iterator[str]:
        """The transcripts alone, which is faster."""
        raise NotImplementedError

    def utterances(self) -> Iterator[Utterance]:
        for path in self._paths():
            utterances = self.listed_in(path)
            if (first := next(utterances, None)) is None:
                raise DataError(f"{path} lists no recordings")
            yield first
            yield from utterances

    def transcripts_alone(self) -> Iterator[str]:
        for path in self._paths():
            yield from self.texts_in(path)

    def recordings(self, manifest: Path) -> Recordings:
        return Recordings(manifest, self.audio_path, self.audio is not None)

    def _paths(self) -> list[Path]:
        if not self.path:
            raise ConfigError(f"{self}: 'path' names nothing")
        return paths_of(self.path)
