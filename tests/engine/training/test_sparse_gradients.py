import numpy as np
import pytest
import tensorflow as tf

from rnnframe.engine.devices.tracing import to_numpy, traced
from rnnframe.network.program import SparseGradients
from tests.support.running import PLAIN, Runner, assert_same, make_batch, plan_of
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


def test_the_logged_gradient_norm_is_that_before_clipping(tmp_path):
    log = Project(tmp_path, EMBEDDING).run(gradient_clip=0.5, log_verbosity=5).out
    assert f"gradient norm {np.sqrt(2 * (USES**2).sum()):.4g}" in log


def test_a_native_lstm_on_labels_is_clipped_by_lookup(tmp_path):
    """The expected weights are those that RETURNN trains."""
    lstm = """
network["output"] = {
    "class": "rec", "from": "data", "unit": "nativelstm2", "n_out": 1, "loss": "as_is", "target": None,
    "forward_weights_init": 0.1, "recurrent_weights_init": 0.1, "loss_scale": 100,
}
"""
    project = Project(tmp_path, EMBEDDING, lstm)
    project.run(gradient_clip=0.5)
    np.testing.assert_allclose(project.weights(1)["output/rec/W"][:2], [[-2.9, -2.9, -1.9, -2.9], [-0.4] * 4], 1e-5)


@pytest.mark.parametrize(("optimizer", "rests"), [("nadam", True), ("adam", False)])
def test_only_nadam_leaves_a_row_alone_that_a_batch_does_not_use(tmp_path, optimizer, rests):
    project = Project(tmp_path, EMBEDDING, "train |= {'partition_epoch': 2}")
    project.run(optimizer=optimizer, num_epochs=2)
    moved = (project.weights(2)["output/W"] != project.weights(1)["output/W"]).any(1)
    assert moved.tolist() == [True, not rests, True]


def embedding(source, **options):
    return {"class": "linear", "from": source, "n_out": 3, **options}


def loop(source="data:labels", **unit):
    return {"class": "rec", "from": source, "unit": unit}


def mixed(*sources):
    return {"class": "linear", "from": sources, "n_out": 3, "activation": "tanh"}


PLACES = {
    "before": embedding("data:labels"),
    "shared": embedding("data:labels", reuse_params="before"),
    "transposed": embedding("data:labels", use_transposed_weights=True),
    "moved": loop(
        label={"class": "copy", "from": "data:source", "initial_output": 4},
        embedded=embedding("prev:label"),
        output=mixed("embedded", "prev:output"),
    ),
    "fed": loop(
        label={"class": "reduce", "from": "prev:output", "mode": "argmax", "axes": "F", "out_type": {"sparse": True}},
        embedded=embedding("label"),
        own=embedding("data:source"),
        output=mixed("embedded", "own"),
    ),
    "masked": loop(
        mask={"class": "compare", "from": "data:source", "kind": "greater", "value": 1},
        output={"class": "masked_computation", "mask": "mask", "from": "data:source", "unit": embedding("data")},
    ),
    "nested": loop(
        previous={"class": "copy", "from": "prev:output"},
        inner=loop("base:data:classes", embedded=embedding("data:source"), output=mixed("embedded", "base:previous")),
        summed={"class": "reduce", "from": "inner", "mode": "sum", "axes": "T"},
        output=mixed("summed"),
    ),
    "copied": loop(output={"class": "copy", "from": "data:source"}),
    "after": embedding("copied"),
    "lstm": {"class": "rec", "from": "data:labels", "unit": "nativelstm2", "n_out": 2},
    "cell": loop(output={"class": "rec", "from": "data:source", "unit": "nativelstm2", "n_out": 2}),
}
# XLA pads these five sequences to six, and their nine frames to twelve.
BATCH = make_batch(frames=(6, 9, 4, 1, 3))


def for_the_updater(places, **settings):
    """All that the updater gets: the gradients, with each lookup clipped, and the statistics of the lookups."""
    output = {"class": "softmax", "from": sorted(places.keys() - {"copied"}), "target": "labels", "loss": "ce"}
    program = Runner(places | {"output": output}, **settings).program

    def step(tensors):
        outcome, grads = program.gradients(tensors, 0, loss_scale=tf.constant(4.0), sparse=SparseGradients(0.05))
        return grads, outcome.lookups

    return to_numpy(traced(step, [program.signature], program.settings.eager)(program.feed(BATCH)))


@pytest.fixture(scope="module")
def plain():
    return for_the_updater(PLACES, **PLAIN)


@pytest.mark.parametrize("settings", [{}, {"eager": True}, {"optimize_move_layers_out": False}], ids=str)
def test_the_updater_gets_the_same_however_the_network_is_run(plain, settings):
    assert_same(for_the_updater(PLACES, **settings), plain)


def test_the_updater_gets_the_same_under_xla():
    places = {name: PLACES[name] for name in ("before", "moved", "fed", "masked", "lstm")}
    assert_same(for_the_updater(places, jit_compile=True), for_the_updater(places, **PLAIN))


def test_lookups_are_counted_without_padding_in_a_loop_and_up_to_the_longest_sequence_outside(plain):
    labels, lengths = BATCH["labels"]
    read = np.bincount(np.concatenate([row[:length] for row, length in zip(labels, lengths, strict=True)]), minlength=5)
    padding = np.eye(5)[0] * (lengths.max() - lengths).sum()
    np.testing.assert_array_equal(plain[1]["fed/rec/own/W"].counts, read)
    np.testing.assert_array_equal(plain[1]["lstm/rec/W"].counts, read)
    np.testing.assert_array_equal(plain[1]["before/W"].counts, 2 * (read + padding))


TIED = {
    "map": {"W": {"reuse_layer": "table", "custom": lambda reuse_layer, **_: tf.transpose(reuse_layer.params["W"])}}
}


@pytest.mark.parametrize(
    ("table", "output", "is_sparse"),
    [
        ({}, {}, True),
        ({"L2": 0.1}, {}, False),
        ({"param_dropout": 0.1}, {}, False),
        ({"trainable": False}, {}, False),
        ({"use_transposed_weights": True}, {}, False),
        ({}, {"reuse_params": TIED}, False),
        ({}, {"reuse_params": {"map": {"W": "table"}}, "use_transposed_weights": True}, False),
        ({}, {"reuse_params": {"map": {"W": "table"}}, "use_transposed_weights": True, "loss": "sampling_loss"}, False),
    ],
)
def test_a_table_with_any_other_use_has_a_dense_gradient(table, output, is_sparse):
    network = {
        "table": embedding("data:labels", **table),
        "output": {"class": "softmax", "from": "table", "target": "labels", "loss": "ce", **output},
    }
    assert plan_of(network, layers=()).sparse_params == ["table/W"] * is_sparse
