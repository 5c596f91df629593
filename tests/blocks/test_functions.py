import itertools

import numpy as np
import pytest

from rnnframe import Model, blocks
from rnnframe.blocks import Linear, Merge, net_dict
from rnnframe.network import Mode
from tests.support.composing import BATCH, INPUTS, computed, runner_of, sequences
from tests.support.running import assert_close

DATA, GRID, VECTOR = INPUTS["data"], INPUTS["grid"], INPUTS["vector"]
REDUCTIONS = {
    "concat": lambda joined, axis: joined,
    **{name: getattr(np, name) for name in ("sum", "mean", "prod", "max", "min")},
    "logsumexp": np.logaddexp.reduce,
    "and": np.all,
    "or": np.any,
}


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_merge_reduces_an_axis_of_the_concatenation(axis):
    numbers = [lambda x: x, lambda x: 0.5 * x + 1]
    flags = [branch >> blocks.Compare(kind="greater", value=0.2) for branch in numbers]
    found = computed(**{x: Merge(flags if x in ("and", "or") else numbers, x, axis)(GRID) for x in REDUCTIONS})
    for row, grid in enumerate(sequences("grid")):
        own_axis = axis - (axis > 0)
        joined = np.concatenate([grid, 0.5 * grid + 1], own_axis)
        for mode, reduce in REDUCTIONS.items():
            assert_close(found[mode][row], reduce(joined > 0.2 if mode in ("and", "or") else joined, own_axis), mode)


def test_elementwise_merges_broadcast():
    found = computed(sum=Merge(mode="elemwise_sum")(DATA, VECTOR), mul=Merge(mode="elemwise_mul")(VECTOR, DATA, DATA))
    for row, (frames, vector) in enumerate(zip(sequences("data"), BATCH["vector"][0], strict=True)):
        assert_close(found["sum"][row], frames + vector)
        assert_close(found["mul"][row], frames**2 * vector)


def test_axes_of_size_one_broadcast_as_in_numpy():
    shapes = [(3, 1), (1, 3), (3, 3), (3,), (1, 1), (3, 1, 3), (1, 3, 1), (3, 3, 3)]
    pairs = [*itertools.combinations(map(blocks.rand_uniform, shapes), 2)]
    pairs += [(blocks.rand_uniform(shape), DATA) for shape in [(1, 6), (1, 1, 6), (1, 1, 1)]]
    pairs += [(GRID, blocks.rand_uniform(GRID.shape[2], 1)), (blocks.ones(3, 1), blocks.ones(1, 4))]
    operands = {f"{side}{n}": x for n, pair in enumerate(pairs) for side, x in zip("ab", pair, strict=True)}
    found = computed(**operands, **{f"sum{n}": Merge("elemwise_sum")(pair) for n, pair in enumerate(pairs)})
    for n, pair in enumerate(pairs):
        result, expected = found[f"sum{n}"], found[f"a{n}"] + found[f"b{n}"]
        unpadded = BATCH["data"][1].argmax() if DATA in pair or GRID in pair else ...
        assert result.shape == expected.shape, pair
        assert_close(result[unpadded], expected[unpadded], str(pair))


def test_variables_have_their_shapes_dtypes_and_values():
    values = {
        "zeros": blocks.zeros(2, 3, dtype="int32"),
        "ones": blocks.ones(device="cpu"),
        "random": blocks.rand_uniform([50, 40], dtype=np.float64, trainable=True),
        "undefined": blocks.undefined(4),
    }
    model = Model(net_dict(**values), {"vector": {"shape": (6,)}}, eager=True)
    found = {name: x.values for name, x in model.forward({"vector": BATCH["vector"]}, list(values)).items()}
    assert {name: (x.shape, x.dtype.name) for name, x in found.items()} == {
        "zeros": ((2, 3), "int32"),
        "ones": ((), "float32"),
        "random": ((50, 40), "float64"),
        "undefined": ((4,), "float32"),
    }
    assert (found["zeros"].any(), found["ones"]) == (False, 1)
    np.testing.assert_allclose(np.quantile(found["random"], [0, 0.25, 0.5, 1]), [0, 0.25, 0.5, 1], atol=0.04)


def test_only_trainable_variables_get_gradients_and_detach_stops_them():
    weight = blocks.ones(6, trainable=True)
    runner = runner_of(Mode.TRAIN, loss=blocks.minimize(blocks.sum(weight * blocks.detach(weight) * blocks.ones(6))))
    outcome, grads = runner(BATCH)
    assert_close(outcome.objective, (runner.params["ones/ones"] ** 2).sum())
    assert list(grads) == ["ones/ones"]
    assert_close(grads["ones/ones"], runner.params["ones/ones"])


def test_sums_skip_padding():
    shifted = GRID + 1
    time_major = blocks.Rec("lstm", 2)(DATA)
    found = computed(all=blocks.sum(shifted), some=blocks.sum(shifted, [1, -1]), lstm=blocks.sum(time_major, 1))
    assert_close(found["all"], sum((grid + 1).sum() for grid in sequences("grid")))
    assert_close(found["some"], [(grid + 1).sum((0, 2)) for grid in sequences("grid")])
    assert found["lstm"].shape == (3, 2)


def test_a_frame_loss_is_reduced_over_time_and_batch_independently():
    probabilities = blocks.Softmax(5)(DATA)
    losses = blocks.FrameLoss(target=INPUTS["labels"])(probabilities)
    modes = {"keep": lambda x: x, "sum": np.sum, "mean": np.mean}
    found = computed(p=probabilities, **{t + b: blocks.reduce_loss(losses, t, b) for t in modes for b in modes})
    rows = [-np.log(found["p"][row, range(len(labels)), labels]) for row, labels in enumerate(sequences("labels"))]
    for batch, over_batch in modes.items():
        for time in ("sum", "mean"):
            assert_close(found[time + batch], over_batch([modes[time](row) for row in rows]), time + batch)
        if batch != "keep":
            by_frame = [over_batch([row[step] for row in rows if step < len(row)]) for step in range(9)]
            assert_close(found["keep" + batch], by_frame, batch)
    for found_row, row in zip(found["keepkeep"], rows, strict=True):
        assert_close(found_row, row)


def test_the_summed_frame_loss_trains_as_the_loss_does():
    options = {"target": INPUTS["labels"], "name": "scores"}
    smoothing = {"label_smoothing": 0.1}
    losses = blocks.FrameLoss(target=INPUTS["labels"], kind_opts=smoothing)(blocks.Softmax(**options)(DATA))
    own = runner_of(Mode.TRAIN, loss=blocks.minimize(blocks.reduce_loss(losses, "sum", "sum")))(BATCH)
    usual = runner_of(Mode.TRAIN, scores=blocks.Softmax(loss="ce", loss_opts=smoothing, **options)(DATA))(BATCH)
    assert_close(own[0].objective, usual[0].objective)
    assert_close(own[1]["scores/W"], usual[1]["scores/W"])


def test_branches_keep_their_parameters():
    merge = Merge([Linear(2), Linear(3)])
    assert len(runner_of(a=merge(DATA), b=merge(VECTOR)).params) == 4
