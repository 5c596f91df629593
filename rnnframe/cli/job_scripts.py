"""The three scripts that Sisyphus jobs run under `tools/`, with RETURNN's names and arguments."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from rnnframe.datasets.text.transcripts import read_python_dict
from rnnframe.engine.checkpoints.averaging import average_checkpoints
from rnnframe.engine.checkpoints.files import checkpoint_files
from rnnframe.errors import DataError, some
from rnnframe.inspection.dataset_tools import dataset_named, write_hdf
from rnnframe.metrics.error_rates import corpus_score
from rnnframe.storage import write_whole
from rnnframe.storage.guard import claim_output


def hdf_dump(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("hdf_dump.py", description="Write one epoch of a dataset to an HDF file.")
    parser.add_argument("source", help="a config, whose `train` is written, or a dataset's dict in quotes")
    parser.add_argument("output", help="the HDF file to write")
    parser.add_argument("--start_seq", type=int, default=0, help="the first sequence, counted from 0")
    parser.add_argument("--end_seq", type=float, default=float("inf"), help="the last one, which is written too")
    parser.add_argument("--epoch", type=int, default=1, help="the epoch whose order and part of the corpus count")
    given = parser.parse_args(words)
    if given.start_seq < 0 or not given.end_seq >= given.start_seq or given.epoch < 1:
        parser.error("expected 0 <= --start_seq <= --end_seq, and an --epoch of at least 1")
    part = slice(given.start_seq, int(min(given.end_seq, sys.maxsize - 1)) + 1)
    write_hdf(dataset_named(given.source), given.output, given.epoch, part)


def average(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("tf_avg_checkpoints.py", description="Average the weights of checkpoints.")
    parser.add_argument("--checkpoints", required=True, help="their names, joined by commas, such as 010,020")
    parser.add_argument("--prefix", default="", help="what goes before each name, such as models/epoch.")
    parser.add_argument("--output_path", required=True, help="the checkpoint to write")
    given = parser.parse_args(words)
    paths = [given.prefix + name.strip() for name in given.checkpoints.split(",") if name.strip()]
    present = [path for path in paths if checkpoint_files(path)]
    if not present:
        raise DataError(f"none of the checkpoints exists: {some(paths)}")
    for path in (path for path in paths if path not in present):
        print(f"warning: there is no checkpoint {path}, so it is left out", file=sys.stderr)
    average_checkpoints(present, given.output_path)


def word_error_rate(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("calculate-word-error-rate.py", description="Give the word error rate in percent.")
    parser.add_argument("--hyps", required=True, help="a Python dict from tag to text, as the search format `py`")
    parser.add_argument("--refs", required=True, help="the same for the references")
    parser.add_argument("--out", help="a file for the figure")
    parser.add_argument("--expect_full", action="store_true", help="refuse a hypothesis that has no reference")
    given = parser.parse_args(words)
    hypotheses, references = (read_python_dict(path).by_tag() for path in (given.hyps, given.refs))
    if given.out:
        claim_output(given.out)
    if missing := [str(tag) for tag in references if tag not in hypotheses]:
        raise DataError(f"{given.hyps} has no hypothesis for {some(missing)}")
    if given.expect_full and (surplus := [str(tag) for tag in hypotheses if tag not in references]):
        raise DataError(f"{given.refs} has no reference for {some(surplus)}")
    if not references:
        raise DataError(f"{given.refs} holds no references")
    rate = corpus_score("wer", [hypotheses[tag].text for tag in references], [[x.text] for x in references.values()])
    print(f"word error rate: {rate:.2f} %")
    if given.out:
        write_whole(given.out, f"{rate:.2f}\n".encode())
