#!/usr/bin/env python3
"""Time training and search of four kinds of model on made-up corpora, as whole processes, alone or beside RETURNN.

Both programs search with the same checkpoint. RETURNN compiles operations on its first run ever, so discard that one.
"""

import argparse
import ast
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from rnnframe import Data  # noqa: E402
from rnnframe.datasets import HDFWriter  # noqa: E402

CONFIG = ROOT / "tools" / "benchmarks" / "models.py"
OURS = [sys.executable, str(ROOT / "rnn.py")]
MULTIPLYING = """
import time, tensorflow as tf
square = tf.random.normal([2048, 2048])
def rate():
    start = time.perf_counter()
    tf.matmul(square, square).numpy()
    return 2 * 2048**3 / (time.perf_counter() - start)
print(max(rate() for _ in range(20)))
"""


def config_of(name):
    os.environ["BENCHMARK_MODEL"] = name
    return runpy.run_path(str(CONFIG))


def write_corpus(path, config, batches):
    """Lengths vary by half their mean either way. A target label follows from the input at its place, or is the end."""
    random, count = np.random.default_rng(batches), config["max_seqs"]
    source, target = config["source_kind"], config["target_kind"]
    templates = {key: Data(key, **kind) for key, kind in config["extern_data"].items()}
    with HDFWriter(path, templates, {"classes": [f"w{label}" for label in range(target["dim"])]}) as writer:
        for number in range(batches):
            stretch = random.uniform(0.5, 1.5, count)
            frames, lengths = (np.rint(stretch * config[f"{side}_length"]).astype(int) for side in ("source", "target"))
            values = (random.zipf(1.3, (count, frames.max())) % source["dim"]).astype("int32")
            labels = 1 + values[:, : lengths.max()] % (target["dim"] - 1)
            labels[np.arange(count), lengths - 1] = 0
            if not source.get("sparse"):
                values = random.normal(size=(*values.shape, source["dim"])).astype("float32")
            tags = [f"sequence-{number}-{row}" for row in range(count)]
            writer.add_batch({"data": (values, frames), "classes": (labels, lengths)}, tags)


def timed(command):
    """The seconds and the peak megabytes of a process."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def trained(command, folder):
    folder.mkdir()
    seconds, megabytes = timed([*command, "++model", str(folder / "model")])
    first, last = ((folder / f"model.00{epoch}.index").stat().st_mtime for epoch in (1, 3))
    return {"later epoch, s": (last - first) / 2, "training, s": seconds, "training, MB": megabytes}


def searched(command, model, output):
    options = ["++task", "search", "++model", str(model), "++load_epoch", "3", "++search_output_file", str(output)]
    return dict(zip(("search, s", "search, MB"), timed([*command, *options]), strict=True))


def operations_of_epoch(config, batches):
    """Without padding. The backward pass has two products for each one of the forward pass."""
    sizes = [
        f"B={batches * config['max_seqs']}",
        f"T={config['source_length']}",
        f"T_classes={config['target_length']}",
    ]
    command = [sys.executable, ROOT / "tools" / "dump_layer_shapes.py", CONFIG, "--json", "--bind", *sizes]
    return 6 * json.loads(subprocess.check_output(command))["totals"]["multiply_adds"]


def measure(name, programs, steps, folder, peak_rate):
    config = config_of(name)
    os.environ["BENCHMARK_DATA"] = str(folder)
    for part, batches in (("train", steps), ("dev", 1), ("test", max(steps // 3, 1))):
        write_corpus(folder / f"{part}.hdf", config, batches)
    figures = {program: trained(command, folder / program) for program, command in programs.items()}
    operations = operations_of_epoch(config, steps)
    for program, own in figures.items():
        own["share of the product rate, %"] = 100 * operations / own["later epoch, s"] / peak_rate
        if "best" in config["network"]:
            own |= searched(programs[program], folder / [*programs][-1] / "model", folder / f"{program}.py")
    return figures


def report(name, figures, folder):
    table = Table(name, *figures, *["ratio"] * (len(figures) > 1))
    for measure_name, ours in figures["rnnframe"].items():
        values = [own[measure_name] for own in figures.values()]
        ratio = [f"{values[-1] / ours:.2f}"] * (len(values) > 1 and not measure_name.endswith("%"))
        table.add_row(measure_name, *(f"{value:,.1f}" for value in values), *ratio)
    outputs = [ast.literal_eval(path.read_text(encoding="utf-8")) for path in folder.glob("*.py")]
    if len(outputs) > 1:
        same = np.mean([text == outputs[1][tag] for tag, text in outputs[0].items()])
        table.add_row("same hypotheses, %", f"{100 * same:.1f}")
    Console().print(table)


def main():
    names = list(config_of("transformer")["MODELS"])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", action="append", choices=names, help="default: all")
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has RETURNN")
    parser.add_argument("--steps", type=int, default=40, help="of each epoch")
    parser.add_argument("--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="for rnnframe")
    arguments = parser.parse_args()
    programs = {"rnnframe": [*OURS, str(CONFIG), *(x for key, value in arguments.set for x in (f"++{key}", value))]}
    if arguments.peer:
        programs["RETURNN"] = [arguments.peer, "-m", "returnn", str(CONFIG)]
    peak_rate = float(subprocess.check_output([sys.executable, "-c", MULTIPLYING], stderr=subprocess.DEVNULL))
    print(f"this machine multiplies large float32 matrices at {peak_rate / 1e9:.0f} GFLOP/s")
    for name in arguments.model or names:
        with tempfile.TemporaryDirectory() as folder:
            report(name, measure(name, programs, arguments.steps, Path(folder), peak_rate), Path(folder))


if __name__ == "__main__":
    main()
