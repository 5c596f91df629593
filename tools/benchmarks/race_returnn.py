"""Training and search as whole processes, beside RETURNN. Both programs search with the same checkpoint."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.corpora import CONFIG, config_of, write_corpora
from benchmarks.processes import ROOT, completed, rnnframe_command, searched, trained

MULTIPLYING = """
import time, tensorflow as tf
square = tf.random.normal([2048, 2048])
def rate():
    start = time.perf_counter()
    tf.matmul(square, square).numpy()
    return 2 * 2048**3 / (time.perf_counter() - start)
print(max(rate() for _ in range(20)))
"""


def race(name, arguments, folder):
    config = config_of(name)
    write_corpora(folder, config, arguments.steps, max(arguments.steps // 3, 1))
    programs = {"rnnframe": rnnframe_command(arguments.set)}
    if arguments.peer:
        programs["RETURNN"] = [arguments.peer, "-m", "returnn", CONFIG]
    peak_rate = float(completed([sys.executable, "-c", MULTIPLYING]).output)
    print(f"this machine multiplies large float32 matrices at {peak_rate / 1e9:.0f} GFLOP/s")
    operations = operations_of_epoch(config, arguments.steps)
    for _ in range(arguments.runs):
        run = Path(tempfile.mkdtemp(dir=folder))
        figures = {program: trained(command, run / program) for program, command in programs.items()}
        for program, own in figures.items():
            own["share of the product rate, %"] = 100 * operations / own["later epoch, s"] / peak_rate
            if "best" in config["network"]:
                own |= searched(programs[program], run / [*programs][-1], run / f"{program}.py")
        yield figures


def operations_of_epoch(config, batches):
    """Without padding. The backward pass has two products for each one of the forward pass."""
    sizes = [
        f"B={batches * config['max_seqs']}",
        f"T={config['source_length']}",
        f"T_classes={config['target_length']}",
    ]
    command = [sys.executable, ROOT / "tools" / "dump_layer_shapes.py", CONFIG, "--json", "--bind", *sizes]
    return 6 * json.loads(completed(command).output)["totals"]["multiply_adds"]
