#!/usr/bin/env python3
"""The same as `rnnframe shapes`. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import main

if __name__ == "__main__":
    sys.exit(main(command="shapes"))
