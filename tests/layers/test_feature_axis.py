"""Which of two fixed axes a layer leaves as the features. The expected ones are RETURNN's."""

import pytest

from rnnframe import Dim
from tests.support.running import plan_of

NEW = Dim.feature("new", 7)
SUM = {"class": "combine", "kind": "add", "allow_broadcast_all_sources": True}


@pytest.mark.parametrize("sources", [["data", "vector"], ["vector", "data"]])
def test_features_that_broadcasting_adds_become_the_features(sources):
    network = {"vector": {"class": "variable", "shape": [NEW]}, "output": {**SUM, "from": sources}}
    assert plan_of(network).outputs["output"].feature_dim == NEW


def test_layer_norm_over_another_axis_keeps_the_features():
    wide = {"class": "expand_dims", "from": "data", "axis": "spatial", "dim": NEW}
    plan = plan_of({"wide": wide, "output": {"class": "layer_norm", "from": "wide", "in_dim": NEW}})
    assert plan.params["output/scale"].shape == (7,)
    assert plan.outputs["output"].dim == plan.inputs["data"].dim != 7
