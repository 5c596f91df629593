import io
import json
import re

import numpy as np
import pytest
import tensorflow as tf

from rnnframe import ConfigError, Layer, Shape, blocks
from rnnframe.blocks import Linear, Placeholder, Recurrence, block, net_dict
from rnnframe.blocks.graph import mapped
from rnnframe.blocks.nesting import leaves
from rnnframe.blocks.writing import BEHAVIOR_VERSION
from rnnframe.core.registry import LAYERS
from rnnframe.network import Mode
from tests.support.composing import BATCH, INPUTS, computed, runner_of, sequences
from tests.support.registry import all_examples
from tests.support.running import Runner, assert_close, plan_of

DATA, OTHER, VECTOR = INPUTS["data"], INPUTS["other"], INPUTS["vector"]


def params_of(**values):
    return sorted(plan_of(net_dict(**values), layers=list(values)).params)


def test_a_chain_gives_a_plain_net_dict():
    assert json.loads(json.dumps(net_dict(output=Linear(4, activation="relu") >> blocks.Softmax(2)))) == {
        "linear": {"class": "linear", "from": "data", "n_out": 4, "activation": "relu"},
        "output": {"class": "softmax", "from": "linear", "n_out": 2},
    }


def test_functions_and_tuples_compose():
    chain = (lambda x: (x, 2 * x)) >> block(lambda a, b: a - b) >> (lambda x: 1 - x / np.float32(4))
    assert_close(computed(y=-(chain(VECTOR) ** 2))["y"], -((1 + BATCH["vector"][0] / 4) ** 2))


def test_an_operator_keeps_the_order_of_its_sides():
    found = computed(difference=3 * VECTOR - VECTOR, ratio=2 * VECTOR / VECTOR)
    assert_close([found["difference"], found["ratio"]], [2 * BATCH["vector"][0], np.full((3, 6), 2.0)])


def by_function():
    return block(lambda x: x + Linear(6)(Linear(3)(x)))


def by_placeholder():
    x = Placeholder()
    return x + Linear(6)(Linear(3)(x))


def by_chain():
    return Linear(3) >> Linear(6)


def by_capture():
    first = Linear(3)
    return block(lambda x: Linear(6)(first.clone()(x)))


def by_loop_on_a_placeholder():
    return Linear(6)(Recurrence(Linear(3, activation="tanh"))(Placeholder(["B", "T", 6])))


@pytest.mark.parametrize("make", [by_function, by_placeholder, by_chain, by_capture, by_loop_on_a_placeholder])
def test_applications_share_parameters_and_a_clone_does_not(make):
    twice = make()
    fresh = twice.clone()
    values = {"a": twice(DATA), "b": twice(DATA), "c": fresh(DATA), "d": fresh(DATA)}
    assert len(params_of(a=values["a"], b=values["b"])) == 4
    assert len(params_of(**values)) == 8
    found = computed(**values)
    assert_close(found["a"], found["b"])
    assert_close(found["c"], found["d"])
    assert not np.allclose(found["a"], found["c"])


def test_running_statistics_and_variables_are_shared_too():
    scaled = block(lambda x: Linear(6, batch_norm=True)(x) * blocks.ones(6, trainable=True))
    assert params_of(a=scaled(DATA)) == params_of(a=scaled(DATA), b=scaled(OTHER))


def test_a_function_of_placeholders_takes_them_in_the_order_of_their_making():
    x, y = Placeholder(name="x"), Placeholder(name="y")
    difference = -y + x
    assert_close(computed(z=difference(VECTOR * 3, VECTOR))["z"], 2 * BATCH["vector"][0])


def test_nested_arguments_are_kept_or_flattened():
    @block
    def nested(x, state):
        h, c = state
        return x + h * c

    flat = block(lambda x, h, c: x + h * c)
    found = computed(a=nested(VECTOR, (VECTOR, VECTOR + 1)), b=flat(VECTOR, (VECTOR, VECTOR + 1)))
    x = BATCH["vector"][0]
    assert_close(found["a"], x + x * (x + 1))
    assert_close(found["b"], found["a"])


