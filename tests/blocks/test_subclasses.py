import pytest

from rnnframe import register_layer_class
from rnnframe.blocks import LayerBlock, Placeholder, Recurrence, net_dict
from rnnframe.core.registry import LAYERS
from rnnframe.registry import own_classes


def composed(prefix):
    def cell(frame, state):
        bias = LayerBlock(f"{prefix}variable", shape=[3], name="bias")()
        dropped = LayerBlock(f"{prefix}dropout", 0.25, name="dropped")(frame)
        return dropped + state + bias

    counts = [LayerBlock(f"{prefix}{name}", **options).input_count for name, options in WITH_OPTIONAL_INPUTS.items()]
    return net_dict(output=Recurrence(cell, 0)(Placeholder(["B", "T", 3], "data"))), counts


WITH_OPTIONAL_INPUTS = {
    "eval": {"eval": "source(0)"},
    "rec": {"unit": "lstm", "n_out": 2},
    "subnetwork": {"subnetwork": {"output": {"class": "copy", "from": "data"}}},
}


@pytest.fixture
def subclasses():
    with own_classes({}):
        for name in ("variable", "dropout", *WITH_OPTIONAL_INPUTS):
            members = {"layer_class": f"own_{name}", "__module__": "a config"}
            register_layer_class(type("Own", (LAYERS[name],), members))
        yield


def test_an_empty_subclass_composes_as_its_parent_does(subclasses):
    assert repr(composed("own_")).replace("own_", "") == repr(composed(""))
