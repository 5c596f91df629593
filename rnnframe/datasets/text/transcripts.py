"""Files of references or hypotheses, and which line of one belongs to which line of another."""

from __future__ import annotations

import ast
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from rnnframe.datasets.io.files import read_lines
from rnnframe.errors import DataError

Layout = Literal["auto", "plain", "tagged"]
TAG_KEYS = ("tag", "id", "utt_id", "key", "audio_filepath", "file")
REFERENCE_KEYS = ("text", "reference", "transcript", "sentence", "target")
HYPOTHESIS_KEYS = ("pred_text", "hypothesis", "prediction", *REFERENCE_KEYS)
_TAG_AT_END = re.compile(r"(.*?)\s*\(([^\s()]+)\)\s*")
_LIKE_A_TAG = re.compile(r"(?=.*\d)(?=.*[^\d.,:])\S+")
_NAME_AND_CELL = re.compile(r"\S+\t")


class Entry(NamedTuple):
    line: int
    tag: str | None
    text: str


@dataclasses.dataclass(frozen=True)
class Transcripts:
    path: str
    entries: list[Entry]

    @property
    def is_tagged(self) -> bool:
        return bool(self.entries) and all(entry.tag is not None for entry in self.entries)

    def by_tag(self) -> dict[str | None, Entry]:
        found: dict[str | None, Entry] = {}
        for entry in self.entries:
            if found.setdefault(entry.tag, entry) is not entry:
                raise DataError(
                    f"{self.path}, line {entry.line}: the tag {entry.tag!r} is in line {found[entry.tag].line} too"
                )
        return found


def read_paired(references: Sequence[str], hypotheses: Sequence[str], layout: Layout = "auto") -> list[Transcripts]:
    """The files of both kinds, each in the order of the first. Lines are paired by tag if both files have tags."""
    paths = [*references, *hypotheses]
    lines = [list(read_lines(path, final_empty=True)) for path in paths]
    files = [
        Transcripts(path, _entries(path, own, REFERENCE_KEYS if number < len(references) else HYPOTHESIS_KEYS, layout))
        for number, (path, own) in enumerate(zip(paths, lines, strict=True))
    ]
    if layout == "auto":
        files = [_with_tags_of_others(file, files) for file in files]
    first = files[0]
    if not any(entry.text.strip() for entry in first.entries):
        raise DataError(f"{first.path} holds no references")
    if not first.is_tagged:  # Empty lines at the end of all files are not sentences.
        first = Transcripts(first.path, first.entries[: max(map(_filled_length, files))])
    return [_in_order_of(first, file) for file in files]


def read_python_dict(path: str) -> Transcripts:
    return Transcripts(path, list(_python_entries(path, "\n".join(read_lines(path)))))


def _entries(path: str, lines: list[str], keys: Sequence[str], layout: Layout) -> list[Entry]:
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    plain = [Entry(number, None, line) for number, line in enumerate(lines, 1)]
    if layout == "plain" or not filled:
        return plain
    if re.match(r'\s*\{\s*"[^"]+"\s*:', filled[0][1]):
        return [_json_entry(path, number, line, keys) for number, line in filled]
    if re.match(r"\s*\{\s*($|'[^']*'\s*:)", filled[0][1]):
        return list(_python_entries(path, "\n".join(lines)))
    matches = [(number, match) for number, line in filled if (match := _TAG_AT_END.fullmatch(line))]
    at_end = [Entry(number, match[2], match[1]) for number, match in matches]
    if len(at_end) == len(filled) and (layout == "tagged" or _look_like_tags(at_end)):
        return at_end
    in_front = _tags_in_front(plain)
    are_cells = all(_NAME_AND_CELL.match(line) or len(line.split()) == 1 for _, line in filled)
    has_tags = _look_like_tags(in_front) or (are_cells and any("\t" in line.strip() for _, line in filled))
    return in_front if layout == "tagged" or has_tags else plain


def _tags_in_front(entries: Sequence[Entry]) -> list[Entry]:
    parts = [(entry.line, entry.text.split(maxsplit=1)) for entry in entries if entry.text.strip()]
    return [Entry(line, tag, "".join(text)) for line, (tag, *text) in parts]


