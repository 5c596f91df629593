#!/usr/bin/env python3
"""Count the compilations and the padding that `jit_compile` needs for a training run, without compiling anything.

Without a config, it counts on made-up text pairs whose lengths are like those of image captions and their translations.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.compat.config_file import load_config, parse_overrides
from rnnframe.datasets import Batching, open_dataset, plan_batches
from rnnframe.engine.batch_shapes import BatchShapes, batch_sizes, frames_in, timed_keys
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.training.learner import training_plans


def made_up(count, seed, **options):
    random = np.random.default_rng(seed)
    source = random.lognormal(2.75, 0.3, count)
    sides = {"data": source, "classes": source * random.lognormal(0.05, 0.17, count)}
    data = {key: [np.ones(length, "int32") for length in lengths.astype(int) + 1] for key, lengths in sides.items()}
    return open_dataset({"class": "ArrayDataset", "data": data, **options})


def report(name, plans, fitted):
    real = sum(plan.lengths(key).sum() for plan in plans for key in timed_keys(plan))
    sizes = np.concatenate([batch_sizes(plan) for plan in plans])
    rounded = BatchShapes(fitted.keys, fitted.sizes[:0])
    print(f"{name}, {len(sizes):,} batches")
    for way, padded in (
        ("without XLA", sizes),
        ("each size rounded up", np.array([rounded.holding(size) for size in sizes])),
        ("fitted shapes", np.array([fitted.holding(size) for size in sizes])),
    ):
        shapes, ratio = len(np.unique(padded, axis=0)), frames_in(padded).sum() / real
        print(f"  {way:22}{shapes:5} shapes, {ratio:.2f} times the real frames")


def count(train, scored, batching, inputs, epochs):
    plans = [plan_batches(train, batching, epoch=epoch + 1, extern_data=inputs) for epoch in range(epochs)]
    report(f"{epochs} epochs of training", plans, BatchShapes.for_training(train, batching, inputs, 1))
    for name, dataset in scored.items():
        plan = plan_batches(dataset, batching, purpose="eval", extern_data=inputs)
        report(f"scoring {name}", [plan], BatchShapes.fitted([plan]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?")
    parser.add_argument("overrides", nargs="*", metavar="++key value")
    parser.add_argument("--sort-by-longest", action="store_true", help="set that option of the training set")
    arguments = parser.parse_args()
    options = {"sort_by_longest": True} if arguments.sort_by_longest else {}
    if not arguments.config:
        train = made_up(29_000, 0, seq_ordering="laplace:.1000", **options)
        count(train, {"dev": made_up(1000, 1)}, Batching({"batch_size": 1800}), train.templates, 16)
        return
    experiment = Experiment(load_config(arguments.config, parse_overrides(arguments.overrides)), trains=False)
    stage = experiment.final_stage()
    settings = stage.settings
    train = experiment.dataset("train", settings.train | options if options else settings.train)
    scored = {name: experiment.dataset(name, spec) for name, spec in stage.datasets_to_score().items()}
    count(train, scored, settings, training_plans(stage)[0].inputs, settings.num_epochs)


if __name__ == "__main__":
    main()
