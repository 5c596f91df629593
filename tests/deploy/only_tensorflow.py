"""Uses an export as a program would that has only TensorFlow: FOLDER INPUTS.npz RESULTS.npz"""

import json
import sys
from pathlib import Path

sys.modules["rnnframe"] = None  # importing it now fails

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

folder, inputs, results = sys.argv[1:]
description = json.loads(Path(folder, "rnnframe.json").read_text(encoding="utf-8"))
model = tf.saved_model.load(folder)


def call(name, values):
    keys = description["signatures"][name]["inputs"]
    return dict(model.signatures[name](**{key: tf.constant(values[key]) for key in keys}))


batch = dict(np.load(inputs))
found = {f"{name} {key}": x for name in ("forward", "search") for key, x in call(name, batch).items()}

values = call("start", batch)
state_keys = description["signatures"]["feed"]["outputs"]
values |= {key: tf.gather(values[key], [2, 0, 2]) for key in state_keys}
for labels in ([1, 2, 3], [2, 2, 1]):
    values |= call("step", values)
    values |= call("feed", values | {"labels": np.array(labels, np.int32)})
np.savez(results, log_probs=call("step", values)["log_probs"], **found)
