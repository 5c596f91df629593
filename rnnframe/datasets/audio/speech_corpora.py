"""Speech corpora in the forms that published configs name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from rnnframe.datasets.audio.base import AudioDataset
from rnnframe.datasets.audio.recordings import Segment
from rnnframe.datasets.audio.segment_list import Utterance
from rnnframe.datasets.io.archives import Archive
from rnnframe.datasets.io.files import FileName, Files, existing, parse_literal, path_of, paths_of
from rnnframe.datasets.registry import register_dataset
from rnnframe.errors import DataError
from rnnframe.options import option

MOST_LINES_IN_ENTRY = 100

_FLAT = r"""[^{}"']++|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'"""
_ENTRY = re.compile(rf"[\s\[,]*+(\{{(?:{_FLAT}|\{{(?:{_FLAT})*+\}})*+\}})")
_UTTERANCE = re.compile(r"(\d+)-(\d+)-(\d+)(?:\s+(.*))?")


@register_dataset
class OggZipDataset(AudioDataset):
    """Zip files: `NAME.zip` holds `NAME.txt`, a list of dicts with `file`, `text` and `duration`, and the audio."""

    path: Files = option(help="The zip files, or folders `NAME` that lie beside `NAME.txt`.")
    zip_audio_files_have_name_as_prefix: bool = option(True, "The audio lies in the folder `NAME` of the zip file.")

    def utterances(self) -> Iterator[Utterance]:
        for path in paths_of(self.path):
            archive, name = (Archive(path.parent), path.name) if path.is_dir() else (Archive(path), path.stem)
            index = _index_name(archive, name, is_zip=not path.is_dir())
            folder = index.removesuffix(".txt") + "/" if self.zip_audio_files_have_name_as_prefix else ""
            place = archive.place(index)
            for line, entry in _entries(archive.lines(index), place):
                file, text, seconds = entry.get("file", ""), entry.get("text", ""), entry.get("duration")
                timed = seconds is None or (isinstance(seconds, int | float) and 0 <= seconds < 1e6)
                if not (isinstance(file, str) and isinstance(text, str) and timed):
                    raise DataError(f"{place}, line {line}: 'file' and 'text' must be strings, and 'duration' seconds")
                if self.audio is not None and folder + file not in archive:
                    raise DataError(f"{place}, line {line}: there is no audio file {folder + file!r}")
                tag = str(entry.get("seq_name", file))
                yield Utterance(Segment(archive, folder + file), tag, text, place, line, seconds)

    def sorting_lengths(self) -> np.ndarray:
        """Sequences are sorted by their duration in hundredths of a second, whatever the features are."""
        seconds = np.asarray(self._segments.stated_seconds)
        return super().sorting_lengths() if np.isnan(seconds).any() else (seconds * 100).astype(np.int64)


def _index_name(archive: Archive, name: str, is_zip: bool) -> str:
    """The name of the index inside an archive. If the zip file was renamed, the index still has the old name."""
    if f"{name}.txt" in archive or not is_zip:
        return f"{name}.txt"
    found = [each for each in archive.names() if each.endswith(".txt") and "/" not in each]
    return found[0] if len(found) == 1 else f"{name}.txt"


def _entries(lines: Iterable[str], place: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """The dicts of a list, one at a time: parsing a large index whole would take gigabytes."""
    pending, first = "", 1
    for number, line in enumerate(lines, 1):
        if not pending.strip(" \t\n[,"):
            pending, first = "", number
        if not line.lstrip().startswith("#"):
            pending += line + "\n"
        position = 0
        while match := _ENTRY.match(pending, position):
            entry = parse_literal(match[1], place, first)
            if not isinstance(entry, Mapping):
                break
            yield first, entry
            position, first = match.end(), number
        pending = pending[position:]
        if number - first > MOST_LINES_IN_ENTRY:
            break
    if pending.strip(" \t\n[,") != "]":
        raise DataError(f"{place}, line {first}: expected a complete list of dicts with 'file', 'text' and 'duration'")


@register_dataset
class LibriSpeechCorpus(AudioDataset):
    """LibriSpeech as it is published, unpacked or with each part in a zip file."""

    path: FileName = option(help="The folder that holds the parts, such as `train-clean-100`.")
    prefix: str = option(help="Use the parts whose name starts with this, such as `train` or `dev-clean`.")
    use_zip: bool = option(False, "The parts are zip files, with the folder `LibriSpeech` inside.")
    use_ogg: bool = option(False, "The audio files end in `.flac.ogg`.")

    def utterances(self) -> Iterator[Utterance]:
        for part in self._parts():
            archive = Archive(part)
            lists = [name for name in archive.names() if name.endswith(".trans.txt")]
            for name in sorted(lists, key=lambda name: [int(n) for n in re.findall(r"\d+", PurePosixPath(name).name)]):
                yield from self._chapter(archive, name, part.name.removesuffix(".zip"))

    def sorting_lengths(self) -> np.ndarray:
        """Sequences are sorted by the number of characters in their transcripts."""
        return np.asarray(self._text_lengths)

    def _parts(self) -> list[Path]:
        found = sorted(path for path in existing(self.path).glob("*") if path.name.startswith(self.prefix))
        parts = [path for path in found if (path.suffix == ".zip" if self.use_zip else path.is_dir())]
        if not parts:
            kind = "zip file" if self.use_zip else "folder"
            raise DataError(f"{path_of(self.path)} has no {kind} whose name starts with {self.prefix!r}")
        return parts

    def _chapter(self, archive: Archive, name: str, part: str) -> Iterator[Utterance]:
        folder, place = PurePosixPath(name).parent, archive.place(name)
        for number, line in enumerate(archive.lines(name), 1):
            if not line.strip():
                continue
            if not (match := _UTTERANCE.fullmatch(line.strip())):
                raise DataError(f"{place}, line {number}: expected a name such as 19-198-0001, then the transcript")
            utterance = "-".join(match.groups()[:3])
            file = str(folder / f"{utterance}.flac{'.ogg' * self.use_ogg}")
            if self.audio is not None and file not in archive:
                raise DataError(f"{place}, line {number}: there is no audio file {file!r}")
            yield Utterance(Segment(archive, file), f"{part}-{utterance}", match[4] or "", place, number)
