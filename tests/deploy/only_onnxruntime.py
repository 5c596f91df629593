"""Uses an ONNX export as a program would that has only ONNX Runtime: FOLDER INPUTS.npz, for any number of pairs.

It prints, as JSON, the beams of a search over `start`, `step` and `feed`, or else the results of `forward`.
"""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

sys.modules["rnnframe"] = sys.modules["tensorflow"] = sys.modules["onnx"] = None  # Importing them now fails.

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402


class Export:
    def __init__(self, folder):
        self.description = json.loads(Path(folder, "rnnframe.json").read_text(encoding="utf-8"))
        self.sessions = {x: onnxruntime.InferenceSession(f"{folder}/{x}.onnx") for x in self.description["signatures"]}
        self.options = SimpleNamespace(**self.description.get("decoder", {}).get("options", {}))

    def call(self, name, values):
        session = self.sessions[name]
        results = session.run(None, {key: values[key] for key in self.description["signatures"][name]["inputs"]})
        return {x.name.removesuffix("__next"): result for x, result in zip(session.get_outputs(), results, strict=True)}

    def start(self, batch):
        values = self.call("start", batch)
        return values, {key: values[key] for key in self.description["signatures"]["feed"]["outputs"]}

    def step(self, encoded, state):
        state = self.call("step", encoded | state)
        return state.pop("log_probs"), state

    def feed(self, encoded, state, labels):
        return self.call("feed", encoded | state | {"labels": np.array(labels, np.int32)})

    def select(self, state, rows):
        return {key: value[rows] for key, value in state.items()}


beam_search = runpy.run_path(Path(__file__).parents[2] / "demos/numpy_beam_search.py")["beam_search"]
found = []
for folder, inputs in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    export, batch = Export(folder), dict(np.load(inputs))
    if "step" in export.sessions:
        found.append([[(each.labels, each.score) for each in beam] for beam in beam_search(export, batch)])
    else:
        found.append({key: value.tolist() for key, value in export.call("forward", batch).items()})
print(json.dumps(found))
