#!/usr/bin/env python3
"""Average the weights of several checkpoints of one network. Use the result with `++load OUTPUT`."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rnnframe.cli import exit_status
from rnnframe.engine.checkpoints.averaging import average_checkpoints
from rnnframe.engine.devices.startup import prepare_process

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+", help="such as model.008 model.009, or model.01*.index")
    parser.add_argument("-o", "--output", required=True, help="the checkpoint to write, such as model.average")
    arguments = parser.parse_args()
    prepare_process()
    sys.exit(exit_status(lambda: average_checkpoints(arguments.checkpoints, arguments.output)))
