"""What a `choice` does with several targets, with a given label and with `keep_beams`, against enumeration."""

import itertools

import numpy as np

from rnnframe import Model
from rnnframe.network import Mode
from tests.support.examples.shapes import layer
from tests.support.running import Runner, assert_close, make_batch
from tests.support.sequences import log_softmax

BATCH = make_batch(frames=(2, 1))
FRAMES = BATCH["data"][0][0, :2]
PARTS = {
    "first": layer("slice", "data:source", axis="F", slice_end=5),
    "second": layer("slice", "data:source", axis="F", slice_start=2),
}
FIRST, SECOND = log_softmax(FRAMES[:, :5]), log_softmax(FRAMES[:, 2:])


def choice(source, **options):
    return layer("choice", source, input_type="logits", length_normalization=False, **options)


def searched(unit, *layers):
    network = {"output": layer("rec", unit=PARTS | unit)}
    return Runner(network, Mode.SEARCH, ["output", *layers], eager=True).outputs(BATCH)


def test_two_targets_are_chosen_together():
    pair = choice(["first", "second"], target=["labels", "classes"], beam_size=5, source_beam_sizes=[3, 1])
    found = searched({"output": pair}, "output/output/out_1")
    paths = itertools.product(*(np.argsort(-scores)[:3] for scores in FIRST))
    best = sorted(((FIRST[[0, 1], path].sum() + SECOND.max(1).sum(), list(path)) for path in paths), reverse=True)[:5]
    assert_close(found["output"].scores[0], [score for score, _ in best])
    assert found["output"].values[0].tolist() == [path for _, path in best]
    assert found["output/output/out_1"].values[0].tolist() == [SECOND.argmax(1).tolist()] * 5


def test_the_search_option_widens_the_beam_of_each_source():
    pair = choice(["first", "second"], target=["labels", "classes"], beam_size=1)
    extern_data = {"labels": {"dim": 5, "sparse": True}, "classes": {"dim": 4, "sparse": True}}
    extern_data |= {"data": {"vocab": {"labels": ["a"], "unknown_label": None}}}
    network = {
        "frames": layer("linear", "data", n_out=6, with_bias=False),
        "output": layer("rec", "frames", unit=PARTS | {"output": pair}),
    }
    found = Model(network, extern_data, {"frames/W": FRAMES[:1]}).hypotheses("a", beam_size=7)
    assert_close([each.score for each in found], -np.sort(-np.add.outer(FIRST[0], SECOND[0]), None)[:7])


def test_a_given_label_adds_its_score():
    unit = {"output": choice("second", beam_size=2), "read": layer("copy", "data:labels")}
    for adds in (None, False):
        given = choice("first", target="layer:read", search=False, add_to_beam_scores=adds)
        found = searched(unit | {"given": given}, "output/given")["output"]
        added = FIRST[[0, 1], BATCH["labels"][0][0, :2]].sum() if adds is None else 0
        assert_close(found.scores[0, 0], SECOND.max(1).sum() + added)


def test_keep_beams_continues_each_hypothesis_once():
    found = searched({"output": choice("first", beam_size=3, keep_beams=True)})["output"]
    assert found.values[0].tolist() == [[label, FIRST[1].argmax()] for label in np.argsort(-FIRST[0])[:3]]
