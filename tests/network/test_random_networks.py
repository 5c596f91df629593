"""The guarantees, on seeded random compositions of layers: before a loop, in its feedback, and after it."""

import random

import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.network import Mode
from tests.support.examples.shapes import OTHER, VECTOR, layer
from tests.support.families import linear, loop
from tests.support.running import PLAIN, Runner, assert_independent_of_batch, assert_same, make_batch, plan_of

BATCH = make_batch(frames=(4, 0, 7, 1, 2), others=(2, 3, 1, 0, 1))  # XLA adds a sixth sequence.


def drawn_layer(draw, source, second, outer, noisy):
    """It may not fit its sources. `outer` goes before a reference to the network's inputs."""
    pick, small = lambda *choices: draw.choice(choices), lambda: draw.randint(1, 3)
    axis, padding = pick("T", "T", "F"), pick("same", "same", "valid")
    kinds = {
        "seq_len_mask": {"mask_value": pick(-np.inf, np.nan, 1e30)},
        "eval": {"from": [source, second], "eval": "tf.sqrt(source(0) ** 2 + source(1) ** 2 + 0.1)"},
        "linear": {"from": [source, second][: pick(1, 2)], "n_out": 2 * small(), "activation": pick(None, "softmax")},
        "activation": {"activation": pick("tanh", "sigmoid", "softplus", "log_softmax")},
        "combine": {"from": [source, second], "kind": pick("add", "mul", "average")},
        "gating": {"activation": "tanh"},
        "norm": {"axes": axis, "epsilon": 0.1},
        "layer_norm": {"epsilon": 0.1},
        "conv": {"filter_size": [small()], "strides": small(), "padding": padding, "n_out": 4, "with_bias": True},
        "pool": {"mode": pick("max", "avg"), "pool_size": [small()], "strides": small(), "padding": padding},
        "transposed_conv": {"filter_size": [small()], "strides": pick(1, 2), "padding": padding, "n_out": 2},
        "window": {"window_size": small(), "window_right": 0},
        "cumsum": {"axis": axis, "reverse": pick(False, True)},
        "shift_axis": {"axis": axis, "amount": pick(-1, 1, 2)},
        "pad": {"axes": axis, "padding": (small(), small()), "mode": pick("constant", "replication")},
        "slice": {"axis": axis, "slice_start": pick(None, 1), "slice_step": pick(1, 2, -1)},
        "resize": {"axis": axis, "factor": 2, "kind": pick("nn", "linear")},
        "postfix_in_time": {"postfix": 0.5},
        "split_dims": {"axis": axis, "dims": (-1, 2)},
        "merge_dims": {"axes": pick("static", "spatial")},
        "stack": {"from": [source, second]},
        "concat": {"from": [(source, axis), (second, axis)]},
        "reduce": {"mode": pick("mean", "max", "min", "logsumexp"), "axes": pick("T", "static:0")},
        "softmax_over_spatial": {"log_space": pick(False, True)},
        "positional_encoding": {"add_to_input": True},
        "self_attention": {"n_out": 4, "num_heads": 2, "total_key_dim": 2, "attention_left_only": True},
        "dot_attention": {"base": outer + OTHER, "base_ctx": outer + OTHER},
        "rnn_cell": {"unit": pick("lstm", "gru", "standardlstm"), "n_out": 6, "direction": pick(1, -1)},
    }
    if noisy and draw.random() < 0.4:
        kinds = {"dropout": {"dropout": 0.3}, "sample_normal": {"std": 0.3}, "sample_gumbel_softmax": {}}
    kind = draw.choice(list(kinds))
    return {"class": kind, "from": source, **kinds[kind]}


def grown(draw, layers, count, whole, noisy, outer=""):
    """Add a chain of layers that the planner accepts in the network `whole(layers, last)`, and give that."""
    last = list(layers)[-1]
    while count:
        name = f"{'inner' if outer else 'outer'}{len(layers)}"
        longer = layers | {name: drawn_layer(draw, last, draw.choice(list(layers)), outer, noisy)}
        try:
            plan = plan_of(whole(longer, name))
        except ConfigError:
            continue
        if not any(x.pairs for x in plan.running):  # or the batch would be refused, for its unequal lengths
            layers, last, count = longer, name, count - 1
    return whole(layers, last)


def random_network(seed, noisy=False):
    draw = random.Random(seed)

    def scored(layers, last):
        return layers | {"output": linear(last, 3, "tanh", loss="as_is")}

    def in_time(layers, last):
        return layers | {"frames": layer("copy", last), "output": layer("rnn_cell", "frames", unit="gru", n_out=2)}

    def looped(layers, last):
        ending = {"summary": layer("reduce", last, mode="mean", axes="spatial"), "output": linear("summary", 4, "tanh")}
        return encoder | {"output": loop(layers | ending, "frames")}

    encoder = grown(draw, {"front": linear("data", 6)}, 3, in_time, noisy)
    unit = {"mixed": linear(["data:source", "prev:output", f"base:{VECTOR}"][:: draw.choice([1, 2])], 6, "tanh")}
    if draw.random() < 0.5:  # each step has a time axis of its own
        unit["spread"] = layer("combine", ["mixed", f"base:{OTHER}"], kind="add")
    network = grown(draw, unit, 3, looped, noisy, "base:")
    network["steps"] = network.pop("output")
    return grown(draw, network, 2, scored, noisy)


@pytest.mark.parametrize("seed", range(16))
def test_padding_and_moving_layers_out_change_nothing(seed):
    network = random_network(seed)
    run = Runner(network, eager=True)
    outcome, grads = whole = run(BATCH)
    assert outcome.outputs["output"].values.ndim == len(run.plan.outputs["output"].dims)
    assert {name: grad.shape for name, grad in grads.items()} == {name: x.shape for name, x in run.plan.params.items()}
    assert np.abs(grads["output/b"]).max() > 0
    assert_independent_of_batch(run, BATCH, whole)
    assert_same(Runner(network, **PLAIN)(BATCH), whole)


@pytest.mark.parametrize("seed", range(4))
def test_both_loops_draw_the_same_noise(seed):
    network = random_network(seed, noisy=True)
    assert_same(Runner(network, eager=True)(BATCH), Runner(network, **PLAIN)(BATCH))


@pytest.mark.parametrize(("seed", "compiles"), [(0, False), (1, False), (124, True)])
def test_tracing_and_xla_change_nothing(seed, compiles):
    network = random_network(seed, noisy=True)
    run = Runner(network, Mode.TRAIN, jit_compile=compiles)
    assert run.program.compiled == compiles
    assert_same(run(BATCH), Runner(network, **PLAIN)(BATCH))
