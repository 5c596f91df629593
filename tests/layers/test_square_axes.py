import numpy as np
import pytest

from rnnframe import Model

SIDES = ["except_batch:1", "except_batch:2"]


@pytest.mark.parametrize(
    "layer",
    [
        {"class": "conv", "filter_size": (1, 3, 3), "padding": "valid", "n_out": 2, "activation": None},
        {"class": "pool", "mode": "max", "pool_size": (1, 2, 2)},
        {"class": "pad", "axes": SIDES, "padding": (1, 1)},
        {"class": "tile", "multiples": dict.fromkeys(SIDES, 2)},
    ],
    ids=lambda layer: layer["class"],
)
def test_the_sides_of_a_resized_square_stay_apart(layer):
    network = {"a": {**layer, "from": "data"}, "output": {"class": "combine", "kind": "add", "from": ["a", "a"]}}
    batch = {"data": (np.random.default_rng(0).normal(size=(2, 3, 6, 6, 2)), [3, 3])}
    found = Model(network, {"data": {"shape": (None, 6, 6, 2)}}, eager=True).forward(batch, ["a", "output"])
    np.testing.assert_allclose(found["output"].values, 2 * found["a"].values)
