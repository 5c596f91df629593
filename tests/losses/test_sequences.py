"""Losses over whole sequences, against enumeration."""

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from rnnframe import Model
from rnnframe.errors import DataError
from rnnframe.network import Mode
from tests.support.alignments import ctc_paths, ctc_totals, transducer_total
from tests.support.examples.frames import SEARCH
from tests.support.examples.shapes import layer, net
from tests.support.running import Runner, make_batch
from tests.support.sequences import assert_each, log_softmax, model_for, normal, numeric_gradient, padded, unpadded

SEQUENCES, TARGETS = normal([4, 3, 2, 1], 3), [(0, 1, 1), (1, 0), (), (1,)]
BATCH = {"data": padded(SEQUENCES), "classes": padded(TARGETS)}
IDENTITY = {"output/W": np.eye(3), "output/b": np.zeros(3)}


def ctc(**ctc_opts):
    return model_for(net("softmax", loss="ctc", loss_opts={"ctc_opts": ctc_opts}), SEQUENCES, IDENTITY, 2)


@pytest.mark.parametrize("merge_repeats", [True, False])
def test_ctc(merge_repeats):
    def loss(weights):
        pairs = zip(SEQUENCES, TARGETS, strict=True)
        return -sum(ctc_totals(log_softmax(x @ weights), merge_repeats)[labels] for x, labels in pairs)

    step = ctc(ctc_merge_repeated=merge_repeats).gradients(BATCH)
    assert step.objective == pytest.approx(loss(np.eye(3)), 1e-5)
    assert_each([step.grads["output/W"]], [numeric_gradient(loss, np.eye(3))])
    best = [max(ctc_paths(x, merge_repeats), key=lambda path: path[2])[0] for x in SEQUENCES]
    assert step.errors["output"] == sum(map(Levenshtein.distance, best, TARGETS))


def test_a_target_too_long_for_ctc_is_named_or_skipped():
    batch = {"data": padded(SEQUENCES[1:3]), "classes": padded([(1, 0), (1, 1)])}
    with pytest.raises(DataError, match="sequence 1 needs 3 frames for its 2 labels, but the output has 2"):
        ctc().gradients(batch)
    skipped = ctc(ignore_longer_outputs_than_inputs=True).gradients(batch)
    alone = ctc().gradients({key: (values[:1], lengths[:1]) for key, (values, lengths) in batch.items()})
    assert_each([skipped.objective, skipped.grads["output/W"]], [alone.objective, alone.grads["output/W"]])


def test_outside_training_the_ctc_error_is_that_of_the_likeliest_labels():
    # The best path is all blanks, but "0" has more paths.
    batch = {"data": padded([np.log([[0.4, 1e-3, 0.6]] * 2)] * 2), "classes": padded([[0], [0]])}
    extern_data = {"data": {"dim": 3}, "classes": {"dim": 2, "sparse": True}}
    runners = [
        Runner(net("softmax", loss="ctc"), mode, (), IDENTITY, extern_data, eager=True)
        for mode in (Mode.TRAIN, Mode.EVAL)
    ]
    assert [runner(batch)[0].errors["output"] for runner in runners] == [2, 0]


@pytest.mark.parametrize("topology", ["ctc", "rna"])
def test_forced_alignment(topology):
    network = net("forced_align", align_target="data:classes", topology=topology, input_type="logits")
    found = model_for(network, SEQUENCES, classes=2).forward(BATCH, ["output", "output/scores"])
    best = [
        max((path for path in ctc_paths(log_softmax(x), topology == "ctc") if path[0] == labels), key=lambda p: p[2])
        for x, labels in zip(SEQUENCES, TARGETS, strict=True)
    ]
    assert [tuple(path) for path in unpadded(found["output"])] == [path for _, path, _ in best]
    assert_each(found["output/scores"].values, [score for *_, score in best])


@pytest.mark.parametrize("blank", [-1, 0])
def test_transducer(blank):
    joint = {
        "started": layer("prefix_in_time", "data:classes", prefix=0),
        "prefixes": layer("linear", "started", n_out=3, with_bias=False),
        "joint": layer("combine", ["prefixes", "data"], kind="mul", allow_broadcast_all_sources=True),
    }
    network = net("softmax", "joint", joint, n_out=4, loss="transducer", loss_opts={"blank_index": blank})
    targets, embedding = [(1, 2, 2), (2, 1), (), (1, 2, 1)], normal([3], 3, seed=1)[0]
    params = {"prefixes/W": embedding, "output/W": normal([3], 4, seed=2)[0], "output/b": np.zeros(4)}

    def loss(weights):
        grids = [
            log_softmax((x[:, None] * embedding[[0, *y]]) @ weights) for x, y in zip(SEQUENCES, targets, strict=True)
        ]
        return -sum(transducer_total(grid, labels, blank) for grid, labels in zip(grids, targets, strict=True))

    step = model_for(network, SEQUENCES, params, 3).gradients(BATCH | {"classes": padded(targets)})
    assert step.objective == pytest.approx(loss(params["output/W"]), 1e-5)
    assert_each([step.grads["output/W"]], [numeric_gradient(loss, params["output/W"])])


