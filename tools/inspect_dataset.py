#!/usr/bin/env python3
"""Show a dataset's sizes, lengths, unknown words and feature statistics. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.inspection.dataset_tools import inspect_dataset

if __name__ == "__main__":
    sys.exit(exit_status(lambda: inspect_dataset(sys.argv[1:])))
