"""pyctcdecode with KenLM on the files of tools/benchmark_ngram.py. It runs in an environment that has both."""

import json
import math
import sys
import time
from pathlib import Path

import kenlm
import numpy as np
from pyctcdecode import build_ctcdecoder


def main(folder):
    task = json.loads((folder / "task.json").read_text())
    with np.load(folder / "frames.npz") as archive:
        inputs = list(archive.values())
    decoder = build_ctcdecoder([*task["labels"], ""], task["lm"], alpha=task["lm_scale"], beta=task["word_bonus"])
    wall, cpu = time.perf_counter(), time.process_time()
    texts = [decoder.decode(frames, beam_width=task["beam_size"]) for frames in inputs]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    model = kenlm.Model(task["lm"])
    scores = [model.score(text) * math.log(10) for text in task["texts"]]
    print(json.dumps({"texts": texts, "wall": wall, "cpu": cpu, "scores": scores}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
