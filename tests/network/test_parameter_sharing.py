import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.network import Mode
from tests.support.families import linear, loop, lstm
from tests.support.running import PLAIN, Runner, assert_close, assert_same, make_batch, plan_of

BATCH = make_batch()
VECTORS = BATCH["vector"][0]


def test_a_map_shares_some_parameters_and_their_gradients_add_up():
    def network(**reuse):
        return {"first": linear("data:vector", 6, "tanh"), "output": linear("first", 6, loss="as_is", **reuse)}

    shared = Runner(network(reuse_params={"map": {"W": {"reuse_layer": "first"}, "b": None}}), eager=True)
    assert set(shared.params) == {"first/W", "first/b", "output/b"}
    outcome, grads = shared(BATCH)
    expected, apart = Runner(network(), params={"output/W": shared.params["first/W"]}, eager=True)(BATCH)
    assert_same(outcome, expected)
    assert_close(grads["first/W"], apart["first/W"] + apart["output/W"])


def test_a_function_derives_a_parameter_from_another_layers():
    def transposed(reuse_layer, **_):
        import tensorflow as tf

        return tf.transpose(reuse_layer.params["W"])

    tied = {"map": {"W": {"reuse_layer": "base:down", "custom": transposed}, "b": None}}
    unit = {"output": linear("hidden", 6, reuse_params=tied, loss="as_is"), "hidden": linear("prev:output", 2, "tanh")}
    network = {"down": linear("data", 2), "output": loop(unit)}
    run = Runner(network, layers=["output", "output/hidden"])
    outcome, grads = whole = run(BATCH)
    hidden, output = (outcome.outputs[name].values[1] for name in ("output/hidden", "output"))
    assert_close(output, hidden @ run.params["down/W"].T + run.params["output/rec/output/b"])
    assert np.abs(grads["down/W"]).min() > 0
    assert_same(Runner(network, layers=["output", "output/hidden"], **PLAIN)(BATCH), whole)


def test_a_subnetwork_lends_all_its_parameters():
    block = {"class": "subnetwork", "from": "data", "subnetwork": {"in": linear("data", 3), "output": lstm("in")}}
    run = Runner(
        {"first": block, "output": block | {"reuse_params": "first"}}, Mode.FORWARD, ["first", "output"], eager=True
    )
    assert all(name.startswith("first/") for name in run.params)
    assert_same(*run.outputs(BATCH).values())


def test_frozen_parameters_get_no_gradient_and_l2_counts_biases():
    network = {"first": linear("data:vector", 2, trainable=False), "output": linear("first", 2, loss="as_is", L2=0.1)}
    run = Runner(network, eager=True)
    outcome, grads = run(BATCH)
    assert set(grads) == {"output/W", "output/b"}
    assert_close(outcome.objective, outcome.losses["output"] + 0.1 * sum((run.params[x] ** 2).sum() for x in grads))
    assert_close(grads["output/b"], 3 + 0.2 * run.params["output/b"])


@pytest.mark.parametrize(
    ("reuse", "message"),
    [
        ("frist", "unknown layer 'frist'. Did you mean 'first'"),
        ("first", r"expected to reuse a 'W' of shape \(2, 2\), but 'first/W' has \(6, 2\)"),
        ({"map": {"w": "first"}}, "unknown parameter 'w'. Did you mean 'W'"),
        ({"reuse_layr": "first"}, "Did you mean 'reuse_layer'"),
        ("data", "which has no parameter 'W'"),
        ("output", "leads in a circle"),
    ],
)
def test_a_mistake_in_sharing(reuse, message):
    with pytest.raises(ConfigError, match=message):
        plan_of({"first": linear("data", 2), "output": linear("first", 2, reuse_params=reuse)})


def test_a_function_with_a_getter_keeps_the_layers_own_parameters():
    def network(custom):
        return {"output": linear("data:vector", 2, reuse_params={"custom": custom})}

    run = Runner(network(lambda getter, full_name, shape: 2 * getter(full_name, shape)), Mode.FORWARD, eager=True)
    assert_close(run.outputs(BATCH)["output"].values, 2 * (VECTORS @ run.params["output/W"] + run.params["output/b"]))
    with pytest.raises(ConfigError, match="'getter' cannot make the parameter 'other'"):
        Runner(network(lambda getter: getter("other")), Mode.FORWARD, eager=True)(BATCH)