def test_a_wrong_number_of_arguments_names_the_block_and_both_counts():
    @block
    def cell(x, h, c):
        return h

    with pytest.raises(TypeError, match="'cell' takes 3 inputs, but was given 4"):
        cell(DATA, (DATA, DATA, DATA))
    with pytest.raises(TypeError, match="'linear' takes at least 1 input, but was given 0"):
        Linear(3)()
    with pytest.raises(TypeError, match="takes 1 input, but was given 2"):
        Linear(3)(Placeholder())(DATA, DATA)
    with pytest.raises(TypeError, match="compose with >>"):
        Linear(3)(Linear(4))
    with pytest.raises(TypeError, match="must return a value"):
        block(lambda x: None)(DATA)


def test_a_wrongly_nested_argument_names_the_block_and_both_counts():
    @block
    def cell(x, state):
        h, c = state
        return h + c

    for state, count in (((DATA,) * 3, 3), ((DATA,), 1)):
        with pytest.raises(TypeError, match=f"'cell' takes a tuple of 2 values, but was given {count}"):
            cell(DATA, state)
    with pytest.raises(TypeError, match="'cell' expects a tuple, but was given 1 value"):
        cell(DATA, DATA)
    with pytest.raises(ValueError, match="invalid literal"):
        block(lambda x, state: int("its own fault"))(DATA, (DATA,))


def test_a_tuple_in_a_chain_is_branches():
    found = computed(y=((lambda x: x + 1, lambda x: 2 * x) >> blocks.Merge("elemwise_mul"))(DATA))["y"]
    for row, frames in enumerate(sequences("data")):
        assert_close(found[row, : len(frames)], (frames + 1) * 2 * frames)
    assert (Linear(3) >> (Linear(2), Linear(5)) >> blocks.Merge()).compute_output_shape([2, 9, None]) == [2, 9, 7]


def test_a_value_in_the_wrong_place_is_explained():
    with pytest.raises(TypeError, match="Use a block, such as Activation"):
        (Linear(3) >> tf.tanh)(DATA)
    with pytest.raises(ConfigError, match="must be a number, not a value of blocks"):
        blocks.SampleGumbelSoftmax(temperature=blocks.ones())


def test_every_registered_class_is_a_block(monkeypatch):
    class Doubling(Layer):
        layer_class = "my_doubling"

        def call(self, run):
            return 2 * run.input.placeholder

    for name, table in vars(LAYERS).items():
        if isinstance(table, dict):
            monkeypatch.setattr(LAYERS, name, dict(table))
    LAYERS.add("my_doubling", Doubling)
    assert {getattr(blocks, name.title().replace("_", "")).args[0] for name in LAYERS.entries} == set(LAYERS.entries)
    assert_close(computed(y=blocks.MyDoubling()(VECTOR))["y"], 2 * BATCH["vector"][0])
    with pytest.raises(AttributeError, match="Did you mean 'LayerNorm'"):
        blocks.LayerNrom()


def rebuilt(network):
    """The output of a net dict, made of blocks. A text that names an earlier layer or an input becomes its value."""
    values = {"data": DATA, **{f"data:{key}": value for key, value in INPUTS.items()}}
    for name, entry in network.items():
        options = {key: x for key, x in entry.items() if key != "class"}
        sources = mapped(options.pop("from", []), lambda x: values.get(x, x) if isinstance(x, str) else x)
        options = mapped(options, lambda x: values.get(x, x) if isinstance(x, str) and x != "data" else x)
        maker = getattr(blocks, entry["class"].title().replace("_", ""))
        if entry["class"] == "concat":
            values[name] = maker(sources)()
        else:
            made = maker(**options)
            values[name] = made() if made.input_count == (0, 0) else made(sources)
    return values["output"]


def is_flat(network):
    """Whether each layer reads only whole layers that stand before it."""
    known = ["data", *(f"data:{key}" for key in INPUTS)]
    for name, entry in network.items():
        sources = [x for x in leaves(entry.get("from", [])) if entry["class"] != "concat"]
        if "from" not in entry or not set(sources) <= set(known):
            return False
        known.append(name)
    return not re.search("base:|stag:|sub_layer", repr(network))  # These hold the names that layers have in the dict.


