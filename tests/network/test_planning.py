"""Planning: one short message for a mistake, cycles in any order, linear work, and no TensorFlow."""

import itertools
import subprocess
import sys

import pytest

from rnnframe import ConfigError, DataError, Dim, Layer
from rnnframe.network import Mode
from rnnframe.tensor import BATCH
from tests.support import families
from tests.support.families import add, copy, linear, loop, lstm, subnetwork
from tests.support.running import EXTERN_DATA, Runner, assert_close, make_batch, plan_of


def message_of(network, **settings):
    with pytest.raises(ConfigError) as caught:
        plan_of(network, **settings)
    assert len(str(caught.value).splitlines()) < 15
    return str(caught.value)


def test_a_wrong_size_in_a_long_loop_gives_one_error_with_both_shapes():
    unit = {f"layer{index}": linear(f"layer{index - 1}", 6) for index in range(1, 20)}
    unit |= {"layer0": linear(["data:source", "prev:output"], 7), "output": copy("layer19")}
    unit["layer3"] = add("layer2", "layer0")
    message = message_of({"output": loop(unit)})
    assert message.startswith("layer 'output/layer3': ")
    assert "[B, 6]" in message and "[B, 7]" in message


def test_a_cycle_gets_the_same_shapes_in_any_order():
    unit = {"a": add("b", "prev:a"), "b": linear("data:source", 3), "c": add("prev:c", "a"), "output": copy(["a", "c"])}
    for names in itertools.permutations(unit):
        plan = plan_of({"output": loop({name: unit[name] for name in names})}, layers=["output", "output/a"])
        assert [str(template) for template in plan.outputs.values()] == ["[B, T, 6]", "[B, T, 3]"]


def test_a_cycle_that_nothing_decides_is_listed_with_its_cure():
    unit = {"a": add("prev:a", "prev:output"), "output": copy("a")}
    message = message_of({"output": loop(unit)})
    assert all(word in message for word in ("'output/a'", "'output/output'", "'n_out'", "'out_type'"))
    unit["a"]["n_out"] = 3
    assert str(plan_of({"output": loop(unit)}).outputs["output"]) == "[B, T, 3]"


