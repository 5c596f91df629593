#!/usr/bin/env python3
"""Write a trained model as a SavedModel, or its training step or search as StableHLO. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.deploy.export import export_model
from rnnframe.engine.devices.startup import prepare_process

if __name__ == "__main__":
    prepare_process()
    sys.exit(exit_status(lambda: export_model(sys.argv[1:])))
