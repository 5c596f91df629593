"""A suggested name is near, and a class of one's own gets the usual message for a name that it misspells."""

import numpy as np
import pytest

from rnnframe import ConfigError, Layer, Model, register_layer_class
from rnnframe.errors import nearest, unknown
from rnnframe.registry import own_classes

NAMES = ["math_norm", "layer_norm", "batch_norm", "linear", "beam_size", "n_out", "TextPairsDataset", "HDFDataset"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("layernorm", "layer_norm"),
        ("LayerNorm", "layer_norm"),
        ("layer_normalization", "layer_norm"),
        ("lyaer_nrom", "layer_norm"),
        ("linear_layer", "linear"),
        ("beam", "beam_size"),
        ("TextDataset", "TextPairsDataset"),
        ("hdfdatset", "HDFDataset"),
        ("rms_norm", None),
        ("group_norm", None),
        ("beam_width", None),
        ("batch_size", None),
        ("n_in", None),
        ("CSVDataset", None),
    ],
)
def test_only_a_near_name_is_suggested(typed, meant):
    assert nearest(typed, NAMES) == meant


def test_of_many_names_those_with_a_word_in_common_are_listed():
    message = unknown("class", "rms_norm", [*NAMES, *"abcdefgh"])
    assert message == "unknown class 'rms_norm'. Among the 16 known ones are: batch_norm, layer_norm, math_norm"


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda run: run.param("wieghts"), "unknown parameter 'wieghts'. Did you mean 'weights'"),
        (lambda run: run.state_vars["maen"], "unknown state 'maen'. Did you mean 'mean'"),
        (lambda run: run["base"], "unknown link 'base'"),
    ],
)
def test_a_layer_of_ones_own_that_misspells_a_name(read, message):
    class Careless(Layer):
        layer_class = "careless"

        def plan(self):
            self.declare_param("weights", [1])
            self.declare_state("mean", self.input)
            return self.input

        def call(self, run):
            return read(run)

    loop = {"class": "rec", "from": "data", "unit": {"output": {"class": "careless", "from": "data:source"}}}
    with own_classes({}):
        register_layer_class(Careless)
        with pytest.raises(ConfigError, match=f"layer 'output/output': {message}"):
            Model({"output": loop}, {"data": {"dim": 1}}, eager=True).forward({"data": (np.ones((1, 2, 1)), [2])})
