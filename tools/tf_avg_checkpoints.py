#!/usr/bin/env python3
"""For Sisyphus jobs, which know this script of RETURNN's by its name. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import main

if __name__ == "__main__":
    sys.exit(main(command="tf_avg_checkpoints.py"))
