import numpy as np
import pytest

from rnnframe.network import Mode
from tests.support.examples.shapes import (
    COUNTS,
    GRID,
    HISTORY,
    in_loop,
    layer,
    net,
)
from tests.support.references import BATCH, SEQUENCES, check, check_refused, each_case, each_mistake, forward
from tests.support.running import Runner, assert_close, make_batch

CASES = [
    *(
        (net("reduce", mode=mode, axes="T"), lambda s, mode=mode: getattr(s.data, mode)(0))
        for mode in ("mean", "min", "prod", "argmin")
    ),
    (net("reduce", GRID, mode="max", axes="TF", keep_dims=True), lambda s: s.grid.max((0, 2), keepdims=True)),
    (
        net("reduce", "big", {"big": layer("compare", kind="greater", value=-1.0)}, mode="all", axes="T"),
        lambda s: (s.data > -1).all(0),
    ),
    (net("reduce", "counts", COUNTS, mode="min", axes="T"), lambda s: s.labels.min()),
    (net("reduce_out", mode="mean", num_pieces=3), lambda s: s.data.reshape(-1, 2, 3).mean(2)),
    (net("math_norm", p=3, axes="T"), lambda s: np.linalg.norm(s.data, 3, 0)),
    (net("cumsum", reverse=True, additional_left_summand_per_element=2), lambda s: (s.data + 2)[::-1].cumsum(0)[::-1]),
    (in_loop("cumsum"), lambda s: s.data.cumsum(0)),
    (net("rec", unit=HISTORY), lambda s: s.data.cumsum(0) / np.arange(1, len(s.data) + 1)[:, None]),
]
MISTAKES = [
    (net("reduce", mode="argmax", axes="TF"), "expects one axis"),
    (net("reduce", mode="any", axes="T"), "expects flags"),
    (net("reduce_out", mode="max", num_pieces=4), "multiple of 4"),
    (in_loop("cumsum", reverse=True), "still to come"),
    (net("cum_concat"), "belongs in the unit"),
    (net("accumulate_mean", exp_average=0.1, axes="B"), "whose size varies"),
]


@each_case(CASES)
def test_equals_numpy_on_each_sequence(network, reference):
    check(network, reference)


@each_mistake(MISTAKES)
def test_a_mistake_is_named_while_planning(network, words):
    check_refused(network, words)


@pytest.mark.parametrize("mode", ["mean", "max", "min", "logsumexp"])
def test_an_empty_sequence_gives_zero(mode):
    result = forward(net("reduce", mode=mode, axes="T"), make_batch(frames=(0, 4)))
    assert not result.values[0].any()
    assert result.values[1].all()


def test_a_mean_over_the_batch_counts_valid_frames():
    assert_close(
        forward(net("reduce", mode="mean", axes="BT")).values, np.concatenate([s.data for s in SEQUENCES]).mean(0)
    )


def test_the_running_mean_moves_only_in_training():
    network = net("accumulate_mean", exp_average=0.25, is_prob_distribution=True)
    mean = np.concatenate([s.data for s in SEQUENCES]).mean(0)
    outcome, _ = Runner(network, eager=True)(BATCH)
    assert_close(outcome.outputs["output"].values, np.full(6, 1 / 6))
    assert_close(outcome.updates["output/mean_1"], 0.75 / 6 + 0.25 * mean)
    assert not Runner(network, Mode.FORWARD, eager=True)(BATCH)[0].updates
