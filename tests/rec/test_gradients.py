"""A traced loop trains with hand-written gradients. On unusual decoders they must be those of the eager plain loop."""

import pytest
import tensorflow as tf

from rnnframe import Cell, Matrix, Weights
from rnnframe.registry import own_classes
from tests.support.examples.shapes import layer
from tests.support.families import add, linear, loop, lstm
from tests.support.running import PLAIN, Runner, assert_same, make_batch

QUERY = {"query": linear(["data:source", "prev:output"], 6, "tanh")}


def attention(name, base):
    return {
        f"{name}_hidden": add(base, "query", activation="tanh"),
        f"{name}_energy": linear(f"{name}_hidden", 1),
        f"{name}_weights": layer("softmax_over_spatial", f"{name}_energy"),
        name: {"class": "generic_attention", "weights": f"{name}_weights", "base": base},
    }


UNITS = {
    "shared weights": {
        "twice": linear("query", 6, "tanh", reuse_params="base:memory", use_transposed_weights=True),
        "state": layer("rnn_cell", "twice", unit="gru", n_out=6, initial_state="base:start"),
        "output": layer("rnn_cell", "state", unit="gru", n_out=6, reuse_params="state"),
    },
    "several attentions": {
        **attention("first", "base:memory"),
        **attention("second", "base:frames"),
        "late": {"class": "generic_attention", "weights": "prev:first_weights", "base": "base:memory"},
        "output": linear(["first", "second", "late"], 3, "tanh"),
    },
    "paths without a gradient": {
        **attention("context", "base:memory"),
        "stopped": layer("eval", "context", eval="tf.stop_gradient(source(0))"),
        "unused": linear(["query", "prev:unused"], 2, is_output_layer=True),
        "output": linear(["stopped", "data:source"], 3, "tanh"),
    },
    "flags as features": {
        "signs": layer("compare", "query", kind="greater", value=0.0),
        "counts": layer("cast", "signs", dtype="int32"),
        "output": add("query", "of_counts", "of_signs"),
        **{f"of_{name}": linear(name, 6, "tanh") for name in ("signs", "counts")},
    },
    "nested loops": {
        "spread": add("base:memory", "query"),
        "backwards": lstm("spread", 6, direction=-1, initial_state="query"),
        "inner": loop({"output": linear(["data:source", "prev:output", "base:query"], 3, "tanh")}, "backwards"),
        "output": layer("reduce", "inner", mode="mean", axes="T"),
    },
    "masked steps": {
        "flags": layer("compare", "data:labels", kind="greater", value=1),
        "output": layer("masked_computation", "query", mask="flags", unit=lstm(["data", "base:start"])),
    },
}


@pytest.mark.parametrize("name", UNITS)
def test_the_fast_gradients_are_the_plain_loops(name):
    network = {
        "frames": linear("data", 6, "tanh"),
        "memory": linear("data:other", 6, "tanh"),
        "start": linear("data:vector", 6, "tanh"),
        "steps": loop(QUERY | UNITS[name], "frames"),
        "output": linear("steps", 2, "tanh", loss="as_is"),
    }
    traced, plain = Runner(network), Runner(network, **PLAIN)
    batch = make_batch(frames=(3, 5, 0), others=(2, 0, 4))
    _, grads = expected = plain(batch)
    assert grads["frames/W"].any()
    assert_same(traced(batch), expected)
    empty = make_batch(frames=(0, 0), others=(0, 0))
    assert_same(traced(empty), plain(empty))


class Uneven(Cell):
    """It applies one matrix twice, and another never."""

    unit_names = ("uneven",)

    def weights(self, inputs):
        square = Weights([self.width, self.width], "state")
        return {"input": Weights([inputs, self.width], "input"), "twice": square, "never": square}

    def matrices(self, run):
        return {name: Matrix(run.param(name)) for name in ("input", "twice", "never")}

    def step(self, projected, state, run):
        h = tf.tanh(projected + run.matrices["twice"](tf.tanh(run.matrices["twice"](state["h"]))))
        return h, {"h": h}


def test_a_unit_may_apply_a_matrix_any_number_of_times():
    network, batch = {"output": layer("rec", unit="uneven", n_out=3, loss="as_is")}, make_batch()
    with own_classes({("unit", "uneven"): Uneven}):
        assert_same(Runner(network)(batch), Runner(network, **PLAIN)(batch))
