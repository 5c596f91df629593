"""Runs the examples of a page of the manual.

The page's `python` blocks run in order, in one namespace. Three forms are understood:

- a plain block is executed;
- a block that starts with `>>>` is a doctest, in which `...` stands for any text;
- a block fenced as `python title="NAME"` is written to the file NAME, for later examples to use.

A `console` block holds commands after `$ `, each followed by its output. `rnnframe COMMAND ARGUMENTS` must succeed.
`python SCRIPT ARGUMENTS` runs only if the test gives a function for that script.
"""

import contextlib
import doctest
import io
import re
import shlex
import textwrap
from pathlib import Path

from rnnframe.cli import main

ROOT = Path(__file__).resolve().parents[2]
_FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_page(page, folder, namespace=None, scripts=None, replaced=None):
    """Runs `page`, such as "docs/shapes.md", with `folder` as the working directory, and returns the namespace.

    `scripts` maps a script, such as "rnn.py", to a function of its arguments. `replaced` maps texts of the page to
    others, so that a model of a real size can run at a tiny one.
    """
    text = (ROOT / page).read_text(encoding="utf-8")
    for old, new in (replaced or {}).items():
        assert old in text, f"{page} lacks {old!r}"
        text = text.replace(old, new)
    namespace, examples = {"__name__": "example", **(namespace or {})}, 0
    with contextlib.chdir(folder):
        for match in _FENCE.finditer(text):
            language, code = match[2], textwrap.dedent(match[4])
            line = text.count("\n", 0, match.start(4))
            if language == "console":
                examples += _run_commands(code, scripts or {})
            elif language == "python":
                _run_python(code, match[3], namespace, str(ROOT / page), line)
                examples += 1
    assert examples, f"{page} has no example to run"
    return namespace


def _run_python(code, attributes, namespace, path, line):
    if title := re.search(r'title="(.+?)"', attributes):
        Path(title[1]).write_text(code, encoding="utf-8")
    elif code.startswith(">>>"):
        test, report = doctest.DocTestParser().get_doctest(code, namespace, path, path, line), []
        result = doctest.DocTestRunner(optionflags=_FLAGS, verbose=False).run(
            test, out=report.append, clear_globs=False
        )
        namespace.update(test.globs)
        assert not result.failed, "".join(report)
    else:
        exec(compile("\n" * line + code, path, "exec"), namespace)


def _run_commands(session, scripts):
    commands = 0
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, expected = entry.partition("\n")
        words = shlex.split(command)
        if words[0] != "rnnframe" and not (words[0] == "python" and words[1] in scripts):
            continue
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as printed:
            assert not (main(words[1:]) if words[0] == "rnnframe" else scripts[words[1]](words[2:])), command
        found = printed.buffer.getvalue().decode()
        assert doctest.OutputChecker().check_output(expected, found, _FLAGS), f"$ {command}\n{found}"
        commands += 1
    return commands
