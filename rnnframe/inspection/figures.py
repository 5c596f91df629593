"""matplotlib, set up so that labels stay plain text and no window is needed."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnframe.datasets.io.optional_packages import needed
from rnnframe.storage import write_whole

FIGURE_FORMATS = ("svg", "png", "pdf")
FIGURE_HELP = "an .svg, .png or .pdf; an .svg shows every script that its viewer has a font for (default: %(default)s)"
_SETTINGS = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}


@contextlib.contextmanager
def figure_file(path: str, figure_format: str, width: float, height: float) -> Iterator[Any]:
    """A figure of this size in inches, which is written when the block ends."""
    matplotlib = needed("matplotlib", "pictures")
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        if figure_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing|.*does not support .* natively")
        figure = needed("matplotlib.figure", "pictures").Figure((width, height), dpi=120, layout="constrained")
        yield figure
        content = io.BytesIO()
        figure.savefig(content, format=figure_format)
    write_whole(Path(path), content.getvalue())
    print(f"wrote {path}")
