"""The config of a benchmark's model, and made-up corpora for it."""

import os
import runpy
from pathlib import Path

import numpy as np

from rnnframe import Data
from rnnframe.datasets import HDFWriter

CONFIG = Path(__file__).with_name("models.py")


def config_of(name):
    """Later processes get this model from the config too."""
    os.environ["BENCHMARK_MODEL"] = name
    return runpy.run_path(str(CONFIG))


def write_corpora(folder, config, train_batches, test_batches):
    """Later processes find them through the config."""
    os.environ["BENCHMARK_DATA"] = str(folder)
    for part, batches in (("train", train_batches), ("dev", 1), ("test", test_batches)):
        write_corpus(folder / f"{part}.hdf", config, batches)


def write_corpus(path, config, batches):
    """Lengths vary by half their mean either way. A target label follows from the input at its place, the end too."""
    random, count = np.random.default_rng(batches), config["max_seqs"]
    source, target = config["source_kind"], config["target_kind"]
    templates = {key: Data(key, **kind) for key, kind in config["extern_data"].items()}
    with HDFWriter(path, templates, {"classes": [f"w{label}" for label in range(target["dim"])]}) as writer:
        for number in range(batches):
            stretch = random.uniform(0.5, 1.5, count)
            frames, lengths = (np.rint(stretch * config[f"{side}_length"]).astype(int) for side in ("source", "target"))
            values = (random.zipf(1.3, (count, frames.max())) % source["dim"]).astype("int32")
            labels = 1 + values[:, : lengths.max()] % (target["dim"] - 1)
            values[np.arange(count), lengths - 1] = labels[np.arange(count), lengths - 1] = 0
            if not source.get("sparse"):
                values = random.normal(size=(*values.shape, source["dim"])).astype("float32")
            tags = [f"sequence-{number}-{row}" for row in range(count)]
            writer.add_batch({"data": (values, frames), "classes": (labels, lengths)}, tags)
