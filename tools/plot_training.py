#!/usr/bin/env python3
"""Draw scores and learning rate by epoch. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.inspection.training_plot import plot_training

if __name__ == "__main__":
    sys.exit(exit_status(lambda: plot_training(sys.argv[1:])))
