import numpy as np
import pytest

from rnnframe import Model
from tests.support.examples.shapes import (
    CHUNKS,
    FRAMES,
    GRID,
    POSITION,
    VECTOR,
    layer,
    net,
)
from tests.support.references import BATCH, SEQUENCES, check, check_refused, each_case, each_mistake, forward
from tests.support.running import EXTERN_DATA, assert_close


def filled(x, multiple, value=0.0):
    return np.pad(x, [(0, -len(x) % multiple), (0, 0)], constant_values=value)


def summed_in_chunks(x):
    total, count = np.zeros_like(x), np.zeros((len(x), 1))
    for start in range(0, max(len(x) - 1, 1), 2):
        total[start : start + 3] += x[start : start + 3].cumsum(0)
        count[start : start + 3] += 1
    return total / count


CASES = [
    (net("merge_dims", GRID, axes="static"), lambda s: s.grid.reshape(-1, 12)),
    (net("merge_dims", GRID, axes=["static:0", "T"]), lambda s: s.grid.reshape(-1, 3)),
    (net("merge_dims", GRID, axes=["static:0", "T"], keep_order=True), lambda s: s.grid.swapaxes(0, 1).reshape(-1, 3)),
    (net("combine_dims", GRID, axes="except_time"), lambda s: s.grid.reshape(-1, 12)),
    (net("split_dims", axis="T", dims=(-1, 4), pad_value=7), lambda s: filled(s.data, 4, 7).reshape(-1, 4, 6)),
    (net("split_dims", axis="T", dims=(2, -1)), lambda s: filled(s.data, 2).reshape(2, -1, 6).swapaxes(0, 1)),
    (
        net("split_dims", axis="F", dims=(-1, 4), pad_to_multiples=True),
        lambda s: filled(s.data.T, 4).T.reshape(-1, 2, 4),
    ),
    (
        net("split_dims", "flat", {"flat": layer("merge_dims", VECTOR, axes="BF")}, axis="B", dims=(-1, 6)),
        lambda s: s.vector,
    ),
    (net("split_batch_time", "frames", FRAMES, base="data"), lambda s: s.data),
    (net("time_unchunking", "summed", CHUNKS, chunking_layer="chunks"), lambda s: summed_in_chunks(s.data)),
    (net("expand_dims", axis="spatial", dim=2), lambda s: np.stack([s.data] * 2, 1)),
    (net("expand_dims", axis="F"), lambda s: s.data[..., None]),
    (
        net("squeeze", "first", {"first": layer("slice_nd", size=None, start=POSITION)}, axis="T"),
        lambda s: s.data[s.position],
    ),
    (net("swap_axes", GRID, axis1="s:1", axis2="F"), lambda s: s.grid.swapaxes(1, 2)),
    (
        net("merge_dims", "t", {"t": layer("transpose", GRID, perm=["B", "T", "F", "s:1"])}, axes="static"),
        lambda s: s.grid.swapaxes(1, 2).reshape(-1, 12),
    ),
]
MISTAKES = [
    (net("split_dims", axis="F", dims=(-1, 4)), "cannot split the axis of size 6"),
    (net("split_dims", axis="T", dims=(2, 2)), "expected a -1"),
    (net("split_dims", axis="B", dims=(-1, 2)), "has no beam"),
    (net("split_batch_time", base="data"), "expected a batch that holds"),
    (net("time_unchunking", chunking_layer="data"), "of the class time_chunking"),
    (net("squeeze", axis="F"), "axes of size 1"),
    (net("expand_dims", axis=7), "cannot insert"),
    (net("transpose", perm=["B", "T"]), "each axis"),
]


@each_case(CASES)
def test_equals_numpy_on_each_sequence(network, reference):
    check(network, reference)


@each_mistake(MISTAKES)
def test_a_mistake_is_named_while_planning(network, words):
    check_refused(network, words)


@pytest.mark.parametrize("network", [net("merge_dims", axes="BT"), net("flatten_batch")])
def test_padding_does_not_enter_the_batch(network):
    assert_close(forward(network).values, np.concatenate([s.data for s in SEQUENCES]))


def test_a_beam_can_be_taken_out_of_the_batch():
    unit = {
        "p": layer("softmax", "data:source", n_out=5),
        "output": layer("choice", "p", beam_size=3, target="labels"),
    }
    network = {"loop": layer("rec", unit=unit), "scores": layer("choice_get_beam_scores", "loop")}
    model = Model(net("split_dims", "scores", network, axis="B", dims=(-1, 3)), EXTERN_DATA, eager=True)
    results = model.search(BATCH, ["loop", "output"])
    assert results["output"].scores is None
    assert_close(results["output"].values, results["loop"].scores)
