"""Values that are infinite or NaN only in padding, or only in the rows that XLA adds, reach no gradient."""

import numpy as np
import pytest

from tests.support.examples.shapes import layer
from tests.support.families import linear, loop
from tests.support.running import PLAIN, Runner, assert_independent_of_batch, assert_same, make_batch

BATCH = make_batch(frames=(5, 0, 1, 2, 3), others=(2, 1, 0, 3, 1))
INPUTS = {
    "hidden": linear("data", 4, "sigmoid"),
    "memory": linear("data:other", 4, "sigmoid"),
    "total": layer("reduce", "hidden", mode="sum", axes="T"),
    "ones": layer("eval", "hidden", eval="tf.ones_like(source(0))"),
    "flags": layer("seq_len_mask", "ones", mask_value=0),
    "valid": layer("compare", "flags", value=1.0),
    "masked": layer("seq_len_mask", "hidden", mask_value=-np.inf),
}


def code(expression, *sources):
    return layer("eval", list(sources), eval=expression)


def scored(layers):
    """Each of these layers is followed by a normalisation and a loss."""
    network = INPUTS | layers | {"output": layer("copy", "hidden")}
    for name in layers:
        network[f"{name}_normed"] = layer("layer_norm", name, epsilon=0.1)
        network[f"{name}_loss"] = linear(f"{name}_normed", 2, "tanh", loss="as_is")
    return network


HAZARDS = {
    "mask": layer("copy", "masked"),
    "large_mask": layer("seq_len_mask", "hidden", mask_value=-1e30),
    "activated_mask": layer("activation", "masked", activation="swish"),
    "product_with_mask": layer("combine", ["masked", "total"], kind="mul"),
    "switch": {"class": "switch", "condition": "valid", "true_from": "hidden", "false_from": np.nan},
    "chosen": code("tf.where(source(1), source(0), float('inf'))", "hidden", "valid"),
    "log_weights": layer("softmax_over_spatial", "hidden", log_space=True),
    "share": layer("combine", ["hidden", "total"], kind="truediv"),
    "root": code("tf.sqrt(source(1) - source(0) + 0.01)", "hidden", "total"),
    "in_steps": loop(
        {
            "share": layer("combine", ["base:memory", "data:source"], kind="truediv"),
            "output": layer("reduce", "share", mode="mean", axes="T"),
        },
        "hidden",
    ),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_gradients_do_not_depend_on_the_batch(name):
    assert_independent_of_batch(Runner(scored({name: HAZARDS[name]}), eager=True), BATCH)


def test_a_layer_that_asks_for_padding_still_gets_the_mask_value():
    lowest = layer("reduce", "copied", mode="min", axes="T", use_time_mask=False)
    found = Runner(INPUTS | {"copied": layer("copy", "masked"), "output": lowest}, eager=True).outputs(BATCH)
    assert np.isneginf(found["output"].values[1:]).all()


def test_xla_gives_the_gradients_of_the_plain_loop():
    query = {"query": linear(["data:source", "prev:output"], 4, "tanh")}
    inner_loop = loop({"output": linear(["data:source", "prev:output", "base:query"], 4, "tanh")}, "base:memory")
    layers = {
        "normed": layer("norm", "hidden", axes="T", epsilon=0.1),
        "peak": layer("reduce", "normed", mode="max", axes="T"),
        "own_peak": code("source(0) * tf.reduce_min(source(0), -1, keepdims=True)", "normed"),
        "tied": code("source(0) - tf.stop_gradient(source(0)) + [1.0, 2.0, 3.0, 4.0]", "hidden"),
        "tied_peak": layer("reduce", "tied", mode="min", axes="T"),
        "length": layer("length", "hidden", dtype="float32"),
        # The first logarithm is NaN after a sequence's end, and the second is infinite for an empty sequence.
        "countdown": loop(
            {
                "left": layer("combine", ["prev:left", "one"], kind="sub", initial_output="base:length"),
                "one": {"class": "constant", "value": 1.0},
                "output": code("tf.math.log((source(0) + 0.5) * source(1)) * source(1)", "left", "data:source"),
            },
            "hidden",
        ),
        "nested": loop(
            query | {"inner": inner_loop, "output": layer("reduce", "inner", mode="max", axes="T")}, "hidden"
        ),
    }
    length = {"length": layers.pop("length")}
    compiled = Runner(scored(layers) | length, jit_compile=True)
    assert compiled.program.compiled
    assert_same(compiled(BATCH), Runner(scored(layers) | length, **PLAIN)(BATCH))