@pytest.mark.parametrize("example", [x for x in all_examples() if x.kind == "layer" and is_flat(x.network)], ids=str)
def test_a_layer_as_a_block_plans_as_it_does_in_a_net_dict(example):
    value = rebuilt(example.network)
    found, expected = (plan_of(x, behavior_version=BEHAVIOR_VERSION) for x in (net_dict(output=value), example.network))
    texts = [found.outputs["output"], value.node.template or found.outputs["output"], expected.outputs["output"]]
    assert len({re.sub(r"T_\w+", "T_", str(text)) for text in texts}) == 1  # an axis is named after its layer
    assert sorted(x.shape for x in found.params.values()) == sorted(x.shape for x in expected.params.values())


def test_values_stand_in_options_and_offer_their_parts():
    lstm = blocks.Rec("lstm", 3)(DATA)
    last = blocks.GetLastHiddenState(key="h")(lstm)
    continued = blocks.Rec("lstm", 3, initial_state={"c": lstm.part("c"), "h": last})(OTHER)
    assert (str(last.shape), str(continued.shape)) == ("[B, 3]", "[B, T_other, 3]")
    found = computed(a=last, b=lstm.part("h"), c=continued)
    assert_close(found["a"], found["b"])


def test_blocks_mix_with_hand_written_layers():
    hidden = Linear(3)(Placeholder(name="linear"))
    network = net_dict(
        {"linear": {"class": "linear", "from": "data", "n_out": 2}},
        output={"class": "copy", "from": [hidden, "linear"]},
    )
    assert plan_of(network).outputs["output"].dim == 5


def test_naming_a_value_does_not_rename_its_parameters():
    hidden = Linear(3)(DATA)
    output = Linear(2)(hidden)
    assert params_of(output=output) == params_of(output=output, hidden=hidden)


def test_the_behavior_version_changes_nothing():
    network = net_dict(output=(blocks.Conv([3], "same", 4) >> blocks.BatchNorm())(DATA))
    old, new = (Runner(network, Mode.FORWARD, eager=True, behavior_version=version) for version in (0, 20))
    assert old.params.keys() == new.params.keys()
    assert_close(old.outputs(BATCH)["output"].values, new.outputs(BATCH)["output"].values)


def test_a_long_chain_is_planned_once_for_each_layer(monkeypatch):
    planned, plan = [], LAYERS["linear"].plan
    monkeypatch.setattr(LAYERS["linear"], "plan", lambda self: planned.append(self) or plan(self))
    value = DATA
    for _ in range(1100):
        value = Linear(2)(value)
    assert len(net_dict(output=value)) == len(planned) == 1100


def test_output_shapes_of_partly_unknown_inputs():
    encoder = Linear(8) >> blocks.Pool("max", [2], padding="same") >> blocks.Pool("max", [2], padding="same")
    assert str(encoder.compute_output_shape([None, None, 40])) == "[B, ceil(T/4), 8]"
    assert encoder.compute_output_shape([32, 10, 13]) == [32, 3, 8]
    assert encoder.compute_output_shape([2, None, None]).as_list() == [2, None, 8]
    n, t, f = shape = Shape(["N", "frames", "F"])
    assert blocks.LayerNorm().compute_output_shape(shape) == shape
    assert blocks.LayerNorm().compute_output_shape(Shape([n, 2 * t, f + 1])) == [n, 2 * t, f + 1]
    assert blocks.Merge().compute_output_shape([None, 1, 2], [5, 1, 3]) == [5, 1, 5]
    assert blocks.Merge().compute_output_shape([[4, None], [4, 3]]).as_list() == [4, None]
    assert block(lambda x: (x, blocks.sum(x))).compute_output_shape([2, 3]) == ([2, 3], [])
    assert blocks.Merge(mode="elemwise_sum").compute_output_shape([2, 1, 3], [2, 7, 3]) == [2, 7, 3]
    assert str((blocks.Embedding(4) >> Linear(2)).compute_output_shape([None, None])) == "[B, T, 2]"
    assert blocks.TransformerEncoder(layers=1).compute_output_shape([3, 5]) == [3, 5, 512]
    assert blocks.AttentionDecoder().compute_output_shape([3, None, 8], [None, 4]) == [3, 4]
    assert str(blocks.Embedding(4).compute_output_shape(Placeholder(["B", "U"], classes=9))) == "[B, U, 4]"
    assert encoder(DATA).shape[-1] == 8  # asking has fixed no parameter's shape


