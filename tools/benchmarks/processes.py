"""Runs the programs of a race, each as a process of its own, and measures them."""

import ast
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpora import CONFIG
from benchmarks.report import HYPOTHESES

ROOT = Path(__file__).resolve().parents[2]
# For each precision of a peer, our column and the settings that meet it.
OURS_IN = {"float32": ("rnnframe", []), "int8": ("rnnframe reduced", [("inference_precision", "reduced")])}


class Completed(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def completed(command):
    """A process that fails ends the benchmark."""
    command = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(command, stdout=output, stderr=errors)
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}")
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{output.read()[-1000:]}{errors.read()[-2000:]}")
        return Completed(seconds, usage.ru_maxrss / 1024, output.read())


def rnnframe_command(settings):
    return [sys.executable, ROOT / "rnn.py", CONFIG, *(x for key, value in settings for x in (f"++{key}", value))]


def trained(command, folder, suffix="index"):
    """A later epoch is timed from checkpoint to checkpoint, so it includes scoring the dev set and saving."""
    folder.mkdir()
    seconds, megabytes, _ = completed([*command, "++model", folder / "model"])
    first, last = ((folder / f"model.00{epoch}.{suffix}").stat().st_mtime for epoch in (1, 3))
    return {"later epoch, s": (last - first) / 2, "training, s": seconds, "training, MB": megabytes}


def searched(command, folder, output):
    """The search of a config, with the last checkpoint that `trained` has left in `folder`."""
    options = ["++task", "search", "++model", folder / "model", "++load_epoch", "3", "++search_output_file", output]
    return search_figures([*command, *options], output)


def search_figures(command, output):
    """The command writes `output`, a Python dict of a text for each tag."""
    output.unlink(missing_ok=True)
    seconds, megabytes, _ = completed(command)
    by_tag = ast.literal_eval(output.read_text(encoding="utf-8"))
    return {"search, s": seconds, "search, MB": megabytes, HYPOTHESES: [by_tag[tag] for tag in sorted(by_tag)]}
