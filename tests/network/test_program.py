"""Running a plan: what a batch may hold, noise, and lower precision."""

import numpy as np
import pytest

from rnnframe import DataError
from rnnframe.network import Mode
from tests.support import families
from tests.support.families import linear, loop
from tests.support.running import PLAIN, Runner, assert_close, assert_independent_of_batch, assert_same, make_batch

BATCH = make_batch()


@pytest.mark.parametrize("family", ["attention", "transformer"])
def test_attending_to_an_empty_sequence_gives_zeros_and_finite_gradients(family):
    run = Runner(getattr(families, family)(), layers=["output/context"], eager=True)
    batch = make_batch(frames=(0, 4), labels=(2, 2))
    outcome, grads = whole = run(batch)
    assert not outcome.outputs["output/context"].values[0].any()
    assert all(np.isfinite(grad).all() for grad in grads.values())
    assert_independent_of_batch(run, batch, whole)


def test_a_network_that_reads_no_data_still_gives_a_row_for_each_sequence():
    network = {"output": {"class": "constant", "value": 2.0, "with_batch_dim": True}}
    assert Runner(network, Mode.FORWARD).outputs(BATCH)["output"].values.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"data": (np.zeros((3, 9, 5)), [6, 9, 4])},
            r"data key 'data': expected the shape \[B, T, 6\], found \[3, 9, 5\]",
        ),
        ({"data": (np.zeros((3, 8, 6)), [6, 9, 4])}, "sequence 1 has the length 9, but the values hold 8 frames"),
        ({"data": (np.zeros((3, 9, 6)), [6, 9])}, "expected a length for each of the 3 sequences"),
        ({"data": (np.zeros((2, 9, 6)), [6, 9])}, "the same number of sequences"),
        ({"data": (np.zeros((3, 9, 6)), [6, 9, 5])}, "share their time axis, but sequence 2"),
        ({"labels": (np.full((3, 9), 5), [6, 9, 4])}, "sequence 0 holds the label 5, but there are only 5"),
        ({"labels": (np.zeros((3, 9)), [6, 9, 4])}, "expected labels, which are integers"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(changes, message):
    run = Runner({"output": {"class": "softmax", "loss": "ce", "target": "labels"}}, eager=True)
    with pytest.raises(DataError, match=message):
        run(BATCH | changes)


@pytest.mark.parametrize("settings", [{"eager": True}, PLAIN])
def test_dropout_differs_by_step_layer_and_seed_and_by_nothing_else(settings):
    dropped = {"class": "dropout", "from": "ones", "dropout": 0.5, "dropout_noise_shape": {"*": None}}
    unit = {"ones": {"class": "eval", "from": "data:source", "eval": "source(0) * 0 + 1"}}
    network = {"output": loop(unit | {"output": dropped, "second": dropped})}
    run, batch = Runner(network, layers=["output", "output/second"], **settings), make_batch(frames=[9] * 8)
    first, second = (result.values for result in run.outputs(batch).values())
    assert set(np.unique(first)) == {0, 2} and abs(first.mean() - 1) < 0.2
    assert_close(run.outputs(batch)["output"].values, first)
    later = run.outputs(batch, global_step=1)["output"].values
    reseeded = Runner(network, random_seed=1, **settings).outputs(batch)["output"].values
    for one, other in ((first, second), (first, later), (first, reseeded), (first[:, 1:], first[:, :-1])):
        assert 0.35 < (one != other).mean() < 0.65
    assert (Runner(network, Mode.EVAL, **settings).outputs(batch)["output"].values == 1).all()


def test_dropout_in_a_loop_is_drawn_once_where_the_input_stays():
    dropped = {"class": "dropout", "from": "base:data:vector", "dropout": 0.5}
    values = Runner({"output": loop({"output": dropped})}, **PLAIN).outputs(BATCH)["output"].values[1]
    assert len(np.unique(values, axis=0)) == 1 and 0 < np.count_nonzero(values[0]) < 6


def test_the_default_dropout_mask_changes_from_step_to_step_of_a_loop_with_feedback():
    unit = {"dropped": {"class": "dropout", "from": "prev:output", "dropout": 0.5}, "output": linear("dropped", 8)}
    values = Runner({"output": loop(unit)}, layers=["output/dropped"]).outputs(BATCH)["output/dropped"].values[1]
    assert len(np.unique(values[1:] == 0, axis=0)) > 4


@pytest.mark.parametrize(("family", "precision"), [("attention", "bfloat16"), ("transformer", "float16")])
def test_lower_precision_rounds_the_products_and_keeps_everything_else_in_float32(family, precision):
    network = getattr(families, family)()
    outcome, grads = Runner(network, mixed_precision=precision)(BATCH)
    exact, exact_grads = Runner(network, eager=True)(BATCH)
    assert {grad.dtype.name for grad in grads.values()} == {"float32"}
    assert 0 < abs(outcome.objective / exact.objective - 1) < 0.02
    assert_same(grads, exact_grads, tolerance=0.3)
    found = Runner(network, Mode.SEARCH, mixed_precision=precision, eager=True).outputs(BATCH)["output"]
    assert_close(
        found.scores[:, 0], Runner(network, Mode.SEARCH, eager=True).outputs(BATCH)["output"].scores[:, 0], "", 0.05
    )


def test_the_first_layer_without_a_finite_output_is_found_with_its_sequence():
    network = {
        "root": {"class": "activation", "from": "data:vector", "activation": "sqrt"},
        "output": linear("root", 2),
    }
    program, vectors = Runner(network).program, np.ones((3, 6))
    assert program.first_non_finite(program.feed({"vector": vectors}), 0) is None
    vectors[2, 1] = -1
    assert program.first_non_finite(program.feed({"vector": vectors}), 0) == ("root", [2])
