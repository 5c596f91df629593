import contextlib
import os
import signal
import sys

import pytest

from rnnframe.cli import exit_status


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "command", [lambda: print("short"), lambda: print("long" * 10**5), lambda: sys.stdout.buffer.write(b"x" * 10**5)]
)
def test_a_full_output_gives_one_message(command, capsys):
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert exit_status(command) == 1
    assert capsys.readouterr().err == "error: cannot write to standard output: No space left on device\n"


def test_a_closed_pipe_needs_no_sigpipe(monkeypatch, capsys):
    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, contextlib.redirect_stdout(pipe):
        assert exit_status(lambda: print("unread")) == 141
    assert not capsys.readouterr().err