def test_the_work_grows_linearly_with_diamonds_and_subnetworks(monkeypatch):
    calls = []
    for method in ("replan", "guess"):
        original = getattr(Layer, method)
        monkeypatch.setattr(Layer, method, lambda *given, original=original: calls.append(1) or original(*given))

    def work(size):
        unit, last = {}, "prev:output"
        for index in range(size // 4):
            inner = subnetwork({"output": subnetwork({"output": add("data", "prev:output")})}, last)
            unit |= {f"left{index}": linear([last, "data:source"], 4), f"right{index}": inner}
            unit |= {f"both{index}": add(f"left{index}", f"right{index}", f"prev:both{index}")}
            unit[last := f"next{index}"] = copy(f"both{index}")
        calls.clear()
        plan_of({"output": loop(unit | {"output": copy(last)})})
        return len(calls)

    counts = [work(size) for size in (25, 50, 100, 200)]
    assert all(1.8 < larger / smaller < 2.3 for smaller, larger in itertools.pairwise(counts)), counts


def test_long_chains_and_deep_nests_need_no_recursion():
    chain = {f"layer{index}": copy(f"layer{index - 1}" if index else "data") for index in range(2000)}
    chain["output"] = copy("layer1999", loss="mse", target="data")
    in_loop = chain | {"layer0": add("data:source", "prev:output")}
    assert str(plan_of({"output": loop(in_loop)}).outputs["output"]) == "[B, T, 6]"
    for _ in range(10):
        chain = {"output": subnetwork(chain)}
    batch = make_batch(frames=[3])
    assert_close(Runner(chain, Mode.FORWARD, eager=True).outputs(batch)["output"].values, batch["data"][0][:, :3])


def test_a_network_that_holds_itself_is_refused():
    network = {}
    network["output"] = subnetwork(network)
    assert "nested more than" in message_of(network)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"class": "linaer"}, "unknown layer class 'linaer'. Did you mean 'linear'?"),
        (linear("data", 3, with_bais=False), "unknown option 'with_bais'. Did you mean 'with_bias'?"),
        (linear("data", 3, dropuot=0.1), "Did you mean 'dropout'?"),
        (linear("encodr", 3), "unknown layer 'encodr'. Did you mean 'encoder'?"),
        (linear("data:lables", 3), "unknown data key 'lables'. Did you mean 'labels'?"),
        (linear("data", 5, loss="ce", target="lables"), "Did you mean 'labels'?"),
        (linear("data", 3, "reul"), "unknown activation 'reul'. Did you mean 'relu'?"),
        (linear("data", 3, loss="mes"), "unknown loss 'mes'. Did you mean 'mse'?"),
        (linear("data", 4, loss="ce", loss_opts={"label_smothing": 0.1}), "Did you mean 'label_smoothing'?"),
        (linear("data", 3, forward_weights_init="glorot_unifrom"), "Did you mean 'glorot_uniform'?"),
        (linear("data", "three"), "option 'n_out' must be an integer or None, not 'three'"),
        (linear("data", 3, dropout=1.5), "'dropout' must be at most 1"),
        (linear("data", 3, dropout=0.1, dropout_noise_shape=(1, 3)), "one entry for each axis of [B, T, 6]"),
        (linear("data", 3, loss="ce", target="labels"), "expected 5 outputs for the target [B, T] of 5 labels"),
        (linear("data", None), "option 'n_out' is required"),
        (linear("prev:output", 3), "can only be read in the unit of a 'rec' layer"),
        (linear("base:data", 3), "reads from an outer network, but there is none"),
        (lstm("data", unit="nativlstm2"), "unknown unit 'nativlstm2'. Did you mean 'nativelstm2'?"),
        (lstm("data", unit_opts={"forget_bais": 1}), "Did you mean 'forget_bias'?"),
        (lstm("data", initial_state="keep_over_epoch"), "would make a result depend on the batch before"),
        (copy("encoder/state"), "Choose from: c, h"),
        (copy("data", n_out=5), "expected 5 features"),
        (copy(["data", "data:labels"]), "only features can be concatenated"),
        (loop({"output": copy("encoder")}), "Did you mean 'base:encoder'?"),
        (loop({"outptu": copy("data:source")}), "unknown layer 'output'. Did you mean 'outptu'?"),
        (loop({"output": linear("prev:output", 3)}, []), "nothing decides the number of steps"),
        (loop({"output": copy("data:source")}, "data:vector"), "expected a time axis, found [B, 6]"),
        (loop({"output": add("data:source", "prev:output", initial_output="base:encoder")}), "expected an initial"),
        (loop({"output": add("data:source", "prev:output", initial_output=[1, 2])}), "expected an initial"),
        (loop({"output": add("data:source", "prev:output", initial_output="data:source")}), "outside the loop"),
        (loop({"output": lstm("data:source", 6, initial_state="data:source")}), "outside the loop"),
        ("linear", "expected a dict with the key 'class', found 'linear'"),
    ],
)
def test_a_mistake_names_its_layer_and_the_nearest_valid_name(layer, expected):
    message = message_of({"encoder": lstm("data"), "output": layer})
    assert message.startswith("layer 'output")
    assert expected in message


def test_layers_in_a_circle_are_named():
    assert "only a 'rec' layer can hold a cycle" in message_of({"a": linear("output", 3), "output": linear("a", 3)})
    assert "through 'prev:'" in message_of({"output": loop({"output": add("data:source", "output")})})


def test_axes_that_the_user_named_are_not_matched_by_their_size():
    extern_data = {key: {"dims": [BATCH, Dim.spatial(key, 5)]} for key in ("a", "b")}
    assert "[B, a=5]" in message_of({"output": add("data:a", "data:b")}, extern_data=extern_data)
    outer = {"output": add("data:a", "data:b", allow_broadcast_all_sources=True)}
    assert plan_of(outer, extern_data=extern_data).outputs["output"].shape == (5, 5)
    plain = {"a": linear("data", 5), "b": linear("data", 5), "output": add("a", "b")}
    assert str(plan_of(plain).outputs["output"]) == "[B, T, 5]"


