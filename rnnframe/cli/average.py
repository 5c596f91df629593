"""The command `rnnframe average`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from rnnframe.engine.checkpoints.averaging import average_checkpoints


def average(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rnnframe average",
        description="Average the weights of several checkpoints of one network. Use the result with `++load OUTPUT`.",
    )
    parser.add_argument("checkpoints", nargs="+", help="such as model.008 model.009, or model.01*.index")
    parser.add_argument("-o", "--output", required=True, help="the checkpoint to write, such as model.average")
    arguments = parser.parse_args(words)
    average_checkpoints(arguments.checkpoints, arguments.output)
