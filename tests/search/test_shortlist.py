"""Search in a vocabulary that is large enough for the shortlist, against a search in plain Python."""

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.network import Mode
from rnnframe.search.shortlist import block_size, log_sum_exp
from tests.support.plain_search import Toy, assert_beam, beam_search, hypotheses_in, toy_network
from tests.support.running import Runner, make_batch

BATCH = make_batch()


def searched(network, bias, scale, **settings):
    params = Runner(network, Mode.SEARCH, ["output"], eager=True).params
    params = {**params, "output/rec/prob/W": params["output/rec/prob/W"] * scale, "output/rec/prob/b": bias}
    run = Runner(network, Mode.SEARCH, ["output"], params=params, **settings)
    result = run.outputs(BATCH)["output"]
    return [(hypotheses_in(result, row), Toy(params, vector)) for row, vector in enumerate(BATCH["vector"][0])]


@pytest.mark.parametrize(
    ("classes", "reads_probabilities", "settings"),
    [(60, False, {}), (53, True, {"eager": True}), (53, False, {"jit_compile": True})],
)
def test_it_finds_what_a_plain_search_finds(classes, reads_probabilities, settings):
    assert block_size(classes, 4)
    unit = {"plain": {"class": "eval", "from": "prob", "eval": "source(0) * 1"}}
    choice = {"beam_size": 4, "from": "plain" if reads_probabilities else "prob"}
    bias = np.eye(classes, dtype="float32")[0] * 8  # some hypotheses end early
    lengths = set()
    for found, toy in searched(toy_network(unit, classes, choice), bias, 10, **settings):
        expected = beam_search(toy.log_probs, 4, 5)
        assert_beam(found, expected, max(len(x.labels) + (not x.finished) for x in expected))
        lengths |= {len(x.labels) for x in found}
    assert len(lengths) > 1


def test_ties_go_to_the_earlier_label_even_if_a_later_block_is_better():
    bias = np.zeros(60, "float32")
    bias[[3, 58]], bias[59] = 1, 2
    network = toy_network(classes=60, choice={"beam_size": 2}, max_seq_len=1)
    for found, _ in searched(network, bias, 0, eager=True):
        assert [x.labels for x in found] == [(59,), (3,)]


@pytest.mark.parametrize("offset", [0, 55, -62, 200, -200])
def test_the_normaliser_is_exact_for_logits_of_any_size(offset):
    logits = (np.random.default_rng(0).normal(size=(3, 50)) + offset).astype("f")
    found = log_sum_exp(tf.constant(logits), tf.constant(logits))
    np.testing.assert_allclose(found[:, 0], np.logaddexp.reduce(logits.astype(float), 1), rtol=1e-6)
