"""Attention in blocks of queries, against attention to all at once."""

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.kernels import query_blocks
from rnnframe.network import Mode
from tests.support.families import linear, self_attention
from tests.support.running import Runner, assert_same, make_batch


def network(**options):
    positions = {"rotary_base": 10, "position_bias": "bias", "key_shift": "shift", "num_key_heads": 1}
    return {
        "hidden": linear("data", 4),
        "bias": {"class": "relative_position_bias", "from": [], "n_out": 2, "num_buckets": 8},
        "shift": {"class": "relative_positional_encoding", "from": "hidden", "n_out": 2, "clipping": 3},
        "attended": self_attention("hidden", **positions, **options),
        "output": {"class": "softmax", "from": "attended", "target": "labels", "loss": "ce"},
    }


@pytest.mark.parametrize("settings", [{}, {"jit_compile": True}])
def test_outputs_and_gradients_are_the_same(settings):
    expected = Runner(network(left_context=4), eager=True)(make_batch())
    assert_same(Runner(network(left_context=4, queries_at_once=4), **settings)(make_batch()), expected)


@pytest.mark.parametrize("left_only", [False, True])
def test_a_long_batch_takes_blocks_by_itself(monkeypatch, left_only):
    def outputs(**settings):
        return Runner(network(attention_left_only=left_only), Mode.FORWARD, **settings).outputs(make_batch())

    def softmax(energy, *arguments, original=tf.nn.softmax):
        queries.extend(energy.shape[2:3])
        return original(energy, *arguments)

    expected, queries = outputs(eager=True), []
    monkeypatch.setattr(query_blocks, "MOST_ENERGIES", 400)
    monkeypatch.setattr(query_blocks, "FEWEST_QUERIES", 2)
    assert_same(outputs(), expected)
    monkeypatch.setattr(tf.nn, "softmax", softmax)
    outputs(eager=True)
    assert queries.count(2) == 5
    assert 9 not in queries


def test_the_gradient_belongs_to_the_dropout_masks_of_the_output():
    dropping, name = network(queries_at_once=4, attention_dropout=0.5), "hidden/b"
    runner = Runner(dropping, eager=True)
    slope, bias = runner(make_batch())[1][name], runner.params[name]
    step = 1e-2 * slope / np.linalg.norm(slope)
    up, down = (Runner(dropping, eager=True, params={name: bias + x})(make_batch())[0].objective for x in (step, -step))
    assert (up - down) / 2e-2 == pytest.approx(np.linalg.norm(slope), rel=0.02)
