#!/usr/bin/env python3
"""Time search options against the plain search, and measure the memory of a wide beam, on untrained models."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.memory import peak_megabytes

from rnnframe import Model
from rnnframe.engine.devices.startup import prepare_process

STEPS, INPUTS, INPUT_LENGTH, ROUNDS = 30, 16, 100, 3
OPTIONS: dict[str, dict[str, Any]] = {
    "the net dict's own search": {},
    "beam_size": {"beam_size": 8},
    "length_penalty": {"length_penalty": 1.0},
    "min_length, suppress, no_repeat_ngram": {"min_length": 5, "suppress": [1], "no_repeat_ngram": 3},
    "ctc_scale": {"ctc_scale": 0.3},
    "8 samples with top_k": {"top_k": 50, "n_best": 8},
    "8 samples with top_p": {"top_p": 0.9, "n_best": 8},
}


def joint_model(classes: int, width: int) -> Model:
    """An attention decoder with a CTC output. It never ends by itself, so all searches take as many steps."""
    never_end = np.eye(classes)[0] * -1e4
    step = {
        "embedded": {"class": "linear", "from": "prev:output", "n_out": width},
        "state": {"class": "rnn_cell", "unit": "lstm", "from": ["embedded", "prev:context"], "n_out": width},
        "context": {"class": "dot_attention", "from": "state", "base": "base:encoder", "base_ctx": "base:encoder"},
        "probs": {"class": "softmax", "from": ["state", "context"], "target": "classes", "bias_init": never_end},
        "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 8},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    network = {
        "encoder": {"class": "linear", "from": "data", "n_out": width},
        "ctc": {"class": "softmax", "from": "encoder", "target": "classes", "loss": "ctc"},
        "output": {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": STEPS},
    }
    labels = {"vocab": {"labels": list(map(str, range(classes))), "unknown_label": None}}
    return Model(network, {"data": labels, "classes": labels})


def main() -> None:
    prepare_process()
    small = joint_model(classes=30, width=8)
    for layer in ("output", "ctc"):
        for beam_size in (10, 4000):
            small.decode("1 2 3 4 5 6 7 8", layer, beam_size=beam_size)
            print(f"peak memory after layer {layer!r} with a beam of {beam_size}: {peak_megabytes():.0f} MB")
    model = joint_model(classes=5000, width=256)
    inputs = [" ".join(map(str, row)) for row in np.random.default_rng(0).integers(5000, size=(INPUTS, INPUT_LENGTH))]
    seconds = dict.fromkeys(OPTIONS, float("inf"))
    for _ in range(ROUNDS):  # The first round traces.
        for name, options in OPTIONS.items():
            started = time.perf_counter()
            model.decode(inputs, **options)
            seconds[name] = min(seconds[name], time.perf_counter() - started)
    for name, taken in seconds.items():
        print(f"{name}: {taken:.2f} s, {taken / next(iter(seconds.values())):.2f} times the plain search")


if __name__ == "__main__":
    main()
