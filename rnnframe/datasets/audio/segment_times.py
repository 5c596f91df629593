"""Finds and reads the columns of a table that say where a segment starts and ends."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rnnframe.datasets.io.tables import Table
from rnnframe.errors import DataError

_ROLES = {
    **dict.fromkeys(("start", "begin", "onset", "from", "tmin"), "start"),
    **dict.fromkeys(("end", "stop", "to", "tmax"), "end"),
    **dict.fromkeys(("duration", "dur"), "duration"),
    "offset": "offset",
}
_NAME = re.compile(rf"(?:(?:seg|segment|utt|utterance|clip|audio|time|t) ?)?({'|'.join(_ROLES)}) ?(?:time)?(.*)")
_UNIT = re.compile(r"(in )?((?P<seconds>|s|secs?|seconds?|h*h mm ss.*|stamp)|ms|msecs?|millis(econds?)?)")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) ?s?", re.IGNORECASE)


class SegmentTimes:
    """`positions` are the columns to read, and `parse` turns their cells into a start and an end in seconds."""

    def __init__(self, table: Table, chosen: Sequence[int | str] | None) -> None:
        self._table = table
        found: dict[str, tuple[int, str]] = {}
        for position, name in enumerate(table.names):
            match = _NAME.fullmatch(re.sub(r"[\W_]+", " ", name).strip().lower())
            if match and position not in table.columns:
                role, unit = _ROLES[match[1]], match[2].strip()
                if _UNIT.fullmatch(unit) or re.match("(in )?(sample|frame|min)", unit):
                    found.setdefault(role, (position, unit))
        if "offset" in found:  # An offset is where a segment starts, except in the pair of onset and offset.
            found.setdefault("end" if "start" in found else "start", found.pop("offset"))
        if "end" in found or "start" not in found:
            found.pop("duration", None)
        if chosen:
            units = dict(found.values())
            positions = map(table.position, chosen)
            found = {role: (n, units.get(n, "")) for role, n in zip(("start", "end"), positions, strict=True)}
        self.positions = [position for position, _ in found.values()]
        self._per_second = {role: self._unit(*column) for role, column in found.items()}

    def parse(self, cells: Sequence[str], line: int) -> tuple[float, float | None]:
        """A row without any times is the whole recording. An end of -1, as in Kaldi, is the recording's end."""
        times = {}
        for (role, per_second), cell in zip(self._per_second.items(), cells, strict=True):
            if match := _TIME.fullmatch(cell):
                hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
                times[role] = (3600 * hours + 60 * minutes + seconds) / per_second
            elif any(cells) and not (role != "start" and re.fullmatch(r"-1([.,]0*)?", cell)):
                raise DataError(
                    f"{self._table.path}, line {line}: expected the segment's {role} as in 61.5 or 1:01.5, "
                    f"found {cell!r}"
                )
        start = times.get("start", 0.0)
        return start, start + times["duration"] if "duration" in times else times.get("end")

    def _unit(self, position: int, unit: str) -> int:
        if not (match := _UNIT.fullmatch(unit)):
            raise DataError(
                f"{self._table.path}, line {self._table.first_line}: give the column "
                f"{self._table.names[position]!r} in seconds or milliseconds"
            )
        return 1000 if match["seconds"] is None else 1
