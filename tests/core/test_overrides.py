"""What a subclass of a built-in layer overrides holds in every kind of loop, and for the layers that read it."""

import numpy as np
import pytest
import tensorflow as tf

from rnnframe import ConfigError, Data, RecLayer, register_layer_class
from rnnframe.core.registry import LAYERS
from rnnframe.network import Mode
from rnnframe.registry import own_classes
from tests.support.families import linear, loop
from tests.support.running import PLAIN, Runner, assert_close, assert_same, make_batch, plan_of

BATCH = make_batch()
WITH_STATE = {
    "cumsum": {"class": "cumsum", "from": "data:source"},
    "window": {"class": "window", "from": "data:source", "window_size": 3, "window_right": 0},
    "index": {"class": "range_in_axis", "from": "data:source", "axis": "T"},
    "position": {"class": "positional_encoding", "from": "data:source"},
    "lstm": {"class": "rnn_cell", "from": "data:source", "unit": "lstm", "n_out": 2},
    "attention": {
        "class": "self_attention",
        "from": "data:source",
        "n_out": 2,
        "total_key_dim": 2,
        "num_heads": 1,
        "attention_left_only": True,
    },
}


@pytest.fixture(autouse=True)
def _classes_stay_in_this_test():
    with own_classes({}):
        yield


def derived(entry, **members):
    """The entry with a subclass of its class, which has these members."""
    name = f"derived_{entry['class']}"
    register_layer_class(type("Derived", (LAYERS[entry["class"]],), {"layer_class": name, **members}))
    return entry | {"class": name}


def followed_by(function, entry):
    """The entry with a subclass whose `call` applies `function` to what its parent computes."""
    parent = LAYERS[entry["class"]]

    def call(self, run):
        result = parent.call(self, run)
        return result.with_placeholder(function(result.placeholder)) if isinstance(result, Data) else function(result)

    return derived(entry, call=call)


def outputs_in_loop(unit, as_loop=lambda entry: entry, **settings):
    network = {"output": as_loop(loop({"output": {"class": "copy", "from": "data:source"}, **unit}))}
    run = Runner(network, Mode.FORWARD, [f"output/{name}" for name in unit], **{"eager": True, **settings})
    return {name: result.values for name, result in run.outputs(BATCH).items()}


def test_an_overridden_call_also_runs_where_the_parent_would_leave_the_loop():
    doubled = outputs_in_loop({name: followed_by(lambda x: 2 * x, entry) for name, entry in WITH_STATE.items()})
    for name, values in outputs_in_loop(WITH_STATE).items():
        assert_close(doubled[name], 2 * values, name)


def test_a_loop_that_changes_initial_values_changes_them_for_layers_that_leave_it():
    def create_state_var(self, name, initial_value=None, data_shape=None):
        shape = data_shape.shape
        counting = np.arange(1, np.prod(shape) + 1).reshape(shape) if None not in shape else None
        return RecLayer.create_state_var(self, name, counting, data_shape)

    def as_loop(entry):
        return derived(entry, create_state_var=create_state_var)

    unit = {name: entry for name, entry in WITH_STATE.items() if name != "attention"}  # Its cache starts empty.
    moved, plain = (outputs_in_loop(unit, as_loop, **settings) for settings in ({}, PLAIN))
    assert plain["output/index"][0, :3].tolist() == [1, 2, 3]
    for name in plain:
        assert_close(moved[name], plain[name], name)


def test_a_product_with_an_overridden_call_has_the_plain_loops_gradient():
    product = {"class": "dot", "from": ["base:encoder", "query"], "red1": "F", "red2": "F", "var1": "T", "var2": None}
    unit = {
        "query": linear(["data:source", "prev:output"], 3),
        "energy": followed_by(tf.tanh, product | {"add_var2_if_empty": False}),
        "summed": {"class": "reduce", "from": "energy", "mode": "sum", "axes": "T", "keep_dims": False},
        "output": {"class": "combine", "kind": "mul", "from": ["query", "summed"], "n_out": 3},
    }
    network = {"encoder": linear("data:other", 3), "output": loop(unit) | {"loss": "as_is"}}
    assert_same(Runner(network)(BATCH), Runner(network, **PLAIN)(BATCH))


@pytest.mark.parametrize("overriding", ["softmax", "copy"])
def test_a_loss_does_not_read_logits_from_before_an_overridden_call(overriding):
    network = {
        "softmax": {"class": "softmax", "from": "data", "n_out": 5},
        "copy": {"class": "copy", "from": "softmax", "loss": "ce", "target": "labels"},
    }
    network[overriding] = followed_by(lambda x: tf.fill(tf.shape(x), 0.2), network[overriding])
    outcome, _ = Runner(network, Mode.EVAL, (), eager=True)(BATCH)
    assert_close(outcome.losses["copy"], BATCH["labels"][1].sum() * np.log(5))


def test_a_cycle_is_not_planned_from_the_parents_guess_if_the_subclass_states_another_template():
    def get_out_data_from_opts(cls, name, sources, n_out, **options):
        return LAYERS["rnn_cell"].get_out_data_from_opts(name, sources, n_out=2 * n_out, **options)

    state = {"class": "rnn_cell", "from": "prev:output", "unit": "lstm", "n_out": 3}
    unit = {
        "state": derived(state, get_out_data_from_opts=classmethod(get_out_data_from_opts)),
        "both": {
            "class": "dot",
            "from": ["state", "data:source"],
            "red1": "F",
            "red2": "F",
            "var1": None,
            "var2": None,
        },
        "output": linear("both", 2),
    }
    assert plan_of({"output": loop(unit)}).params["output/rec/state/rec/W_re"].shape == (6, 24)


@pytest.mark.parametrize(
    ("entry", "member"),
    [
        ({"class": "combine", "kind": "eval", "eval": "source(0)"}, {"call": lambda self, run: run.input}),
        ({"class": "rec", "unit": "lstm", "n_out": 2}, {"first_state": lambda self, run: None}),
        ({"class": "rec", "unit": "lstm", "n_out": 2}, {"direction": -1}),
    ],
)
def test_an_override_is_refused_if_the_options_hand_the_layer_to_another_class(entry, member):
    with pytest.raises(ConfigError, match=f"layer 'output': .*{next(iter(member))}.* derive it from '(eval|rnn_cell)'"):
        plan_of({"output": derived(entry | {"from": "data"}, **member)})


def test_an_overridden_call_gets_one_batch_axis_where_its_parent_would_broadcast():
    def call(self, run):
        assert [len(source.dims) for source in run.sources] == [3, 2]
        return LAYERS["combine"].call(self, run)

    energy = {"class": "combine", "kind": "add", "from": ["base:encoder", "data:source"]}
    summed = {"class": "reduce", "from": "energy", "mode": "sum", "axes": "T", "keep_dims": False}

    def results(entry):
        network = {"encoder": linear("data:other", 6), "output": loop({"energy": entry, "output": summed})}
        return Runner(network, Mode.FORWARD, eager=True).outputs(BATCH)["output"].values

    assert_close(results(derived(energy, call=call)), results(energy))
