"""The learning-rate file: each epoch's rate and scores, in RETURNN's format. Reading it executes nothing."""

from __future__ import annotations

import ast
import dataclasses
import gzip
import zlib
from pathlib import Path
from typing import Any

from rnnframe.engine.config.settings import Settings
from rnnframe.errors import DataError
from rnnframe.storage import GZIP_MAGIC, write_whole
from rnnframe.storage.guard import HISTORY, reading_as

NUMBER_TYPES = {"float", "float16", "float32", "float64", "int", "int32", "int64", "array"}
META = ":meta:"


@dataclasses.dataclass
class EpochRecord:
    rate: float | None
    entries: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Scores, and bookkeeping under keys that start with `:meta:`."""

    @property
    def scores(self) -> dict[str, float]:
        return {key: value for key, value in self.entries.items() if not key.startswith(META)}

    @property
    def effective_rate(self) -> float | None:
        """The rate of the epoch's last step, which warm-up and decay have shaped."""
        rate = self.entries.get(f"{META}effective_learning_rate")
        return rate if isinstance(rate, int | float) else self.rate


History = dict[int, EpochRecord]


def history_path(settings: Settings) -> str | None:
    return settings.learning_rate_file or (f"{settings.model}.scores" if settings.model else None)


def read_history(path: str | None) -> History:
    if path is None or not Path(path).exists():
        return {}
    try:
        with reading_as(HISTORY):
            content = Path(path).read_bytes()
        # The content decides, since an older file may be plain text whatever its name.
        return parse_history(gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content, path)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read the learning-rate file {path}: {reason}") from error


def parse_history(source: str | bytes, path: str) -> History:
    try:
        statements = ast.parse(source.lstrip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        raise DataError(f"{path}, line {line}: the learning-rate file is damaged or cut short") from error
    if not statements:
        return {}
    found = _value(statements[0].value, path) if isinstance(statements[0], ast.Expr) else None
    if (
        len(statements) > 1
        or not isinstance(found, dict)
        or not all(isinstance(epoch, int) and isinstance(record, EpochRecord) for epoch, record in found.items())
    ):
        raise DataError(f"{path}: a learning-rate file must be one dict from epoch to EpochData(...)")
    return dict(sorted(found.items()))


def write_history(path: str, history: History) -> None:
    write_whole(path, format_history(history).encode())


def format_history(history: History) -> str:
    lines = ["{"]
    for epoch, record in sorted(history.items()):
        lines.append(f"{epoch}: EpochData(learningRate={record.rate!r}, error={{")
        lines += [f"{key!r}: {value!r}," for key, value in sorted(record.entries.items())]
        lines.append("}),")
    return "\n".join([*lines, "}", ""])


def _value(node: ast.expr | None, path: str) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id="nan" | "inf" as word) | ast.Attribute(attr="nan" | "inf" as word):
            return float(word)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_number(operand, path)
        case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
            return {_value(key, path): _value(value, path) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[argument]) if name in NUMBER_TYPES:
            return _number(argument, path)
        case ast.Call(func=ast.Name(id="EpochData"), args=[], keywords=keywords):
            fields = {keyword.arg: _value(keyword.value, path) for keyword in keywords}
            rate, entries = fields.get("learningRate", fields.get("learning_rate")), fields.get("error") or {}
            entries = entries if isinstance(entries, dict) else {"dev_score": entries}
            if isinstance(rate, int | float | None) and all(map(_is_entry, entries.items())):
                return EpochRecord(rate, entries)
    raise _unexpected(node, path)


def _is_entry(item: tuple[Any, Any]) -> bool:
    return isinstance(item[0], str) and (item[0].startswith(META) or isinstance(item[1], int | float))


def _number(node: ast.expr, path: str) -> float:
    value = _value(node, path)
    if isinstance(value, int | float):
        return value
    if value in ("nan", "inf", "-inf"):
        return float(value)
    raise _unexpected(node, path)


def _unexpected(node: ast.expr | None, path: str) -> DataError:
    place = f"{path}, line {node.lineno}" if node else path
    return DataError(
        f"{place}: a learning-rate file holds only EpochData(learningRate=..., error={{...}}) with numbers"
    )
