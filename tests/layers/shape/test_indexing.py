import numpy as np

from rnnframe import Dim
from tests.support.examples.shapes import (
    CLASSES,
    GRID,
    LABELS,
    OTHER,
    POSITION,
    SORTED,
    VECTOR,
    in_loop,
    layer,
    net,
)
from tests.support.references import check, check_refused, each_case, each_mistake
from tests.support.running import EXTERN_DATA


def at(x, positions):
    """Zeros where there is no such position."""
    positions = np.asarray(positions)
    return np.concatenate([x, np.zeros_like(x[:1])])[np.where((positions >= 0) & (positions < len(x)), positions, -1)]


def added_at(x, positions, size):
    return (positions == np.arange(size)[:, None]) @ x


def kept_from(x, start, size, value):
    return np.where(np.isin(np.arange(len(x)), range(start, start + size))[:, None], x, value)


LONGER = {"longer": layer("repeat", repetitions=2)}
TOP = {"top": layer("top_k", GRID, axis=["T", "F"], k=4)}
CASES = [
    (net("slice", axis="T", slice_start=1, slice_end=-1, slice_step=2), lambda s: s.data[1:-1:2]),
    (net("slice", axis="T", slice_start=4), lambda s: s.data[4:]),
    (net("slice", axis="T", slice_start=-4), lambda s: at(s.data, np.arange(-4, 0) + len(s.data))),
    (net("slice", axis="T", slice_end=5), lambda s: at(s.data, range(5))),
    (net("slice", axis="T", slice_step=-2), lambda s: s.data[::-2]),
    (net("slice", axis="F", slice_start=-2, slice_step=-2), lambda s: s.data[:, -2::-2]),
    (net("slice_nd", start=-1, size=5), lambda s: at(s.data, range(-1, 4))),
    (
        net("slice_nd", start=POSITION, size=None, min_size=4),
        lambda s: at(s.data, range(s.position, max(len(s.data), s.position + 4))),
    ),
    (net("slice_nd", start=1, size=POSITION), lambda s: s.data[1 : 1 + s.position]),
    (net("slice_nd", OTHER, start=LABELS, size=2), lambda s: at(s.other, s.labels[:, None] + [0, 1])),
    (
        net("slice_nd", "longer", LONGER, size=EXTERN_DATA["data"]["same_dim_tags_as"]["t"]),
        lambda s: s.data.repeat(2, 0)[: len(s.data)],
    ),
    (
        in_loop("slice_nd", "base:data:other", start=":i", size=2),
        lambda s: at(s.other, np.arange(len(s.data))[:, None] + [0, 1]),
    ),
    (
        net("seq_len_mask", mask_value=-1, window_start=POSITION, window_size=2),
        lambda s: kept_from(s.data, s.position, 2, -1),
    ),
    (net("gather", axis="T", position=-1), lambda s: s.data[-1]),
    (net("gather", axis="F", position=LABELS), lambda s: s.data[np.arange(len(s.data)), s.labels]),
    (net("gather", OTHER, axis="T", position=LABELS), lambda s: at(s.other, s.labels)),
    (
        net("gather", OTHER, axis="T", position=LABELS, clip_to_valid=True),
        lambda s: s.other.take(s.labels, 0, mode="clip"),
    ),
    (net("gather_nd", VECTOR, position=LABELS), lambda s: s.vector[s.labels]),
    (in_loop("gather_nd", "base:data:other", position=":i"), lambda s: at(s.other, range(len(s.data)))),
    (
        net("scatter_nd", position=LABELS, position_axis="T", output_dim_via_time_from=OTHER),
        lambda s: added_at(s.data, s.labels, len(s.other)),
    ),
    *(
        (
            net("search_sorted", [], SORTED, sorted_sequence="sorted", values=CLASSES, side=side),
            lambda s, side=side: np.searchsorted(s.labels.cumsum(), s.classes, side),
        )
        for side in ("left", "right")
    ),
    (net("top_k", axis="T", k=4), lambda s: at(-np.sort(-s.data, 0), range(4)).T),
    (net("copy", "top/indices0", TOP), lambda s: np.argsort(-s.grid.swapaxes(0, 1).reshape(4, -1))[:, :4] // 3),
]
MISTAKES = [
    (net("slice", axis="T", slice_start=-3, slice_end=2), "whose size varies"),
    (net("slice", axis="B", slice_start=1), "other than the batch"),
    (net("slice_nd", start=VECTOR, size=2), "expected integers as 'start'"),
    (net("slice_nd", size=Dim.spatial("elsewhere")), "nothing gives the lengths"),
    (net("gather", axis="F", position=6), "no position 6"),
    (net("seq_len_mask", mask_value=0, window_size=2), "belong together"),
    (net("scatter_nd", position=LABELS, position_axis="T"), "output_dim_via_time_from"),
    (net("top_k", axis="F", k=7), "7 largest of 6"),
]


@each_case(CASES)
def test_equals_numpy_on_each_sequence(network, reference):
    check(network, reference)


@each_mistake(MISTAKES)
def test_a_mistake_is_named_while_planning(network, words):
    check_refused(network, words)