def test_time_axes_that_the_user_named_are_never_paired():
    times = {key: {"dim": 2, "same_dim_tags_as": {"t": Dim.spatial("time")}} for key in ("a", "b")}
    assert "unrelated axes" in message_of({"output": add("data:a", "data:b")}, extern_data=times)


def test_paired_time_axes_are_checked_in_each_batch():
    run = Runner({"output": add("data", "data:other")}, Mode.FORWARD, eager=True)
    with pytest.raises(DataError, match=r"layer 'output' pairs .* 'second' has the lengths [45] in .* [45] in"):
        run.program.feed(make_batch(frames=(3, 4), others=(3, 5)), ["first", "second"])


def test_only_what_the_outputs_and_losses_need_is_built():
    network = {"output": linear("data", 2), "unused": {"class": "nonsense"}, "side": linear("data", 5, loss="as_is")}
    assert set(plan_of(network).params) == {"output/W", "output/b", "side/W", "side/b"}


def test_planning_does_not_import_tensorflow():
    code = (
        "import sys; from rnnframe import Model; from rnnframe.network import Mode, Network\n"
        f"network = Network({families.attention()!r}, {{'data': {{'dim': 6}}, 'classes': {EXTERN_DATA['classes']}}})\n"
        "print([len(network.plan(mode, ['output']).params) for mode in Mode], 'tensorflow' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    count = len(plan_of(families.attention()).params)
    assert printed.strip() == f"{[count] * 4} False"


@pytest.mark.parametrize(("flag", "params"), [(True, {"output/W", "output/b"}), (False, set())])
def test_a_constant_condition_builds_only_its_branch(flag, params):
    branches = {"true_layer": linear("data", 2), "false_layer": "data"}
    plan = plan_of(
        {"output": {"class": "cond", "condition": {"class": "constant", "value": flag}, **branches}}, Mode.FORWARD
    )
    assert (set(plan.params), plan.outputs["output"].dim) == (params, 2 if flag else 6)


@pytest.mark.parametrize(
    ("unit", "sources", "name"),
    [
        ("gru", ["data:source"], "rec/initial_var"),
        ("gru", ["data:source", "prev:output"], "initial_var"),
        ("lstm", ["data:source", "prev:output"], "initial_c"),
    ],
)
def test_a_learnt_first_state_has_the_name_that_returnn_gives_it(unit, sources, name):
    network = {"output": loop({"output": lstm(sources, unit=unit, initial_state="var")})}
    assert f"output/rec/output/{name}" in plan_of(network).params


def test_the_option_batch_norm_of_a_rec_layer_keeps_its_parameters_beside_the_units():
    assert "output/rec/batch_norm/v2_mean" in plan_of({"output": lstm("data", batch_norm={"param_version": 2})}).params


@pytest.mark.parametrize("layer", [{"class": "window", "window_size": 3}, {"class": "slice_nd", "size": 3}])
def test_a_new_last_axis_becomes_the_feature_as_in_returnn(layer):
    network = {"weights": {"class": "softmax_over_spatial"}, "output": layer | {"from": "weights"}}
    assert plan_of(network).outputs["output"].dim == 3


@pytest.mark.parametrize(("version", "shape"), [(13, (4,)), (14, (4, 4))])
def test_dot_pairs_axes_by_their_size_only_in_older_versions(version, shape):
    network = {"a": linear("data", 4), "b": linear("data", 4)}
    network["output"] = {"class": "dot", "from": ["a", "b"], "reduce": "T"}
    assert plan_of(network, behavior_version=version).outputs["output"].shape == shape


def test_a_data_key_without_its_prefix_gets_the_hint():
    assert "Did you mean 'data:classes'?" in message_of({"output": linear("classes", 3)})


def test_swapped_letters_get_the_name_with_those_letters():
    network = {"adam": linear("data", 3), "adamax": linear("data", 3), "output": linear("adma", 3)}
    assert "Did you mean 'adam'?" in message_of(network)
