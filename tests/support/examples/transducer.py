"""The transducer's search, which outside search gives the target."""

from tests.support.examples.frames import JOINT
from tests.support.examples.shapes import layer, net

_PARTS = {"encoder": "frames", "labels": "started", "prediction": "prefixes", "target": "classes"}
EXAMPLES = {
    "transducer_decode": [
        net("transducer_decode", "probs", JOINT | {"probs": layer("softmax", "joint", n_out=5)}, **_PARTS)
    ]
}
