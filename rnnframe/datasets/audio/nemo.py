"""NeMo's manifests."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from rnnframe.datasets.audio.base import one_line
from rnnframe.datasets.audio.manifest import ManifestDataset
from rnnframe.datasets.audio.recordings import Segment
from rnnframe.datasets.audio.segment_list import Utterance
from rnnframe.datasets.io.json_lines import first_keys, read_entries
from rnnframe.datasets.io.tags import segment_tag
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.registry import register_dataset


class _Entry(msgspec.Struct, gc=False):
    audio_filepath: str
    text: str | None = None
    offset: float | None = None
    duration: float | None = None


@register_dataset
class NemoDataset(ManifestDataset):
    """A NeMo manifest: in each line a JSON object with `audio_filepath`, and maybe `text`, `offset` and `duration`."""

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        return {"path": list(paths)} if "audio_filepath" in first_keys(paths[0]) else None

    def listed_in(self, path: Path) -> Iterator[Utterance]:
        archive_of, place = self.recordings(path).archive_of, str(path)
        for line, entry in read_entries(path, _Entry):
            name, start = entry.audio_filepath, entry.offset or 0.0
            file = os.path.expanduser(name) if name[:1] == "~" else name
            # In NeMo, a duration of 0 stands for the rest of the recording.
            segment = Segment(archive_of(file, line), file, start, start + entry.duration if entry.duration else None)
            tag = name if entry.offset is None else segment_tag(name, start, segment.end)
            yield Utterance(segment, tag, one_line(entry.text or ""), place, line)

    def texts_in(self, path: Path) -> Iterator[str]:
        return (one_line(entry.text or "") for _, entry in read_entries(path, _Entry))
