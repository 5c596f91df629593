#!/usr/bin/env python3
"""Draw a trained model's attention weights, with their labels. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.engine.devices.startup import prepare_process
from rnnframe.inspection.attention_plot import plot_attention

if __name__ == "__main__":
    prepare_process()
    sys.exit(exit_status(lambda: plot_attention(sys.argv[1:])))
