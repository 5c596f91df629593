import numpy as np

from tests.support.examples.shapes import (
    COUNTS,
    GRID,
    LABELS,
    OTHER,
    POSITION,
    VECTOR,
    in_loop,
    layer,
    net,
)
from tests.support.references import check, check_refused, each_case, each_mistake


def padded(x, before, after, mode="constant", **options):
    return np.pad(x, [(before, after)] + [(0, 0)] * (x.ndim - 1), mode, **options)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


CASES = [
    (
        net("pad", GRID, axes="spatial", padding=[(1, 2), (0, 1)], value=-1),
        lambda s: np.pad(s.grid, [(1, 2), (0, 1), (0, 0)], constant_values=-1),
    ),
    *(
        (net("pad", axes="T", padding=(2, 4), mode=ours), lambda s, mode=mode: padded(s.data, 2, 4, mode))
        for ours, mode in (("reflect", "reflect"), ("symmetric", "symmetric"), ("replication", "edge"))
    ),
    (net("prefix_in_time", prefix=VECTOR, repeat=2), lambda s: np.vstack([s.vector, s.vector, s.data])),
    (
        net("prefix_in_time", LABELS, prefix=4, repeat=POSITION),
        lambda s: padded(s.labels, s.position, 0, constant_values=4),
    ),
    (net("prefix_in_time", OTHER, size_base="data"), lambda s: padded(s.other, 1, 9)[: len(s.data)]),
    (net("postfix_in_time", postfix=VECTOR), lambda s: np.vstack([s.data, s.vector])),
    (net("shift_axis", axis="T", amount=2, pad_value=5), lambda s: padded(s.data, 2, 0, constant_values=5)[:-2]),
    (net("shift_axis", axis="T", amount=2, pad=False), lambda s: s.data[:-2]),
    (net("shift_axis", axis="T", amount=-1, adjust_size_info=False), lambda s: padded(s.data[1:], 0, 1)),
    (net("shift_axis", axis="F", amount=-2), lambda s: padded(s.data.T[2:], 0, 2).T),
    (in_loop("shift_axis", axis="T", amount=2, pad_value=5), lambda s: padded(s.data, 2, 0, constant_values=5)[:-2]),
    (net("tile", multiples={"T": 2, "F": 3}), lambda s: np.tile(s.data, (2, 3))),
    (net("repeat", "data", COUNTS, repetitions="counts"), lambda s: s.data.repeat(s.labels, 0)),
    (net("repeat", repetitions=POSITION), lambda s: s.data.repeat(s.position, 0)),
    (net("stack", ["data", VECTOR]), lambda s: np.stack(np.broadcast_arrays(s.data, s.vector), 1)),
    (net("concat", [("data", "T"), (OTHER, "T"), ("data", "T")]), lambda s: np.vstack([s.data, s.other, s.data])),
    (net("copy", "parts/1", {"parts": layer("split", size_splits=(1, -1, 2))}), lambda s: s.data[:, 1:4]),
    (net("gating", activation=None), lambda s: s.data[:, :3] * sigmoid(s.data[:, 3:])),
]
MISTAKES = [
    (net("pad", axes="TF", padding=[(1, 1)]), "a pair of widths"),
    (net("postfix_in_time", postfix=OTHER), "expected a frame"),
    (in_loop("shift_axis", axis="T", amount=-1), "only be shifted to the right"),
    (net("concat", [("data", "T"), (GRID, "T")]), "differ in one axis only"),
    (net("stack", ["data", LABELS]), "one dtype"),
    (net("split", num_splits=4), "into 4 equal parts"),
    (net("gating", GRID, activation=None), "even number"),
]


@each_case(CASES)
def test_equals_numpy_on_each_sequence(network, reference):
    check(network, reference)


@each_mistake(MISTAKES)
def test_a_mistake_is_named_while_planning(network, words):
    check_refused(network, words)
