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
from rnnframe.pretrained import open_pretrained


def stack(layers, width):
    network = {f"{n}": {"class": "linear", "from": f"{n - 1}" if n else "data", "n_out": width} for n in range(layers)}
    return Model(network | {"output": {"class": "copy", "from": f"{layers - 1}"}}, {"data": {"dim": width}})


def save(folder, layers, width):
    stack(layers, width).save(folder)


def first_result(model, width):
    return model.forward({"data": (np.zeros((1, 2, width)), [2])})


def made_up(layers, width):
    """The megabytes of the weights and of the peak above idle, for a folder of linear layers."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        saving = multiprocessing.get_context("spawn").Process(target=save, args=(folder, layers, width))
        saving.start()
        saving.join()
        idle = peak_megabytes()
        first_result(Model.load(folder), width)
        return (folder / "weights.safetensors").stat().st_size / 2**20, peak_megabytes() - idle


def published(name):
    """The same for a published model in float32, whose first result is a label for a word or a second of sound."""
    idle = peak_megabytes()
    model = Model.load(name)
    model.decode([np.sin(np.arange(16000.0)) if model.takes_audio else "Hello"], beam_size=1, max_length=1)
    growth = peak_megabytes() - idle
    return sum(weight.nbytes for weight in open_pretrained(name).description().weights.values()) / 2**20, growth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a Hugging Face folder or name; by default a stack of linear layers")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=2048)
    options = parser.parse_args()
    prepare_process()
    first_result(stack(1, 2), 2)
    size, growth = published(options.model) if options.model else made_up(options.layers, options.width)
    print(f"weights {size:.0f} MB, peak above idle {growth:.0f} MB: {growth / size:.2f} times the weights")
