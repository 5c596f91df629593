#!/usr/bin/env python3
"""Measure how reading data scales with the corpus, on made-up files. Each figure comes from a fresh process."""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.datasets import Batching, HDFWriter, open_dataset, plan_batches
from rnnframe.datasets.templates import label_template
from tools.benchmarks.memory import peak_megabytes

BATCHING = Batching({"batch_size": 2000, "max_seqs": 128, "batching": "laplace:.1000"})
MILLION = 1_000_000


def write_hdf(path, count):
    random = np.random.default_rng(0)
    with HDFWriter(path.with_suffix(".hdf"), {key: label_template(key, 50) for key in ("data", "classes")}) as writer:
        for start in range(0, count, 1000):
            inputs = {k: (random.integers(50, size=(1000, 20)), random.integers(3, 21, 1000)) for k in writer.templates}
            writer.add_batch(inputs, [f"corpus/sequence-{start + row}" for row in range(1000)])
    return {"class": "HDFDataset", "files": [str(writer.path)]}


def write_lexicon(path, count):
    random = np.random.default_rng(0)
    with path.with_suffix(".tsv").open("w") as file:
        for length in random.integers(3, 15, count):
            word = random.integers(97, 123, length, np.uint8).tobytes().decode()
            print(word, " ".join(word.upper()), sep="\t", file=file)
    return {"class": "TextPairsDataset", "file": file.name}


def write_speech(path, count):
    import soundfile

    sound = io.BytesIO()
    soundfile.write(sound, np.random.default_rng(0).uniform(-0.5, 0.5, 16000), 16000, format="OGG")
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        entries = [{"file": f"{number}.ogg", "duration": 1.0, "text": "one second"} for number in range(count)]
        archive.writestr(f"{path.stem}.txt", json.dumps(entries, indent=0))
        for entry in entries:
            archive.writestr(f"{path.stem}/{entry['file']}", sound.getvalue())
    return {"class": "OggZipDataset", "path": archive.filename, "targets": "characters"}


def measure(spec, whole_epoch):
    import h5py  # noqa: F401 (its import is no cost of the corpus)
    import soundfile  # noqa: F401

    before, start = peak_megabytes(), time.process_time()
    plan = plan_batches(open_dataset(spec), BATCHING)
    for _ in plan.batches() if whole_epoch else [plan[0]]:
        pass
    return {"seconds": time.process_time() - start, "peak": peak_megabytes(), "extra": peak_megabytes() - before}


def in_fresh_process(spec, whole_epoch):
    command = [sys.executable, __file__, "--measure", json.dumps([spec, whole_epoch])]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    if given := parser.parse_args().measure:
        print(json.dumps(measure(*json.loads(given))))
        return
    with tempfile.TemporaryDirectory() as folder:
        first = in_fresh_process(write_hdf(Path(folder, "million"), MILLION), False)
        print(f"first batch of a million sequences: {first['seconds']:.2f} s, {first['extra']:.0f} MB more memory")
        for name, write, count in (
            ("HDF", write_hdf, 20_000),
            ("lexicon", write_lexicon, 20_000),
            ("speech", write_speech, 500),
        ):
            small, large = (in_fresh_process(write(Path(folder, f"c{n}"), n), True) for n in (count, 10 * count))
            print(
                f"{name}, {count:,} to {10 * count:,} sequences: {small['seconds'] / count * 1e6:.0f} us each, "
                f"then {large['seconds'] / 10 / small['seconds']:.2f} times that; "
                f"peak {small['peak']:.0f} MB, then {large['peak'] / small['peak']:.2f} times that"
            )


if __name__ == "__main__":
    main()
