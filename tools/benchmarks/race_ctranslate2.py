"""Beam search as a whole process, beside CTranslate2, with a Transformer that rnnframe has just trained."""

import math
import sys
from pathlib import Path

from benchmarks.corpora import CONFIG, config_of, write_corpora
from benchmarks.processes import OURS_IN, ROOT, completed, rnnframe_command, search_figures, searched, trained

PEER = Path(__file__).with_name("ctranslate2_peer.py")
LIKE_THE_PEER = [("length_penalty", "1.0"), ("stop_rule", "first")]
"""CTranslate2 stops once a beam's worth of hypotheses has ended. With another rule, we would take other steps."""


def race(name, arguments, folder):
    config = config_of(name)
    write_corpora(folder, config, arguments.steps, math.ceil((arguments.inputs or 4800) / config["max_seqs"]))
    checkpoints, exported, converted, output = (folder / x for x in ("trained", "exported", "converted", "found.py"))
    trained(rnnframe_command([]), checkpoints)
    if arguments.peer:
        export = [sys.executable, ROOT / "tools" / "export_model.py", CONFIG, exported, "--model"]
        completed([*export, "++load", checkpoints / "model.003"])
        completed([arguments.peer, PEER, "convert", CONFIG, converted, exported / "weights.safetensors"])
    for _ in range(arguments.runs):
        figures = {}
        for precision in arguments.precision:
            ours, settings = OURS_IN[precision]
            figures[ours] = searched(rnnframe_command([*LIKE_THE_PEER, *settings, *arguments.set]), checkpoints, output)
            if arguments.peer:
                command = [arguments.peer, PEER, "search", CONFIG, converted, precision, output]
                figures[f"CTranslate2 {precision}"] = search_figures(command, output)
        yield figures
