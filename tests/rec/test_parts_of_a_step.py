"""What a step reads of a masked unit, of relative positions and of random numbers, against another way to run it."""

import pytest

from rnnframe.network import Mode
from rnnframe.tensor.dim import BATCH as BATCH_DIM
from rnnframe.tensor.dim import SINGLE_STEP
from tests.support.examples.shapes import LABELS, OTHER, layer, net
from tests.support.families import loop, self_attention
from tests.support.plain_search import toy_network
from tests.support.running import PLAIN, Runner, assert_close, make_batch, plan_of

BATCH = make_batch(frames=(5, 3), others=(4, 4))


def masked_part(source):
    unit = {"doubled": layer("eval", eval="source(0) * 2"), "output": layer("activation", "doubled", activation="tanh")}
    return {
        "mask": layer("compare", LABELS, kind="greater", value=1),
        "kept": layer("masked_computation", source, mask="mask", unit=layer("subnetwork", subnetwork=unit)),
    }


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN], ids=["fast", "plain"])
def test_a_layer_of_a_masked_unit_keeps_its_value_over_skipped_steps(settings):
    network = net("unmask", "kept/doubled", masked_part("data"), mask="mask")
    network["steps"] = layer("rec", unit=net("copy", "kept/doubled", masked_part("data:source")))
    found = Runner(network, Mode.FORWARD, ["output", "steps"], **settings).outputs(BATCH)
    assert found["output"].values.any()
    assert_close(found["steps"].values, found["output"].values)


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN], ids=["fast", "plain"])
def test_a_single_query_has_the_position_of_its_step(settings):
    options = {"n_out": 2, "fixed": True, "clipping": 2}
    step = net("relative_positional_encoding", f"base:{OTHER}", query_spatial_dim=SINGLE_STEP, **options)
    network = net("relative_positional_encoding", **options) | {"steps": layer("rec", unit=step)}
    found = Runner(network, Mode.FORWARD, ["output", "steps"], **settings).outputs(BATCH)
    assert_close(found["steps"].values[0, :5, :4], found["output"].values[:5, :4])


def test_self_attention_in_a_loop_warns_that_it_looks_only_back():
    with pytest.warns(UserWarning, match="attends to no later step"):
        plan_of({"output": loop({"output": self_attention("data:source")}, "data")})


def test_random_numbers_of_a_loop_inside_a_search_do_not_depend_on_optimisation():
    noise = {"class": "random", "shape": [BATCH_DIM, 5], "distribution": "normal"}
    network = toy_network(
        {
            "frames": loop(
                {"noise": noise, "output": layer("combine", ["noise", "base:state"], kind="add")}, "base:data"
            ),
            "summed": layer("reduce", "frames", mode="sum", axes="T"),
            "prob": layer("softmax", "summed", n_out=4),
        },
        max_seq_len=2,
    )
    fast, plain = (Runner(network, Mode.SEARCH, **each).outputs(BATCH)["output"] for each in ({"eager": True}, PLAIN))
    assert_close(fast.log_probs, plain.log_probs)


def test_samples_of_a_search_inside_a_loop_do_not_depend_on_optimisation():
    state = layer("linear", ["embedding", "prev:state", "base:base:data:vector"], n_out=5, activation="tanh")
    search = toy_network({"state": state}, choice={"beam_size": 1, "random_sample_scale": 1.0}, max_seq_len=3)
    unit = {
        "search": search["output"],
        "best": layer("decide", "search"),
        "embedded": layer("linear", "best", n_out=2, activation=None),
        "output": layer("reduce", "embedded", mode="sum", axes="T"),
    }
    for reads_frame in (True, False):
        state["from"] = ["embedding", "prev:state", "base:data:source" if reads_frame else "base:base:data:vector"]
        runners = (Runner({"output": loop(unit, "data")}, Mode.SEARCH, **each) for each in ({"eager": True}, PLAIN))
        fast, plain = (runner.outputs(BATCH)["output"].values for runner in runners)
        assert_close(fast, plain)


def test_random_numbers_of_a_search_are_the_same_under_xla():
    noise = {"class": "random", "shape": [BATCH_DIM, 5], "distribution": "normal"}
    network = toy_network({"noise": noise, "prob": layer("softmax", ["state", "noise"], n_out=4)}, max_seq_len=3)
    compiled, plain = (Runner(network, Mode.SEARCH, **each).outputs(BATCH) for each in ({"jit_compile": True}, PLAIN))
    assert_close(compiled["output"].log_probs, plain["output"].log_probs)
