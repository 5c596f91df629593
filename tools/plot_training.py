#!/usr/bin/env python3
"""The same as `rnnframe plot-training`. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import main

if __name__ == "__main__":
    sys.exit(main(command="plot-training"))
