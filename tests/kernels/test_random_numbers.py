"""Where random numbers are the same: in any batch, in both kinds of loop, and with and without XLA."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.kernels import random_numbers
from rnnframe.network import Mode
from tests.support.examples.shapes import layer
from tests.support.families import linear, loop
from tests.support.running import PLAIN, Runner, assert_close, assert_independent_of_batch, assert_same, make_batch

SEED = tf.constant([2**33 + 5, 7 * 2**32 + 1], tf.int64)
BATCH = make_batch(frames=(2, 5, 0, 1, 3))
SAMPLES = {
    "normal": layer("sample_normal", "data"),
    "soft": layer("sample_gumbel_softmax", "data", num_samples=2),
    "counts": layer("sample_categorical", "data", draws=3),
    "moved": loop({"output": layer("sample_normal", "data:source")}, "data"),
    "fed_back": loop(
        {
            "mixed": linear(["data:source", "prev:output"], 3, "tanh"),
            "output": layer("sample_normal", "mixed", n_out=3),
        },
        "data",
    ),
}


def test_those_for_a_seed_are_those_of_tensorflow():
    expected = tf.random.stateless_uniform([5, 3], SEED, alg="philox")
    np.testing.assert_array_equal(random_numbers.uniform([5, 3], SEED), expected)
    assert_close(random_numbers.normal([5, 3], SEED), tf.random.stateless_normal([5, 3], SEED, alg="philox"))


@pytest.mark.parametrize("skipped", [0, 3, 8, 1029])
def test_a_draw_can_start_in_its_middle(skipped):
    counter = random_numbers.Counter.of(7, 1).at(4)
    expected = tf.reshape(counter.uniform([skipped + 15], "name", compiled=False)[skipped:], [5, 3])
    np.testing.assert_array_equal(counter.uniform_after(tf.constant(skipped, tf.int64), [5, 3], "name"), expected)


def test_draws_are_unrelated_between_global_steps_replicas_loop_steps_and_names():
    draws = [
        random_numbers.Counter.of(global_step, replica).at(step).uniform([4000], name, compiled=False)
        for global_step, replica, step, name in itertools.product((0, 1), (0, 1), (0, 1, 2), "ab")
    ]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.07
    assert len(np.unique(draws)) > 0.99 * np.size(draws), "one draw is a shifted copy of another"


def test_outside_training_samples_do_not_depend_on_the_batch():
    run = Runner(SAMPLES | {"output": layer("copy", "data")}, Mode.FORWARD, list(SAMPLES), eager=True)
    assert_independent_of_batch(run, BATCH)
    noise = run.outputs(BATCH)["normal"].values[[0, 1, 3, 4], 0] - BATCH["data"][0][[0, 1, 3, 4], 0]
    assert len(np.unique(noise.round(5))) == noise.size


def test_in_training_equal_sequences_draw_differently():
    twins = {"data": (np.zeros((2, 3, 6)), np.array([3, 3]))}
    values = Runner({"output": SAMPLES["normal"]}, eager=True).outputs(twins)["output"].values
    assert len(np.unique(values)) == values.size


@pytest.mark.parametrize("shape", [None, {"*": None}, {"B": None}])
def test_both_loops_have_the_same_dropout_masks(shape):
    dropping = {"dropout": 0.4, "dropout_noise_shape": shape}
    unit = {
        "early": linear("data:source", 3, "tanh", **dropping),
        "state": linear(["early", "prev:state"], 5, "tanh", **dropping),
        "output": linear("state", 2, "tanh", loss="as_is", param_dropout=0.3, **dropping),
    }
    network = {"output": loop(unit, "data")}
    assert_same(Runner(network, **PLAIN)(BATCH, 3), Runner(network, eager=True)(BATCH, 3))


def test_xla_draws_the_same():
    noise = "tf.nn.dropout(source(0) + tf.random.normal([6]) * tf.random.uniform([], 1, 2), 0.3)"
    layers = SAMPLES | {
        "dropped": loop({"output": linear("data:source", 3, dropout=0.5)}, "data"),
        "own": layer("eval", "data:vector", eval=noise),
    }
    network = layers | {"output": layer("copy", "data")}
    compiled = Runner(network, layers=list(layers), jit_compile=True)
    assert compiled.program.compiled
    assert_same(compiled(BATCH, 2), Runner(network, layers=list(layers), **PLAIN)(BATCH, 2))