def test_the_trace_shows_definitions_and_applications():
    with blocks.trace(text := io.StringIO()):
        (Linear(3) >> blocks.Reduce("max", "T"))(DATA)
    Linear(4)(DATA)
    assert text.getvalue().splitlines() == [
        "define linear(n_out=3)",
        "define reduce(mode='max', axes='T')",
        "  apply linear: [B, T, 6] -> [B, T, 3]",
        "  apply reduce: [B, T, 3] -> [B, 3]",
        "apply linear >> reduce: [B, T, 6] -> [B, 3]",
    ]


MISTAKES = {
    "Linear(3, activaton='relu')": "Did you mean 'activation'",
    "Linear(3, loss='cee')": "Did you mean 'ce'",
    "Linear('many')": "must be an integer",
    "Linear(3, name='a/b')": "a name consists of",
    "Linear(3, activation='rellu')": "Did you mean 'relu'",
    "Linear(3, forward_weights_init='glorrot_uniform')": "Did you mean 'glorot_uniform'",
    "Rec('lsmt', 3)": "Did you mean 'lstm'",
    "Merge('summ')": "Did you mean 'sum'",
    "Merge().compute_output_shape([2, 7, 3], [2, 8, 4])": "one length, found",
    "Merge().compute_output_shape([2, 3], [4, 3])": "one batch size, found 2 and 4",
    "Merge(axis=1).compute_output_shape([2, 7, 3], [2, 8, 4])": "found [B, 7, 3], [B, 8, 4]",
    "Recurrence(Linear(3), direction=0)": "1 or -1",
    "Linear(3)(x) + x": "do not fit together",
    "Linear()(x)": "'n_out' is required",
    "Softmax(3, loss='ce', target=Placeholder(['B', 'T'], 'data:classes', classes=4))(x)": "expected 4 outputs",
    "shared(Linear(3)(x))": "Use clone()",
    "x.part('c').part('h') + Rec('lstm', 3)(x).part('cc')": "Did you mean 'c'",
    "Placeholder(['B', -1])": "a dim is",
    "Merge(mode='elemwise_add')": "elemwise_sum",
    "Merge(axis=3)(x, x)": "no axis 3",
    "zeros(2, 0)": "positive integers",
    "rand_uniform(2, dtype='int32')": "floating-point",
    "ones(2, device='tpu')": "'device' such as",
    "reduce_loss(x)": "one loss for each frame",
    "SampleNormal(std=1, log_std=0)(x)": "not both",
    "TransformerEncoder(width=10, heads=4)": "multiple of the 4 heads",
    "BlstmEncoder(layer=2)": "Did you mean 'layers'",
    "AttentionDecoder()(x, x)": "sequence of labels",
    "net_dict(output=Placeholder() + Placeholder())": "need a name",
    "Recurrence(lambda x, h: leaked.append(x) or x + h)(x) + leaked[0]": "outside its loop",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items())
def test_a_mistake_raises_at_its_line(line, message):
    start = "from rnnframe.blocks import *\nx = Placeholder(['B', 'T', 6])\nshared, leaked = Linear(2), []\nshared(x)\n"
    with pytest.raises(ConfigError) as caught:
        exec(compile(f"{start}{line}\n", "config.py", "exec"), {})
    assert str(caught.value).startswith("config.py, line 5: block ")
    assert message in str(caught.value)
    assert "#" not in str(caught.value)


def test_a_mistake_in_a_cell_names_its_line_though_the_state_is_planned_later():
    lines = ["def cell(x, h):", "h = Linear(3)(x, h)", "bad = Reduce('sum', 'T')(h)", "return h + bad"]
    source = "\n  ".join(lines) + "\nRecurrence(cell)(x)"
    with pytest.raises(ConfigError, match=r"config\.py, line 3: block 'cell_reduce': expected a time axis"):
        exec(compile(source, "config.py", "exec"), {"x": DATA, **{x: getattr(blocks, x) for x in blocks.__all__}})


def test_a_device_that_is_missing_is_refused():
    with pytest.raises(ConfigError, match="no device GPU:99"):
        runner_of(y=blocks.zeros(2, device="gpu:99"))
