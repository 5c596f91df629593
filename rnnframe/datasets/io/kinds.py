"""Tells what kind of corpus a path names."""

from __future__ import annotations

from pathlib import Path

from rnnframe.datasets.io.files import is_named_like_text, opened
from rnnframe.datasets.io.json_lines import first_keys

HDF_SUFFIXES = {".hdf", ".hdf5", ".h5"}
_TABLE_SUFFIXES = {".tsv", ".csv", ".dict"}
_HDF_SIGNATURE = b"\x89HDF\r\n"
_KALDI_FILES = ("wav.scp", "utt2spk", "segments", "feats.scp")
_BYTES_SAMPLED = 4096


def is_hdf(path: Path) -> bool:
    return bool(HDF_SUFFIXES & {suffix.lower() for suffix in path.suffixes}) or _HDF_SIGNATURE in _start(path)


def is_data_directory(path: Path) -> bool:
    """Whether `path` is a Kaldi data directory, or its list of recordings."""
    return path.name == "wav.scp" or any((path / name).is_file() for name in _KALDI_FILES)


def is_plain_text(path: Path) -> bool:
    """Whether a file holds lines or a table, and is no manifest."""
    if not path.is_file() or is_hdf(path) or is_data_directory(path) or first_keys(path):
        return False
    return is_named_like_text(path.name) or b"\0" not in _start(path)


def is_table(path: Path) -> bool:
    return bool(_TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]})


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with opened(path) as file:
        return file.read(_BYTES_SAMPLED)
