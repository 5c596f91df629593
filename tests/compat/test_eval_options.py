import functools
import logging

import numpy as np
import pytest
import tensorflow as tf

from rnnframe import ConfigError, Model
from rnnframe.network import Mode, Network
from tests.support import noise
from tests.support.running import EXTERN_DATA, plan_of

VALUES = np.arange(16, dtype="float32").reshape(2, 4, 2)


def looped(code, source="data:source", **options):
    step = {
        "code": {"class": "eval", "from": source, "eval": code, **options},
        "output": {"class": "combine", "kind": "add", "from": ["code", "data:source"]},
    }
    return {
        "mean": {"class": "reduce", "mode": "mean", "axes": "T", "from": "data"},
        "output": {"class": "rec", "from": "data", "unit": step},
    }


def in_both_loops(network):
    """What the `eval` layer gives for the first sequence, which must not depend on the loop's optimisation."""
    models = [Model(network, {"data": {"dim": 2}}, optimize_move_layers_out=x, eager=True) for x in (False, True)]
    plain, optimised = (x.forward({"data": (VALUES, np.array([4, 3]))})["output"].values[0] for x in models)
    np.testing.assert_array_equal(plain, optimised)
    return plain - VALUES[0]


def planned(network):
    return next(layer for layer in plan_of(network).layers if layer.name == "code")


def doubled(x):
    return tf.multiply(x, 2)


def scalar_noise(x):
    return x * 0 + tf.random.uniform([])


@pytest.mark.parametrize("source", ["base:mean", "data:source"])
@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("source(0) * 0 + tf.random.uniform([])", {}),
        ("draw(source(0))", {"draw": scalar_noise}),
        (lambda source, **_: scalar_noise(source(0)), {}),
        (lambda source, draw, **_: draw(source(0)), {"draw": functools.partial(noise.uniform_like)}),
        (lambda source, **_: noise.uniform_like(source(0)), {}),
    ],
)
def test_noise_is_drawn_anew_in_each_step(code, names, source):
    assert len(np.unique(in_both_loops(looped(code, source, eval_locals=names))[:, 0].round(4))) == 4


def test_code_that_does_not_draw_is_not_kept_in_the_loop():
    layer = planned(looped(lambda source, **_: doubled(source(0)) + VALUES[0, 0]))
    assert not layer.runs_in_each_step


def rank(source, asks=False, **_):
    if asks:
        assert source(0, as_data=True).time_dim_axis == 1
    return tf.ones_like(source(0)) * len(source(0).shape)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 2), ({"eval_locals": {"asks": True}}, 3), ({"whole_sequences": True}, 3)],
)
def test_only_a_question_that_is_asked_gives_whole_sequences(options, expected):
    assert (in_both_loops(looped(rank, **options)) == expected).all()


def test_a_question_counts_even_after_a_line_that_fails_on_one_step():
    code = "tf.reverse_sequence(source(0)[:, :, :], source(0, as_data=True).get_sequence_lengths(), 1)"
    np.testing.assert_array_equal(in_both_loops(looped(code)), VALUES[0, ::-1])


def test_stated_options_that_cannot_be_met_are_refused():
    with pytest.raises(ConfigError, match="only compute it step by step"):
        in_both_loops(looped(rank, "prev:output", whole_sequences=True))
    with pytest.raises(ConfigError, match="no source has such a sub-output"):
        planned(looped("source(0)", reads_sub_outputs=["c"]))


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        ("tf.tanh(source(0)) + 1", {}, (True, True, True)),
        ("1 / source(0)", {}, (True, False, True)),
        ("source(0) + 1", {"jit_compile": False}, (True, True, False)),
        ("relu(source(0))", {"eval_locals": {"relu": tf.cumsum}}, (False, False, True)),
        (lambda source, **_: source(0), {}, (False, False, False)),
        (lambda source, **_: source(0), {"elementwise": True, "jit_compile": True}, (True, False, True)),
    ],
)
def test_options_are_filled_in_unless_they_are_stated(code, options, expected):
    layer = planned(looped(code, **options))
    assert (layer.keeps_shape, layer.stays_finite, layer.compiles) == expected


def test_the_core_alone_guesses_nothing():
    plan = Network(looped("source(0) + 1"), EXTERN_DATA).plan(Mode.FORWARD, ["output"])
    layer = next(layer for layer in plan.layers if layer.name == "code")
    assert (layer.broadcasts, layer.compiles, layer.varies_by_step) == (False, False, True)


def test_what_is_filled_in_is_logged_once(caplog):
    with caplog.at_level(logging.DEBUG, "rnnframe.compat"):
        planned(looped("source(0) / 2", "prev:output", stays_finite=True))
    (message,) = caplog.messages
    assert "'output/code'" in message and "elementwise=True" in message and "stays_finite" not in message