def _look_like_tags(entries: Sequence[Entry]) -> bool:
    """Names with a digit, which are rare among words. A few may stand twice by mistake, which is reported later."""
    tags = [entry.tag or "" for entry in entries]
    is_varied = len(set(tags)) > max(len(tags) / 2, 1)
    return is_varied and all(map(_LIKE_A_TAG.fullmatch, tags)) and any(entry.text for entry in entries)


def _with_tags_of_others(file: Transcripts, files: Sequence[Transcripts]) -> Transcripts:
    """First words that do not look like tags are tags if another file's are. They may also leave room for doubt."""
    if file.is_tagged:
        return file
    tagged = Transcripts(file.path, _tags_in_front(file.entries))
    tags = [entry.tag or "" for entry in tagged.entries]
    for other in (each for each in files if each is not file):
        if other.is_tagged and 2 * len(set(tags) & {entry.tag for entry in other.entries}) > len(tags):
            return tagged
        theirs = [entry.tag or "" for entry in _tags_in_front(other.entries)]
        are_names = len(set(tags)) == len(tags) and set(tags) == set(theirs) and any(x.text for x in tagged.entries)
        if are_names and not other.is_tagged and (tags != theirs or all(re.search(r"\d", tag) for tag in tags)):
            raise DataError(
                f"cannot tell whether the lines of {file.path} begin with a tag, such as {tags[0]!r}, or with a word. "
                "Say --layout tagged or --layout plain"
            )
    return file


def _json_entry(path: str, number: int, line: str, keys: Sequence[str]) -> Entry:
    try:
        record = {key.lower(): value for key, value in json.loads(line).items()}
    except (ValueError, AttributeError, RecursionError):
        raise DataError(f"{path}, line {number}: expected one JSON object in each line") from None
    text = next((record[key] for key in keys if key in record), None)
    if not isinstance(text, str):
        raise DataError(f"{path}, line {number}: expected a string under one of the keys {', '.join(keys)}")
    tag = next((str(record[key]) for key in TAG_KEYS if record.get(key) is not None), None)
    if tag is not None and record.get("offset"):  # Segments of one recording differ only in this.
        tag += f"@{record['offset']}"
    return Entry(number, tag, text)


def _python_entries(path: str, source: str) -> Iterator[Entry]:
    """A search's output in the format "py". It is parsed, and never run. Of an n-best list the first counts."""
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise DataError(
            f"{path}, line {getattr(error, 'lineno', None) or 1}: the dict is damaged or cut short"
        ) from None
    node: Any
    for key, node in zip(tree.keys, tree.values, strict=True) if isinstance(tree, ast.Dict) else ():
        if isinstance(node, ast.List) and node.elts and isinstance(best := node.elts[0], ast.Tuple) and best.elts:
            node = best.elts[-1]
        if not (isinstance(key, ast.Constant) and isinstance(node, ast.Constant) and isinstance(node.value, str)):
            raise DataError(f"{path}, line {node.lineno}: expected a tag with one text, or with an n-best list")
        yield Entry(key.lineno, str(key.value), node.value)


def _filled_length(file: Transcripts) -> int:
    return max((n for n, entry in enumerate(file.entries, 1) if entry.tag or entry.text.strip()), default=0)


def _in_order_of(first: Transcripts, file: Transcripts) -> Transcripts:
    count = len(first.entries)
    if not (first.is_tagged and file.is_tagged):
        if not _filled_length(file) <= count <= len(file.entries):
            found = max(_filled_length(file), min(len(file.entries), count))
            raise DataError(f"{file.path} has {found} sentences, but {first.path} has {count}")
        return Transcripts(file.path, file.entries[:count])
    wanted, found_by_tag = first.by_tag(), file.by_tag()
    for has, lacks, missing in (
        (first, file, wanted.keys() - found_by_tag),
        (file, first, found_by_tag.keys() - wanted),
    ):
        for entry in (entry for entry in has.entries if entry.tag in missing):
            more = f", nor are {len(missing) - 1} more" if len(missing) > 1 else ""
            raise DataError(f"{has.path}, line {entry.line}: the tag {entry.tag!r} is not in {lacks.path}{more}")
    return Transcripts(file.path, [found_by_tag[tag] for tag in wanted])
