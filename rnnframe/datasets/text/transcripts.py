"""Files of references or hypotheses, and which line of one belongs to which line of another."""

from __future__ import annotations

import ast
import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rnnframe.datasets.io.files import read_lines
from rnnframe.datasets.io.tags import segment_tag
from rnnframe.errors import DataError

Layout = Literal["auto", "plain", "tagged"]
FILE_KEYS = ("audio_filepath", "file")
TAG_KEYS = ("tag", "id", "utt_id", "key", *FILE_KEYS)
REFERENCE_KEYS = ("text", "reference", "transcript", "sentence", "target")
HYPOTHESIS_KEYS = ("pred_text", "hypothesis", "prediction", *REFERENCE_KEYS)
MANY_LINES = 50
"""Among so many sentences, some begin with the same word."""
_TAG_AT_END = re.compile(r"(.*?)\s*\(([^\s()]+)(?: -\d+)?\)\s*")  # Sphinx puts a score after the tag.
_LIKE_A_TAG = re.compile(r"(?=.*\d)(?=.*[^\d.,:)])\S+")
_NAME_AND_CELL = re.compile(r"\S+\t")
_HEADER = re.compile(rf"\s*({'|'.join(TAG_KEYS)})\t({'|'.join(HYPOTHESIS_KEYS)})\s*", re.IGNORECASE)
_TABLE_ROW = re.compile(r"[^\s,;|]*\d[^\s,;|]*[,;|]|\S+\t+\S[^\t]*\t+\S")


class Entry(NamedTuple):
    line: int
    tag: str | None
    text: str
    other_tags: tuple[str, ...] = ()
    """A JSON object may have both an id and the name of its recording."""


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
    files = [_with_shared_tags(file, files) for file in files]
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
    if re.match(r'\s*\[\s*\{\s*"', "".join(line for _, line in filled[:3])):
        raise DataError(f"{path} is a JSON array; expected one JSON object in each line")
    if _HEADER.fullmatch(filled[0][1]):
        return _tags_in_front(plain)[1:]
    if (at_end := _tags_at_end(plain)) and (layout == "tagged" or _look_like_tags(at_end)):
        return at_end
    in_front = _tags_in_front(plain)
    if layout == "tagged":
        return in_front
    are_cells = all(_NAME_AND_CELL.match(line) or len(line.split()) == 1 for _, line in filled)
    has_tags = _look_like_tags(in_front) or (are_cells and any("\t" in line.strip() for _, line in filled))
    # A table without tags in front may have them in a later column.
    if all(_TABLE_ROW.match(line) if has_tags else "\t" in line.strip() for _, line in filled):
        raise DataError(
            f"{path} looks like a table: expected only a tag, a tab or a space, and the text in each line. "
            "If it has that, or no tags, say --layout tagged or --layout plain"
        )
    return in_front if has_tags else plain


def _tags_in_front(entries: Sequence[Entry]) -> list[Entry]:
    parts = [(entry.line, entry.text.split(maxsplit=1)) for entry in entries if entry.text.strip()]
    return [Entry(line, tag, "".join(text)) for line, (tag, *text) in parts]


def _tags_at_end(entries: Sequence[Entry]) -> list[Entry]:
    """Nothing unless every line ends with a word in brackets."""
    matches = [(entry.line, _TAG_AT_END.fullmatch(entry.text)) for entry in entries if entry.text.strip()]
    found = [Entry(line, match[2], match[1]) for line, match in matches if match]
    return found if len(found) == len(matches) else []


def _look_like_tags(entries: Sequence[Entry]) -> bool:
    """Names with a digit, which are rare among words. A few may stand twice by mistake, which is reported later."""
    tags = [entry.tag or "" for entry in entries]
    if len(set(tags)) <= max(len(tags) / 2, 1) or not all(map(_LIKE_A_TAG.fullmatch, tags)):
        return False
    # In Pinyin with tone numbers, the other words are spelt as the first ones are.
    spellings, words = (
        set(map(_spelling, tags)),
        [word for entry in entries[:MANY_LINES] for word in entry.text.split()],
    )
    return 2 * sum(_spelling(word) in spellings for word in words) < len(words)


def _spelling(word: str) -> str:
    return re.sub(r"\d", "0", re.sub(r"[^\W\d_]+", "a", word))


def _with_shared_tags(file: Transcripts, files: Sequence[Transcripts]) -> Transcripts:
    """Of a line's several tags, the first that another file has too."""
    if not any(entry.other_tags for entry in file.entries):
        return file
    theirs = {tag for other in files if other is not file for x in other.entries for tag in (x.tag, *x.other_tags)}
    entries = [
        x._replace(tag=next((tag for tag in (x.tag, *x.other_tags) if tag in theirs), x.tag)) for x in file.entries
    ]
    return Transcripts(file.path, entries)


def _with_tags_of_others(file: Transcripts, files: Sequence[Transcripts]) -> Transcripts:
    """Words that do not look like tags are tags if another file's are. They may also leave room for doubt."""
    if file.is_tagged:
        return file
    for place, split in (("end", _tags_at_end), ("begin", _tags_in_front)):
        entries = split(file.entries)
        tags = [entry.tag or "" for entry in entries]
        for other in (each for each in files if each is not file):
            theirs = [entry.tag or "" for entry in (other.entries if other.is_tagged else split(other.entries))]
            shared = set(tags) & set(theirs)
            if other.is_tagged and 2 * len(shared) > len(tags):
                return Transcripts(file.path, entries)
            may_be_tags = bool(shared) if other.is_tagged else _may_be_tags(tags, theirs, in_brackets=place == "end")
            if may_be_tags and any(entry.text for entry in entries):
                raise DataError(
                    f"cannot tell whether the lines of {file.path} {place} with a tag, such as {tags[0]!r}, or with a "
                    "word. Say --layout tagged or --layout plain"
                )
    return file


def _may_be_tags(words: Sequence[str], theirs: Sequence[str], in_brackets: bool) -> bool:
    """`words` and `theirs` are the first or the last words of the lines of two files."""
    if len(set(words)) < len(words):
        return False
    if set(words) != set(theirs):
        return len(words) > 1 and all(word.isdecimal() for word in words)
    have_digits = 2 * sum(bool(re.search(r"\d", word)) for word in words) > len(words)
    return in_brackets or have_digits or words != theirs or len(words) >= MANY_LINES


def _json_entry(path: str, number: int, line: str, keys: Sequence[str]) -> Entry:
    try:
        record = {key.lower(): value for key, value in json.loads(line).items()}
    except (ValueError, AttributeError, RecursionError):
        raise DataError(f"{path}, line {number}: expected one JSON object in each line") from None
    text = next((record[key] for key in keys if key in record), None)
    if not isinstance(text, str):
        raise DataError(f"{path}, line {number}: expected a string under one of the keys {', '.join(keys)}")
    tags = [_json_tag(record, key) for key in TAG_KEYS if record.get(key) is not None]
    return Entry(number, next(iter(tags), None), text, tuple(tags[1:]))


def _json_tag(record: Mapping[str, Any], key: str) -> str:
    """A segment of a recording gets the tag that a search of this manifest gives it."""
    start, duration = record.get("offset"), record.get("duration")
    if key not in FILE_KEYS or not isinstance(start, int | float):
        return str(record[key])
    return segment_tag(record[key], start, start + duration if duration and isinstance(duration, int | float) else None)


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
