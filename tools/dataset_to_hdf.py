#!/usr/bin/env python3
"""Write any dataset to an HDF file. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.cli import exit_status
from rnnframe.inspection.dataset_tools import dataset_to_hdf

if __name__ == "__main__":
    sys.exit(exit_status(lambda: dataset_to_hdf(sys.argv[1:])))
