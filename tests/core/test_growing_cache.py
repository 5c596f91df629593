"""The manual's layer with a growing cache, under search and under XLA."""

import re

import numpy as np
import pytest
import tensorflow as tf

from rnnframe import ConfigError, Layer, Model, register_layer_class
from rnnframe.registry import own_classes
from tests.support.doc_examples import ROOT

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
SOURCE = re.search(r"@register_layer_class\nclass Recalled.*?(?=```)", PAGE, re.DOTALL)[0]
STEP = {
    "label": {"class": "linear", "from": "prev:output", "n_out": 2, "with_bias": False},
    "embedded": {"class": "combine", "kind": "add", "from": ["label", "base:summary"]},
    "recalled": {"class": "recalled", "from": "embedded"},
    "probs": {"class": "softmax", "from": "recalled", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 3},
    "end": {"class": "compare", "from": "output", "value": 0},
}
NETWORK = {
    "summary": {"class": "reduce", "from": "data", "mode": "mean", "axes": "T"},
    "output": {"class": "rec", "from": [], "unit": STEP, "target": "classes", "max_seq_len": 4, "include_eos": True},
}
EXTERN_DATA = {"data": {"dim": 2}, "classes": {"dim": 6, "sparse": True}}
FRAMES = np.random.default_rng(0).normal(0, 2, size=(2, 1, 2))


def searched(source, **settings):
    with own_classes({}):
        exec(source, {"tf": tf, "Layer": Layer, "register_layer_class": register_layer_class})
        model = Model(NETWORK, EXTERN_DATA, **settings)
        return model.search({"data": (FRAMES, [1, 1])})["output"], model.params


def log_prob(params, frame, labels):
    weights = {name.removeprefix("output/rec/"): value for name, value in params.items()}
    embedded, total = weights["label/W"][[0, *labels[:-1]]] + frame, 0.0
    for step, label in enumerate(labels):
        past = embedded[: step + 1]
        attention = np.exp(past @ past[-1])
        logits = attention / attention.sum() @ past @ weights["probs/W"] + weights["probs/b"]
        total += logits[label] - np.log(np.exp(logits).sum())
    return total


@pytest.mark.parametrize("setting", ["eager", "jit_compile"])
def test_each_hypothesis_keeps_its_own_cache(setting):
    found, params = searched(SOURCE, **{setting: True})
    assert found.lengths.max() == 4
    for place in np.ndindex(2, 3):
        labels = found.values[place][: found.lengths[place]]
        assert found.log_probs[place] == pytest.approx(log_prob(params, FRAMES[place[0], 0], labels), abs=1e-4)


def test_a_state_that_does_not_grow_refuses_an_entry():
    with pytest.raises(ConfigError, match="cannot grow: declare it with grows=True"):
        searched(SOURCE.replace(", grows=True", ""), eager=True)
