#!/usr/bin/env python3
"""Record what RETURNN computes for small networks. tests/fixtures/returnn/README.md describes the files."""

import argparse
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
CONFIG = "network.config"


def run(program: list[str], folder: Path, **settings: object) -> None:
    words = [word for key, value in settings.items() for word in (f"++{key}", str(value))]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "DISABLE_CUDA": "1"}
    done = subprocess.run([*program, CONFIG, *words], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        # Tracebacks quote RETURNN's source, which its licence keeps out of this project, so only the error is shown.
        output = re.sub(r"\x1b\[[\d;]*m", "", done.stdout + done.stderr)
        errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", output, re.MULTILINE) or [f"status {done.returncode}"]
        sys.exit(f"{folder.name}: {' '.join([*program, CONFIG, *words])} failed: {errors[-1]}")


def read_outputs(path: Path) -> dict[str, list]:
    with h5py.File(path) as file:
        sequences = np.split(file["inputs"][:].astype(float).round(7), np.cumsum(file["seqLengths"][:-1, 0]))
        return {tag: values.tolist() for tag, values in sorted(zip(file["seqTags"].asstr(), sequences, strict=True))}


def read_beams(path: Path) -> dict[str, list]:
    beams = eval(path.read_text(encoding="utf-8"), {"np": np})
    return {tag: [[round(float(score), 7), text] for score, text in beam] for tag, beam in sorted(beams.items())}


def write_json(path: Path, by_tag: dict[str, list]) -> None:
    lines = ",\n".join(f"{json.dumps(tag)}: {json.dumps(values)}" for tag, values in by_tag.items())
    path.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def record(returnn: list[str], case: Path, scratch: Path) -> None:
    """Works on a copy and with relative paths, so that a failure changes nothing and no file names this machine."""
    folder = shutil.copytree(case.parent, scratch / "cases") / case.name
    for old in [*folder.glob("returnn.*"), *folder.glob("start.*")]:
        old.unlink()
    config = runpy.run_path(str(folder / CONFIG))
    run([sys.executable, str(ROOT / "rnn.py")], folder, model="start", num_epochs=1, eager=True)
    (folder / "start.001.meta").touch()  # RETURNN recognises a checkpoint by this file, but does not read it.
    run(returnn, folder, model="returnn", import_model_train_epoch1="start.001", learning_rate_file="returnn.scores")
    last = f"returnn.{config['num_epochs']:03d}"
    if "forward_output_layer" in config:
        options = {"output_file": "outputs.hdf", "forward_batch_size": config["batch_size"]}
        run(returnn, folder, task="forward", load=last, eval="config:dev", **options)
        write_json(folder / "returnn.forward.json", read_outputs(folder / "outputs.hdf"))
    if "search_output_layer" in config:
        # RETURNN's scores depend on the other sequences of a batch, so each sequence is searched alone.
        options = {"search_output_file": "beams.py", "search_output_file_format": "py", "search_do_eval": 0}
        run(returnn, folder, task="search", load=last, search_data="config:dev", max_seqs=1, **options)
        write_json(folder / "returnn.search.json", read_beams(folder / "beams.py"))
    checkpoints = [f"{name}.{part}" for name in ("start.001", last) for part in ("index", "data-*")]
    for pattern in (*checkpoints, "returnn.scores", "returnn.*.json"):
        for path in folder.glob(pattern):
            shutil.copy(path, case)
    print(f"recorded {case.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has RETURNN and TensorFlow")
    parser.add_argument("cases", nargs="+", type=Path, help=f"folders that each hold a {CONFIG}")
    arguments = parser.parse_args()
    python = shutil.which(arguments.python) or parser.error(f"{arguments.python} is not a program")
    for case in arguments.cases:
        if not (case / CONFIG).is_file():
            parser.error(f"{case} holds no {CONFIG}")
        with tempfile.TemporaryDirectory() as scratch:
            record([os.path.abspath(python), "-m", "returnn"], case.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
