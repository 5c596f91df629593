#!/usr/bin/env python3
"""Build a vocabulary of words, characters or subwords. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.inspection.dataset_tools import build_vocabulary

if __name__ == "__main__":
    sys.exit(exit_status(lambda: build_vocabulary(sys.argv[1:])))