def error_of(loss, outputs, targets, **options):
    labels = {"dim": 4, "sparse": True}
    model = Model(net("copy", loss=loss, loss_opts=options), {"data": labels, "classes": labels}, eager=True)
    return model.gradients({"data": padded(outputs), "classes": padded(targets)}).errors["output"]


def test_edit_distance():
    outputs, targets = [[1, 2, 3, 0], [], [2], []], [[1, 1, 0, 3, 3], [1, 2], [], []]
    assert error_of("edit_distance", outputs, targets) == sum(map(Levenshtein.distance, outputs, targets))
    assert error_of("edit_distance", outputs[:1], targets[:1], label_map={2: 1, 3: None}) == 0
    assert error_of("edit_distance", [[1, 1, 3, 1, 2, 2]], [[1, 1, 2]], ctc_decode=True) == 0


def test_bleu():
    output, brevity = [1, 2, 2, 0, 3, 1], np.exp(1 - 7 / 6)
    assert error_of("bleu", [output, []], [output, [1]]) == pytest.approx(-1)
    assert error_of("bleu", [output], [[1, 2, 2, 0, 3, 2, 2]]) == pytest.approx(-brevity * (2 / 6) ** 0.25, 1e-5)
    smoothed = (3 / 6 * 1 / 5 * 0.5 / 4 * 0.25 / 3) ** 0.25
    assert error_of("bleu", [output], [[1, 3, 3, 1, 1, 1, 1]]) == pytest.approx(-brevity * smoothed, 1e-5)


def test_losses_on_a_beam():
    options = {"loss": {"class": "edit_distance"}, "loss_kind": "error"}
    network = net("copy", "search", SEARCH, loss="expected_loss", loss_opts=options)
    batch = make_batch()
    outcome, _ = Runner(network | {"best": layer("decide", "search", loss="search_score")}, eager=True)(batch)
    beam, expected = outcome.outputs["output"], 0
    for row, (target, length) in enumerate(zip(*batch["classes"], strict=True)):
        costs = np.array(
            [
                Levenshtein.distance(x[: beam.lengths[row, 0]].tolist(), target[:length].tolist())
                for x in beam.values[row]
            ]
        )
        expected += np.exp(log_softmax(beam.scores[row])) @ (costs - costs.mean()) / 3
    assert outcome.losses == pytest.approx({"output": expected, "best": -beam.scores[:, 0].sum()}, abs=1e-4)
    assert outcome.counts == pytest.approx({"output": 6, "best": 19})


@pytest.mark.parametrize("blank", [0, 1])
def test_the_ctc_blank_may_be_any_label(blank):
    order = np.insert([0, 1], blank, 2)  # For each class, the one that it is when the blank is the last.
    moved, targets = [x[:, order] for x in SEQUENCES], [tuple(np.argsort(order)[list(x)]) for x in TARGETS]
    network = net("softmax", loss="ctc", n_out=3, loss_opts={"blank_index": blank})
    aligning = {"align_target": "data:classes", "topology": "ctc", "input_type": "prob", "blank_idx": blank}
    network["aligned"] = {"class": "forced_align", "from": "output", **aligning}
    network["errors"] = {"class": "loss", "from": "output", "loss_": "ctc", "loss_opts_": {"blank_index": blank}}
    network["errors"]["use_error"] = True
    model, batch = model_for(network, moved, IDENTITY, 3), {"data": padded(moved), "classes": padded(targets)}
    step, expected = model.gradients(batch), ctc().gradients(BATCH)
    assert step.objective == pytest.approx(expected.objective) and step.errors == expected.errors
    results = model.forward(batch, ["aligned", "errors"])
    for row, (logits, labels) in enumerate(zip(SEQUENCES, TARGETS, strict=True)):
        best = max((path for path in ctc_paths(logits) if path[0] == labels), key=lambda path: path[2])[1]
        assert tuple(order[results["aligned"].values[row, : len(logits)]]) == best
        totals = ctc_totals(log_softmax(logits))
        assert results["errors"].values[row] == Levenshtein.distance(max(totals, key=totals.get), labels)
    with pytest.raises(DataError, match=f"has the label {blank} in its target"):
        model.gradients(batch | {"classes": padded([(blank,)] * 4)})
