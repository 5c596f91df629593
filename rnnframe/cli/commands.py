"""The subcommands of `rnnframe`. A command's module is imported only when it is chosen, so the others start fast."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import NamedTuple


class Command(NamedTuple):
    function: str
    """As "module:name". It takes the words after the command's name, and parses them with argparse."""
    summary: str
    collects_garbage: bool = True
    """False if the command only makes many small objects that all stay, so that collecting would be wasted time."""

    def run(self, words: Sequence[str]) -> None:
        module, _, name = self.function.partition(":")
        getattr(importlib.import_module(f"rnnframe.{module}"), name)(words)


COMMANDS = {
    "decode": Command("cli.decode:decode", "decode texts or recordings with a model"),
    "score": Command("cli.score:score", "compare hypotheses with references: error rates, BLEU, chrF, a paired test"),
    "export": Command("deploy.export:export_model", "write a model folder, a SavedModel, ONNX or StableHLO"),
    "average": Command("cli.average:average", "average the weights of checkpoints"),
    "shapes": Command(
        "inspection.shape_dump:dump_layer_shapes",
        "show each layer's shape, parameters and costs",
        collects_garbage=False,
    ),
    "inspect": Command("inspection.dataset_tools:inspect_dataset", "show a dataset's sizes and statistics"),
    "vocabulary": Command("cli.vocabulary:build_vocabulary", "build a vocabulary from texts"),
    "to-hdf": Command("inspection.dataset_tools:dataset_to_hdf", "write a dataset to an HDF file"),
    "plot-training": Command("inspection.training_plot:plot_training", "draw scores and learning rate by epoch"),
    "plot-attention": Command("inspection.attention_plot:plot_attention", "draw a model's attention weights"),
    "check-gpu": Command("deploy.gpu_check:check_gpu", "compare a GPU's results and times with the CPU's"),
}
JOB_SCRIPTS = {
    "hdf_dump.py": Command("cli.job_scripts:hdf_dump", "write one epoch of a dataset to an HDF file"),
    "tf_avg_checkpoints.py": Command("cli.job_scripts:average", "average the weights of checkpoints"),
    "calculate-word-error-rate.py": Command("cli.job_scripts:word_error_rate", "give a search's word error rate"),
}
"""These run only from their files in `tools/`."""
