"""The loop over known lengths, against NumPy and against the plain loop."""

import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.network import Mode
from tests.support import families
from tests.support.families import add, copy, linear, loop, lstm
from tests.support.running import (
    PLAIN,
    Runner,
    assert_close,
    assert_independent_of_batch,
    assert_same,
    make_batch,
    plan_of,
)

BATCH = make_batch(frames=(3, 5, 0, 2), labels=(2, 1, 3, 0))
DATA = np.nan_to_num(BATCH["data"][0][:, :-1])
VALID = (np.arange(5) < BATCH["data"][1][:, None])[..., None]


def stepwise(network):
    (rec,) = (layer for layer in plan_of(network).layers if layer.path == "output")
    return [{layer.name for layer in stage.layers} for stage in rec.order.stages if stage.stepwise]


def test_only_the_layers_with_feedback_stay_in_the_loop():
    (names,) = stepwise(families.attention())
    assert {"state", "weights", "context"} <= names
    assert not names & {"embedding", "readout", "prob", "output"}
    assert stepwise(families.transformer()) == []


@pytest.mark.parametrize("family", ["attention", "transformer", "transducer"])
def test_each_family_gives_the_plain_loops_results_even_for_empty_sequences(family):
    network = getattr(families, family)()
    run = Runner(network, layers=["output/prob"])
    whole = run(BATCH)
    assert_same(whole, Runner(network, layers=["output/prob"], **PLAIN)(BATCH))
    assert_independent_of_batch(run, BATCH, whole)


def test_gradients_through_feedback_equal_finite_differences():
    run = Runner(families.attention(), eager=True)
    _, grads = run(BATCH)
    random = np.random.default_rng(0)
    direction = {name: random.normal(size=value.shape).astype(np.float32) * 1e-3 for name, value in grads.items()}

    def objective(sign):
        params = {name: value + sign * direction[name] for name, value in run.params.items()}
        return Runner(families.attention(), Mode.EVAL, params=params, eager=True)(BATCH)[0].objective

    slope = sum((grads[name] * direction[name]).sum() for name in grads)
    assert (objective(1) - objective(-1)) / 2 == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN])
@pytest.mark.parametrize("initial", [None, 1.5, "ones", "var", "apply(0)", "base:data:vector"])
def test_the_first_step_reads_the_initial_output(initial, settings):
    unit = {"own": linear("data:source", 6, initial_output=initial), "output": copy("prev:own")}
    run = Runner({"output": loop(unit)}, Mode.FORWARD, **settings)
    weights, bias = run.params["output/rec/own/W"], run.params["output/rec/own/b"]
    first = {None: 0, 1.5: 1.5, "ones": 1, "var": run.params.get("output/rec/own/init_own_var"), "apply(0)": bias}
    start = np.broadcast_to(first.get(initial, BATCH["vector"][0]), (4, 6))[:, None]
    expected = np.concatenate([start, DATA[:, :-1] @ weights + bias], 1) * VALID
    assert_close(run.outputs(BATCH)["output"].values, expected)


@pytest.mark.parametrize("settings", [{}, PLAIN])
def test_a_loop_within_a_loop(settings):
    inner = loop({"output": add("data:source", "prev:output", "base:data:source")}, "base:data:other")
    unit = {"inner": inner, "last": {"class": "reduce", "from": "inner", "mode": "sum", "axes": "T"}}
    found = Runner({"output": loop(unit | {"output": add("last", "prev:output")})}, Mode.FORWARD, **settings).outputs(
        BATCH
    )
    for row, (other, length) in enumerate(zip(*BATCH["other"], strict=True)):
        sums = [np.cumsum(other[:length] + frame, 0).sum(0) for frame in DATA[row]]
        assert_close(found["output"].values[row], np.cumsum(sums, 0) * VALID[row])


@pytest.mark.parametrize("ends", [False, True])
def test_an_axis_whose_length_differs_from_step_to_step_is_padded_with_zeros(ends):
    unit = {
        "output": {"class": "range_from_length", "from": "count", "dtype": "float32"},
        "count": add("data:source", "prev:count"),
        **({"end": {"class": "compare", "from": ":i", "value": 99}} if ends else {}),
    }
    network = {"counts": {"class": "reinterpret_data", "from": "data:labels", "set_sparse": False}}
    batch = {"labels": (np.array([[2, 0, 2], [1, 2, 0]]), np.array([3, 2]))}
    found = Runner(network | {"output": loop(unit, "counts")}, Mode.FORWARD).outputs(batch)["output"]
    assert_close(found.values, [[[0, 1, 0, 0], [0, 1, 0, 0], [0, 1, 2, 3]], [[0] * 4, [0, 1, 2, 0], [0] * 4]])


