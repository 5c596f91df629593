"""Lhotse's cut sets."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from rnnframe.datasets.audio.base import one_line
from rnnframe.datasets.audio.manifest import ManifestDataset
from rnnframe.datasets.audio.recordings import MOST_OVERSHOOT, Segment
from rnnframe.datasets.audio.segment_list import Utterance
from rnnframe.datasets.io.json_lines import first_keys, read_entries
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.registry import register_dataset
from rnnframe.errors import DataError

_OWN_KEYS = {"supervisions", "tracks", "sources", "recording_id"}
_SAVE_AUDIO = "write the audio to files with Lhotse's `save_audios`"
_SLOWEST, _FASTEST = 0.1, 10


class _Source(msgspec.Struct, gc=False):
    type: str
    channels: list[int]
    source: str


class _Transform(msgspec.Struct, gc=False):
    name: str
    kwargs: dict[str, Any] = {}


class _Recording(msgspec.Struct, gc=False):
    sources: list[_Source]
    transforms: list[_Transform] | None = None


class _Supervision(msgspec.Struct, gc=False):
    start: float
    duration: float
    text: str | None = None


class _Supervised(msgspec.Struct, gc=False):
    supervisions: list[_Supervision] = []

    def text(self) -> str:
        if len(self.supervisions) == 1:
            return one_line(self.supervisions[0].text or "")
        in_time = sorted(self.supervisions, key=operator.attrgetter("start"))
        return one_line(" ".join(each.text or "" for each in in_time))


class _Cut(_Supervised, gc=False, kw_only=True):
    id: str
    type: str = "MonoCut"
    start: float = 0.0
    duration: float = 0.0
    channel: int | list[int] = 0
    recording: _Recording | None = None


@register_dataset
class LhotseDataset(ManifestDataset):
    """A Lhotse cut set, as JSON lines or JSON. A cut is one sequence, with the texts of its supervisions in turn."""

    @classmethod
    def options_for(cls, paths: Sequence[Path], model_files: ModelFiles) -> dict[str, Any] | None:
        keys = first_keys(paths[0])
        return {"path": list(paths)} if keys & _OWN_KEYS and "audio_filepath" not in keys else None

    def listed_in(self, path: Path) -> Iterator[Utterance]:
        archive_of, place = self.recordings(path).archive_of, str(path)
        for line, cut in read_entries(path, _Cut):
            try:
                file, channel, speed = _audio_of(cut)
                if self.targets is not None:
                    _check_supervisions(cut)
            except DataError as error:
                raise DataError(f"{path}, line {line}: {error.message}") from None
            start, end = cut.start * speed, (cut.start + cut.duration) * speed
            segment = Segment(archive_of(file, line), file, start, end, channel)
            yield Utterance(segment, cut.id, cut.text(), place, line, None, speed)

    def texts_in(self, path: Path) -> Iterator[str]:
        return (cut.text() for _, cut in read_entries(path, _Supervised))


def _audio_of(cut: _Cut) -> tuple[str, int | None, float]:
    """A cut's file, its channel in that file or None for all of them, and its speed."""
    if cut.type not in ("MonoCut", "MultiCut", "Cut"):
        raise DataError(f"{cut.id!r} is a {cut.type}, which is not one stretch of a recording; {_SAVE_AUDIO}")
    if cut.recording is None:
        raise DataError(
            f"{cut.id!r} is no cut with a 'recording'; Lhotse's `CutSet.from_manifests` joins recordings and "
            "supervisions into cuts"
        )
    wanted = [cut.channel] if isinstance(cut.channel, int) else sorted(cut.channel)
    for source in cut.recording.sources:
        if (len(wanted) == 1 and wanted[0] in source.channels) or wanted == sorted(source.channels):
            break
    else:
        raise DataError(f"{cut.id!r} has the channels {wanted}, but must have one or all of a file's; {_SAVE_AUDIO}")
    if source.type != "file":
        raise DataError(
            f"the source of {cut.id!r} is of the type {source.type!r}, but only files are read; {_SAVE_AUDIO}"
        )
    channel = None if len(wanted) == len(source.channels) else source.channels.index(wanted[0])
    return source.source, channel, _speed(cut.recording.transforms) if cut.recording.transforms else 1.0


def _speed(transforms: Sequence[_Transform]) -> float:
    """A `Resample` is skipped, because every recording is brought to the model's rate."""
    speed = 1.0
    for transform in transforms:
        factor = transform.kwargs.get("factor")
        if transform.name == "Speed" and isinstance(factor, int | float) and _SLOWEST <= speed * factor <= _FASTEST:
            speed *= factor
        elif transform.name != "Resample":
            raise DataError(f"cannot apply the transform {transform.name} with {transform.kwargs!r:.80}; {_SAVE_AUDIO}")
    return speed


def _check_supervisions(cut: _Cut) -> None:
    for each in cut.supervisions:
        if each.text and (each.start < -MOST_OVERSHOOT or each.start + each.duration > cut.duration + MOST_OVERSHOOT):
            raise DataError(
                f"a supervision reaches beyond the cut {cut.id!r}, so its text does not match the audio; use Lhotse's "
                "`trim_to_supervisions` with `keep_overlapping=False`"
            )
