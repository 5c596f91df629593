"""Small configs, and ways to run the command line on them."""

import contextlib
import dataclasses
import io
import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np

from rnnframe.cli import main
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.checkpoints.history import read_history

FOLDER = """
import os
here = os.path.dirname(__file__)
model = f"{here}/model"
"""

FRAMES = """
import numpy as np

def corpus(count, seed):
    random = np.random.default_rng(seed)
    data = [random.normal(size=(random.integers(2, 7), 3)).astype("float32") for _ in range(count)]
    columns = {"data": data, "classes": [frames.argmax(1) for frames in data]}
    return {"class": "ArrayDataset", "data": columns, "labels": {"classes": ["x", "y", "z"]}}

train, dev = corpus(13, 1), corpus(5, 2)
network = {
    "hidden": {"class": "linear", "from": "data", "n_out": 4, "activation": "tanh"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
batching = "random"
max_seqs = 3
optimizer = "adam"
learning_rate = 0.05
num_epochs = 2
"""
"""Labels each frame with its largest feature. An epoch has five steps."""

SPELLING = """
train = dev = search_data = {"class": "TextPairsDataset", "file": f"{here}/words.tsv"}
step = {
    "mixed": {"class": "linear", "from": ["prev:embedded", "base:summary"], "n_out": 24, "activation": "tanh"},
    "probs": {"class": "softmax", "from": "mixed", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 3, "initial_output": 0},
    "embedded": {"class": "linear", "from": "output", "n_out": 8, "activation": None, "initial_output": 0},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "letters": {"class": "linear", "from": "data", "n_out": 8, "activation": None},
    "summary": {"class": "reduce", "from": "letters", "mode": "sum", "axes": "T"},
    "output": {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": 6},
    "best": {"class": "decide", "from": "output", "target": "classes"},
}
search_output_layer = "best"
max_seqs = 2
optimizer = "adam"
learning_rate = 0.03
num_epochs = 30
save_interval = 15
"""
"""Learns `WORDS` by heart."""
WORDS = {"cat": "K AE T", "at": "AE T", "stack": "S T AE K", "ask": "AE S K", "é": "EY"}


@dataclasses.dataclass
class Output:
    out: str
    err: str


class Project:
    """A config in a folder of its own, which also takes the model."""

    def __init__(self, folder, *parts):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = self.folder / "config.py"
        self.config.write_text("\n".join([FOLDER, *parts, ""]), encoding="utf-8")
        (self.folder / "words.tsv").write_text("".join(f"{k}\t{v}\n" for k, v in WORDS.items()), encoding="utf-8")

    def arguments(self, **overrides):
        return [str(self.config), *(word for key, value in overrides.items() for word in (f"++{key}", str(value)))]

    def run(self, status=0, **overrides):
        """In this process."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            found = main(self.arguments(**overrides))
        output = Output(out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
        assert found == status, output
        return output

    def error(self, **overrides):
        """The one line with which a run fails."""
        (line,) = (line for line in self.run(1, **overrides).err.splitlines() if not line.startswith("warning: "))
        return line

    def start(self, environment=None, output="log", **overrides):
        """In a process of its own, forked from one that has imported TensorFlow."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tensorflow", "rnnframe.engine.training.trainer"])
        arguments = (self.arguments(**overrides), environment or {}, self.folder / output)
        process = context.Process(target=_run_alone, args=arguments, daemon=True)
        process.start()
        return process

    def weights(self, epoch):
        return read_checkpoint(f"{self.folder}/model.{epoch:03d}")

    def history(self):
        return read_history(f"{self.folder}/model.scores")

    def epochs(self):
        return sorted(int(path.name.split(".")[1]) for path in self.folder.glob("model.*.index"))


def _run_alone(arguments, environment, log):
    os.environ.update(environment, no_grpc_proxy="localhost")  # workers must meet even where a proxy is set
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(main(arguments))


def exit_code(process):
    process.join(180)
    code = process.exitcode
    process.kill()
    return code


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_same_weights(found, wanted, tolerance=0.0):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=tolerance, err_msg=name)