def test_masked_from_runs_the_unit_on_the_kept_labels_with_the_same_result():
    def network(**masking):
        result = families.transducer(**masking)
        unit = result["output"]["unit"]
        unit["history"] |= {"from": "output", "mask": "emitted"}
        unit["held"]["mask"] = "emitted"
        unit["joint"]["from"] = ["data:source", "prev:held"]
        return result | {"kept": {"class": "drop_blanks", "from": "data:labels", "blank_index": 0}}

    batch = make_batch()
    for mode, layers in ((Mode.TRAIN, ["output/prob"]), (Mode.SEARCH, ["output"])):
        expected = Runner(network(), mode, layers, **PLAIN)(batch)
        assert_same(Runner(network(masked_from="base:kept"), mode, layers, eager=True)(batch), expected)


@pytest.mark.parametrize("settings", [{"eager": True}, {}])
def test_a_masked_cache_grows_only_at_the_steps_that_count(settings):
    attention = families.self_attention("data", attention_left_only=True)

    def layers(source):
        flags = {"class": "compare", "from": "data:labels", "kind": "greater", "value": 1}
        kept = {"class": "masked_computation", "from": source, "mask": "flags", "unit": attention}
        return {"flags": flags, "kept": kept, "output": {"class": "unmask", "from": "kept", "mask": "flags"}}

    batch = make_batch()
    outside = Runner({"output": {"class": "subnetwork", "subnetwork": layers("data")}}, Mode.FORWARD, eager=True)
    assert_same(Runner({"output": loop(layers("data:source"))}, Mode.FORWARD, **settings)(batch), outside(batch))


def test_a_loop_without_back_propagation_passes_no_gradient():
    network = {
        "inner": loop({"output": lstm("data:source")}, back_prop=False),
        "output": linear("inner", 2, loss="as_is"),
    }
    _, grads = Runner(network, eager=True)(BATCH)
    assert {name for name, grad in grads.items() if grad.any()} == {"output/W", "output/b"}


def test_a_growing_value_cannot_leave_the_loop():
    with pytest.raises(ConfigError, match="grows with each step"):
        plan_of({"output": loop({"output": {"class": "cum_concat", "from": "data:source"}})})


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN])
def test_sums_and_masked_units_start_from_their_initial_output(settings):
    unit = {
        "output": {"class": "cumsum", "from": "data:source", "initial_output": 1.0},
        "late": {"class": "compare", "from": ":i", "kind": "greater", "value": 0},
        "held": {"class": "masked_computation", "mask": "late", "unit": {"class": "copy", "initial_output": 2.0}},
    }
    batch = make_batch(frames=[3])
    found = Runner({"output": loop(unit)}, Mode.FORWARD, ["output", "output/held"], **settings).outputs(batch)
    frames = batch["data"][0][0, :3]
    assert_close(found["output"].values[0], 1 + frames.cumsum(0))
    assert_close(found["output/held"].values[0], [[2] * 6, *frames[1:]])


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN])
def test_before_the_first_step_a_units_output_is_its_initial_state(settings):
    start = {"c": "ones", "h": "base:data:vector"}
    unit = {"state": lstm("data:source", 6, initial_state=start), "output": {"class": "copy", "from": "prev:state"}}
    batch = make_batch()
    found = Runner({"output": loop(unit)}, Mode.FORWARD, **settings).outputs(batch)["output"].values
    assert_close(found[:, 0], batch["vector"][0])


@pytest.mark.parametrize("outer", ["base:summary", "base:base:summary"])
def test_a_masked_unit_reads_other_layers_as_its_wrapper_does(outer):
    unit = {
        "summary": copy("data:source"),
        "always": {"class": "compare", "from": ":i", "kind": "greater_equal", "value": 0},
        "output": {"class": "masked_computation", "mask": "always", "unit": add("summary", outer)},
    }
    network = {"summary": copy("data:vector"), "output": loop(unit)}
    found = Runner(network, Mode.FORWARD, eager=True).outputs(BATCH)["output"]
    assert_close(found.values, VALID * (DATA + BATCH["vector"][0][:, None]))


@pytest.mark.parametrize(
    "unit",
    [
        linear(["data", "frame"], 3),
        {"class": "subnetwork", "subnetwork": {"output": linear(["data", "base:frame"], 3)}},
    ],
)
def test_masked_from_runs_step_by_step_if_the_unit_reads_the_loop(unit):
    def network(**masking):
        steps = {
            "frame": copy("data:source"),
            "flags": {"class": "compare", "from": "data:labels", "kind": "greater", "value": 1},
            "kept": {"class": "masked_computation", "from": "frame", "mask": "flags", "unit": unit, **masking},
            "output": {"class": "unmask", "from": "kept", "mask": "flags"},
        }
        return Runner({"output": loop(steps)}, Mode.FORWARD, eager=True)

    assert_same(network(masked_from="base:data:other")(BATCH), network()(BATCH))
