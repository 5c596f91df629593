#!/usr/bin/env python3
"""Time rnnframe on made-up inputs, alone or beside a peer that is installed for another Python.

  race         what is timed                                          what --peer must have
  returnn      training and search of four kinds of model             returnn
  pytorch      training of the same four                              torch, h5py
  ctranslate2  search with the Transformer, in float32 and in int8    ctranslate2, h5py, safetensors
  pretrained   t5-small and whisper-tiny, in float32 and in int8      ctranslate2, transformers, torch

The first three time whole processes. The last times decoding alone, after loading and a first call.
RETURNN compiles operations on its first run ever, so discard that one.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from rich.console import Console

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import race_ctranslate2, race_pretrained, race_pytorch, race_returnn
from benchmarks.corpora import config_of
from benchmarks.report import table_of

from rnnframe.errors import UserError

MADE_UP = list(config_of("transformer")["MODELS"])
# Each race's models, and the function that yields the figures of each run.
RACES = {
    "returnn": (MADE_UP, race_returnn.race),
    "pytorch": (MADE_UP, race_pytorch.race),
    "ctranslate2": (["transformer"], race_ctranslate2.race),
    "pretrained": (list(race_pretrained.MODELS), race_pretrained.race),
}


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, found {text}")
    return int(text)


def parsed_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("race", nargs="?", choices=RACES, default="returnn", help="default: returnn")
    add("--model", action="append", choices=[*MADE_UP, *race_pretrained.MODELS], help="default: all of the race")
    add("--peer", metavar="PYTHON", help="an interpreter that has the peer; without it, rnnframe runs alone")
    add("--runs", type=count, default=1, help="give the median of so many")
    add("--steps", type=count, default=40, help="of each epoch")
    add("--inputs", type=count, help="how many the last two races decode; default: 4800, 200 for T5, 24 for Whisper")
    add("--precision", action="append", choices=["float32", "int8"], help="in the last two races; default: both")
    add("--audio", nargs="+", metavar="FILE", help="recordings for Whisper, in place of synthetic sound")
    add("--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="for rnnframe")
    arguments = parser.parse_args()
    models = RACES[arguments.race][0]
    arguments.model = arguments.model or models
    if not set(arguments.model) <= set(models):
        parser.error(f"the race {arguments.race} has the models {', '.join(models)}")
    if (arguments.inputs or arguments.precision) and arguments.race not in ("ctranslate2", "pretrained"):
        parser.error("--inputs and --precision go with the races ctranslate2 and pretrained")
    if arguments.audio and "whisper-tiny" not in arguments.model:
        parser.error("--audio goes with whisper-tiny, in the race pretrained")
    arguments.precision = sorted(set(arguments.precision or ["float32", "int8"]))
    return arguments


def main():
    arguments = parsed_arguments()
    _, race = RACES[arguments.race]
    for name in arguments.model:
        with tempfile.TemporaryDirectory() as folder:
            Console().print(table_of(name, list(race(name, arguments, Path(folder)))))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
