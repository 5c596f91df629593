import ast
import re
from pathlib import Path

from rnnframe import limits

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")


def strings_in(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_each_quoted_message_is_in_the_source():
    source = "\n".join(text for path in (ROOT / "rnnframe").rglob("*.py") for text in strings_in(path))
    quoted = re.findall(r"^\| `(.+?)` \|", PAGE.partition("## Limits")[0], re.MULTILINE)
    assert len(quoted) > 40
    assert [message for message in quoted if message not in source] == []


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(r"\| ([\d,]+) \|$", PAGE.partition("## Limits")[2], re.MULTILINE)
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]
