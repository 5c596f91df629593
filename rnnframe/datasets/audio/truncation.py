"""Tells whether an audio file is whole. libsndfile decodes what is left of a truncated one without an error."""

from __future__ import annotations

import re
from typing import Any

from rnnframe.datasets.io.archives import ReadAt

MOST_BYTES_MISSING = 128
"""Some programs count the header into the size of the samples."""

_UNKNOWN_LENGTH = 2**62
_STREAMED_SIZES = (0x7F000000, 0x7FFF0000, 0x80000000, 0xFFFF0000)
"""A program that writes to a pipe cannot know the size, and puts one of these, or a little more, into the header."""
_WRONG_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_WRONG_WAV_SIZE = re.compile(r"^Length : (\d+)\nRIFF : (\d+)", re.MULTILINE)

_OGG_HEADER, _LARGEST_OGG_PAGE, _END_OF_STREAM = 27, 65307, 0x4
_OGG_SERIAL = slice(14, 18)


def is_cut_short(sound: Any, read: ReadAt) -> bool:
    """`sound` is an open `SoundFile`, whose `extra_info` is the library's log. `read` gives the file's bytes."""
    for promised, found in (map(int, sizes) for sizes in _WRONG_SIZE.findall(sound.extra_info)):
        if promised - found > MOST_BYTES_MISSING and not any(0 <= promised - n <= 0xFFFF for n in _STREAMED_SIZES):
            return True
    if sound.format == "NIST" and (count := re.search(rb"sample_count -i (\d+)", read(0, 1024))):
        return int(count[1]) > sound.frames
    if sound.format == "OGG" and (page := _last_ogg_page(read)):
        parts = page[_OGG_HEADER - 1 : _OGG_HEADER] or b"\0"
        sizes = page[_OGG_HEADER : _OGG_HEADER + parts[0]]
        if len(page) < _OGG_HEADER + parts[0] + sum(sizes):
            return True
    return sound.frames >= _UNKNOWN_LENGTH


def doubt_about_length(sound: Any, read: ReadAt) -> str | None:
    """Why some of a recording may be missing, although programs also write whole ones like this."""
    if sound.format == "OGG" and (page := _last_ogg_page(read)):
        if page[_OGG_SERIAL] != read(0, _OGG_HEADER)[_OGG_SERIAL]:
            return "holds several streams, of which only the first is read"
        if not page[5] & _END_OF_STREAM:
            return "may be cut short: its last page does not end the stream"
    if (sizes := _WRONG_WAV_SIZE.search(sound.extra_info)) and int(sizes[1]) > 1.5 * int(sizes[2]) > 0:
        return "is much longer than its header says, and only that much is read"
    return None


def states_length(sound: Any, read: ReadAt) -> bool:
    """An MP3 file states its length only in an optional first frame. Without that, a whole file may seem short."""
    return sound.format != "MP3" or bool(re.search(rb"\0(Xing|Info)\0", read(0, 1 << 20)))


def _last_ogg_page(read: ReadAt) -> bytes:
    tail = read(-_LARGEST_OGG_PAGE, _LARGEST_OGG_PAGE)
    return tail[start:] if (start := tail.rfind(b"OggS\0")) >= 0 else b""
