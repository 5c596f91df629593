#!/usr/bin/env python3
"""Measure the memory, time and word error of decoding long recordings, which are spliced from a corpus's sentences.

Each length runs in a process of its own. The baseline decodes the same sentences one by one.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from benchmarks.memory import peak_megabytes

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rnnframe import Model
from rnnframe.datasets.audio.resampling import signal_of
from rnnframe.engine.devices.startup import prepare_process
from rnnframe.metrics.error_rates import corpus_score


def write_recording(path, sentences, minutes, arguments):
    """Returns the sentences in their order, each with its first and last sample."""
    random, spoken = np.random.default_rng(0), []
    rate = signal_of(sentences[0][0], None)[1]
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        while file.frames < 60 * minutes * rate:
            name, text = sentences[random.integers(len(sentences))]
            signal = signal_of(name, rate)[0]
            spoken.append((text, file.frames, file.frames + len(signal)))
            signal = np.pad(signal, (0, round(random.uniform(*arguments.pauses) * rate)))
            file.write(np.clip(signal + arguments.noise * random.normal(size=len(signal)), -1, 1))
    return spoken


def word_error(texts, spoken):
    reference = " ".join(text for text, *_ in spoken).lower()
    return corpus_score("wer", [" ".join(texts).lower()], [[reference]])


def measure(sentences, minutes, arguments):
    prepare_process()
    model = Model.load(arguments.model)
    model.decode(sentences[0][0])  # Tracing is not part of the time.
    with tempfile.TemporaryDirectory() as folder:
        spoken = write_recording(path := Path(folder, "long.wav"), sentences, minutes, arguments)
        started = time.perf_counter()
        text = model.decode(path)
        figures = {"seconds": time.perf_counter() - started, "megabytes": peak_megabytes()}
        alone = model.decode([soundfile.read(path, start=start, stop=stop) for _, start, stop in spoken])
    return figures | {"word error": word_error([text], spoken), "sentence by sentence": word_error(alone, spoken)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="what `Model.load` takes")
    parser.add_argument("table", type=Path, help="in each line an audio file, a tab and its transcript")
    parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    parser.add_argument("--pauses", type=float, nargs=2, default=[0.3, 1.0], help="the least and the most seconds")
    parser.add_argument("--noise", type=float, default=0.0003, help="the deviation of white noise added throughout")
    arguments = parser.parse_args()
    rows = (line.split("\t") for line in arguments.table.read_text(encoding="utf-8").splitlines())
    sentences = [(arguments.table.parent / name, text) for name, text in rows]
    if len(arguments.minutes) == 1:
        print(json.dumps(measure(sentences, arguments.minutes[0], arguments)))
        return
    results = []
    for minutes in arguments.minutes:
        results.append(json.loads(subprocess.check_output([sys.executable, *sys.argv, "--minutes", str(minutes)])))
        print(f"{minutes:g} minutes:", ", ".join(f"{name} {value:.2f}" for name, value in results[-1].items()))
    print("last to first:", ", ".join(f"{x} {results[-1][x] / results[0][x]:.2f}" for x in ("seconds", "megabytes")))


if __name__ == "__main__":
    main()
