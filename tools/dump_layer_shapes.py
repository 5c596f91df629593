#!/usr/bin/env python3
"""Show each layer's shape, parameters and costs, or draw the network. See --help."""

import gc
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.inspection.shape_dump import dump_layer_shapes

if __name__ == "__main__":
    gc.disable()  # a plan is many small objects that all stay, so collecting would only take time
    sys.exit(exit_status(lambda: dump_layer_shapes(sys.argv[1:])))
