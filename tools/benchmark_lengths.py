#!/usr/bin/env python3
"""Measure how a decoder's cost grows with the output's length and the beam. Each figure comes from a fresh process."""

import json
import os
import runpy
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.memory import peak_megabytes

from rnnframe import Model
from rnnframe.engine.devices.startup import prepare_process

SEQUENCES = 8
CASES = [("gradients", 20, 8), ("gradients", 200, 8), ("search", 20, 8), ("search", 200, 8), ("search", 400, 8)]
CASES += [("search", 200, 16)]


def measure(name, task, steps, beam_size):
    """Milliseconds for each step of the loop, and the memory beyond that of a run over one sequence of one frame."""
    prepare_process()
    os.environ["BENCHMARK_MODEL"] = name
    config = runpy.run_path(str(Path(__file__).with_name("benchmarks") / "models.py"))
    loop = config["network"]["output"]
    loop["unit"]["end"]["value"] = -1  # no hypothesis ends early
    loop["unit"]["output"]["beam_size"] = beam_size
    loop["max_seq_len"] = f"max_len_from('base:encoder') * {steps} // 20"
    run = getattr(Model(config["network"], config["extern_data"], behavior_version=12), task)

    def batch(count, frames, length):
        sizes = {"data": frames, "classes": length}
        return {key: (np.ones((count, size), "int32"), np.full(count, size)) for key, size in sizes.items()}

    run(batch(1, 1, 1))
    before = peak_megabytes()
    seconds = min(timeit.repeat(lambda: run(batch(SEQUENCES, 20, steps)), number=1, repeat=max(200 // steps, 2)))
    return 1000 * seconds / steps, peak_megabytes() - before


def main():
    if len(sys.argv) > 1 and sys.argv[1] == "--measure":
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    elif len(sys.argv) > 1:
        print(__doc__)
    else:
        for name in ("large_attention", "transformer"):
            for task, steps, beam_size in CASES:
                command = [sys.executable, __file__, "--measure", json.dumps([name, task, steps, beam_size])]
                step, memory = json.loads(subprocess.check_output(command))
                beam = f", beam {beam_size}" * (task == "search")
                print(f"{name}, {task}, {steps} steps{beam}: {step:.2f} ms a step, {memory:.0f} MB")


if __name__ == "__main__":
    main()
