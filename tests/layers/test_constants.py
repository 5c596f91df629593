import numpy as np
import pytest

from rnnframe.core.refused import REFUSED_LAYERS
from rnnframe.core.registry import LAYERS
from rnnframe.errors import ConfigError
from tests.support.examples.shapes import (
    GRID,
    OTHER,
    POSITION,
    VECTOR,
    in_loop,
    layer,
    net,
)
from tests.support.families import linear
from tests.support.references import check, check_refused, each_case, each_mistake, forward
from tests.support.running import Runner, assert_same, make_batch

CASES = [
    (net("constant", [], value=[[1, 2]], with_batch_dim=True), lambda s: [[1, 2]]),
    (net("constant", [], value=True, shape=(2,), with_batch_dim=True), lambda s: [True, True]),
    (net("variable", [], shape=(2,), init=[3.0, 4.0], add_batch_axis=True), lambda s: [3.0, 4.0]),
    (net("length", OTHER), lambda s: len(s.other)),
    (net("range_in_axis", OTHER, axis="T"), lambda s: np.arange(len(s.other))),
    (in_loop("range_in_axis", axis="T"), lambda s: np.arange(len(s.data))),
    (net("range_from_length", POSITION), lambda s: np.arange(s.position)),
    (net("cast", dtype="int32"), lambda s: s.data.astype(int)),
    (net("reinterpret_data", OTHER, size_base="data"), lambda s: np.pad(s.other, [(0, 9), (0, 0)])[: len(s.data)]),
    (net("reinterpret_data", GRID, set_axes={"F": "static:0"}), lambda s: s.grid.swapaxes(1, 2)),
]
MISTAKES = [
    (net("constant", [], value=None), "expected a number"),
    (net("range", [], start=3, limit=1), "expected a range"),
    (net("cast", dtype="flaot32"), "float32"),
    (net("reinterpret_data", set_sparse=True), "only integers"),
    (net("reinterpret_data", size_base=VECTOR), "expects a time axis"),
]


@each_case(CASES)
def test_equals_numpy_on_each_sequence(network, reference):
    check(network, reference)


@each_mistake(MISTAKES)
def test_a_mistake_is_named_while_planning(network, words):
    check_refused(network, words)


def test_range_counts_like_python():
    assert forward(net("range", [], start=5, limit=-2, delta=-3)).values.tolist() == [5, 2, -1]


def test_no_class_is_both_offered_and_refused():
    assert not [name for name in REFUSED_LAYERS if name in LAYERS.entries]


@pytest.mark.parametrize(("kind", "words"), [("fast_bw", "RASR"), ("swap_time_feature", "swap_axes")])
def test_a_class_that_cannot_run_is_refused_by_name(kind, words):
    with pytest.raises(ConfigError, match=words):
        forward(net(kind))


def test_scaled_grad_changes_only_the_gradient_of_what_comes_before():
    def step(scale):
        given = {"hidden": linear("data", 3), "scaled": layer("scaled_grad", "hidden", scale=scale)}
        return Runner(given | {"output": linear("scaled", 2, "tanh", loss="as_is")}, eager=True)(make_batch())

    (outcome, grads), (plain_outcome, plain) = step(-0.5), step(1)
    assert plain["hidden/W"].any()
    assert_same(outcome, plain_outcome)
    assert_same(grads, {name: grad * (-0.5 if name.startswith("hidden") else 1) for name, grad in plain.items()})
