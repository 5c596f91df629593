import numpy as np
import pytest

from rnnframe.core.activations import Activation
from rnnframe.network import Mode
from tests.support.running import Runner, assert_close, make_batch

X = np.array([0.5, 2.0], "float32")


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("1 - 2*tanh", 1 - 2 * np.tanh(X)),
        ("1-square+exp-abs", 1 - X**2 + np.exp(X) - X),
        ("8/square/2", 4 / X**2),
        ("-1e-1 + square * -2", -0.1 - 2 * X**2),
    ],
)
def test_operators_have_their_usual_order(spelling, expected):
    assert_close(Activation(spelling)(X), expected)


def test_a_softmax_over_a_varying_axis_leaves_out_its_padding():
    energy = {"class": "dot", "from": ["data", "data:other"], "red1": "F", "red2": "F", "var1": "T", "var2": "T"}
    network = {"energy": energy, "output": {"class": "activation", "from": "energy", "activation": "softmax"}}
    batch = make_batch()
    found = Runner(network, Mode.FORWARD, eager=True).outputs(batch)["output"].values
    for row, (frames, length, others, count) in enumerate(zip(*batch["data"], *batch["other"], strict=True)):
        weights = np.exp(frames[:length] @ others[:count].T)
        assert_close(found[row, :length, :count], weights / weights.sum(1, keepdims=True))
