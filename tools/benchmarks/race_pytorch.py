"""Training beside the same models in PyTorch, with as many steps on the same corpus."""

import tempfile
from pathlib import Path

from benchmarks.corpora import CONFIG, config_of, write_corpora
from benchmarks.processes import rnnframe_command, trained

PEER = Path(__file__).with_name("pytorch_peer.py")


def race(name, arguments, folder):
    write_corpora(folder, config_of(name), arguments.steps, 1)
    for _ in range(arguments.runs):
        run = Path(tempfile.mkdtemp(dir=folder))
        figures = {"rnnframe": trained(rnnframe_command(arguments.set), run / "rnnframe")}
        if arguments.peer:
            figures["PyTorch"] = trained([arguments.peer, PEER, CONFIG], run / "pytorch", "pt")
        yield figures
