#!/usr/bin/env python3
"""Write docs/layers.md from the declarations of the layers, units and losses."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rnnframe.inspection.reference import reference_page

if __name__ == "__main__":
    (Path(sys.path[0]) / "docs" / "layers.md").write_text(reference_page(), encoding="utf-8")
