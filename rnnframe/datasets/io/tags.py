"""The tags of sequences that have no name of their own."""

from __future__ import annotations


def segment_tag(file: str, start: float, end: float | None) -> str:
    return f"{file}/{start:.3f}-end" if end is None else f"{file}/{start:.3f}-{end:.3f}"
