"""Joint CTC and attention search against the enumeration of all alignments."""

import numpy as np
import pytest

from rnnframe import ConfigError, Model
from tests.support.text_models import (
    INPUTS,
    LABELS,
    assert_ranked,
    attention_model,
    attention_network,
    attention_results,
    ctc_results,
    extern_data,
)


def joint_model(weights, blank=-1, **settings):
    ctc = {"class": "softmax", "from": "data", "with_bias": False, "n_out": weights.shape[1], "loss": "ctc"}
    network = attention_network() | {"ctc": ctc | {"target": "classes", "loss_opts": {"blank_index": blank}}}
    return attention_model(network, {"ctc/W": weights}, **settings)


@pytest.mark.parametrize(("classes", "blank", "sharpness", "settings"), [(5, 4, 1, {}), (4, 0, 8, {"eager": True})])
def test_it_equals_enumeration(classes, blank, sharpness, settings):
    weights = np.random.default_rng(1).normal(size=(3, classes)).astype("float32") * sharpness
    found = joint_model(weights, blank, **settings).hypotheses(INPUTS, ctc_scale=0.3, beam_size=50, max_length=3)
    for text, hypotheses in zip(INPUTS, found, strict=True):
        spelt, expected = ctc_results(text, blank, weights), {}
        for labels, log_prob in attention_results(text, 3).items():
            if labels[-1]:  # It is cut off, so all that begins with it counts.
                ctc = np.logaddexp.reduce([x for other, x in spelt.items() if other[:3] == labels])
            else:
                ctc = np.logaddexp(spelt.get(labels, -np.inf), spelt.get(labels[:-1], -np.inf))
            if ctc > -np.inf:
                expected[labels] = 0.7 * log_prob + 0.3 * ctc, log_prob
        assert_ranked(hypotheses, expected, end=(0,))


def test_an_output_that_does_not_merge_repeats_gives_only_its_best_path():
    ctc = {"class": "softmax", "from": "data", "with_bias": False, "target": "classes", "loss": "ctc"}
    network = {"output": ctc | {"loss_opts": {"ctc_opts": {"ctc_merge_repeated": False}}}}
    model = Model(network, extern_data(LABELS[1:]), {"output/W": np.eye(4)[[0, 1, 3]]}, eager=True)
    assert model.decode("x x z y") == "a a b"
    with pytest.raises(ConfigError, match="only the best path of 'output'"):
        model.decode("x", beam_size=2)


def test_a_weight_of_zero_changes_nothing():
    model = joint_model(np.ones((3, 5), "float32"), eager=True)
    assert model.hypotheses(INPUTS, ctc_scale=0, beam_size=50) == model.hypotheses(INPUTS, beam_size=50)


def test_it_needs_a_ctc_output_with_the_same_labels():
    with pytest.raises(ConfigError, match="no layer has the loss 'ctc'"):
        attention_model().decode(INPUTS, ctc_scale=0.3)
    with pytest.raises(ConfigError, match="the decoder's 4 labels and a blank, found 6 classes"):
        joint_model(np.ones((3, 6), "float32")).decode(INPUTS, ctc_scale=0.3)
