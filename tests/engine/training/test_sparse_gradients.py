import numpy as np
import pytest

from tests.support.runs import Project

# The objective is the sum of the rows that are looked up, so each lookup's gradient is (1, 1).
EMBEDDING = """
train = {"class": "ArrayDataset", "data": {"data": [[0, 0, 0, 1], [0, 0, 0, 2]]}}
network = {
    "output": {
        "class": "linear", "from": "data", "n_out": 2, "activation": None, "with_bias": False,
        "forward_weights_init": 0, "loss": "as_is", "target": None,
    }
}
num_epochs = 1
"""
USES = np.array([6, 1, 1])


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"gradient_clip": 0.5}, USES * 0.5),
        ({"gradient_clip_global_norm": 1}, USES / 4),
        ({"gradient_clip": 0.5, "gradient_clip_norm": 1, "jit_compile": True}, USES * 0.5 / 2),
        ({"gradient_clip": 2, "gradient_nan_inf_filter": True}, [2, 1, 1]),
    ],
)
def test_an_embedding_is_clipped_by_lookup_as_in_returnn(tmp_path, settings, step):
    project = Project(tmp_path, EMBEDDING)
    project.run(**settings)
    np.testing.assert_allclose(-project.weights(1)["output/W"], np.transpose([step, step]), 1e-6)


@pytest.mark.parametrize(("optimizer", "rests"), [("nadam", True), ("adam", False)])
def test_only_nadam_leaves_a_row_alone_that_a_batch_does_not_use(tmp_path, optimizer, rests):
    project = Project(tmp_path, EMBEDDING, "train |= {'partition_epoch': 2}")
    project.run(optimizer=optimizer, num_epochs=2)
    moved = (project.weights(2)["output/W"] != project.weights(1)["output/W"]).any(1)
    assert moved.tolist() == [True, not rests, True]
