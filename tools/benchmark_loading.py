#!/usr/bin/env python3
"""The peak memory of `Model.load` and a first result, above an idle process, as a multiple of the weights' size."""

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.memory import peak_megabytes

from rnnframe import Model
from rnnframe.engine.devices.startup import prepare_process


def stack(layers, width):
    network = {f"{n}": {"class": "linear", "from": f"{n - 1}" if n else "data", "n_out": width} for n in range(layers)}
    return Model(network | {"output": {"class": "copy", "from": f"{layers - 1}"}}, {"data": {"dim": width}})


def save(folder, layers, width):
    stack(layers, width).save(folder)


def first_result(model, width):
    return model.forward({"data": (np.zeros((1, 2, width)), [2])})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=2048)
    options = parser.parse_args()
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        saving = multiprocessing.get_context("spawn").Process(target=save, args=(folder, options.layers, options.width))
        saving.start()
        saving.join()
        first_result(stack(1, 2), 2)
        idle, size = peak_megabytes(), (folder / "weights.safetensors").stat().st_size / 2**20
        first_result(Model.load(folder), options.width)
        growth = peak_megabytes() - idle
    print(f"weights {size:.0f} MB, peak above idle {growth:.0f} MB: {growth / size:.2f} times the weights")
