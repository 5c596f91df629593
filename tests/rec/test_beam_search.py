"""Beam search against enumeration, a search in plain Python, teacher forcing, and each sequence alone."""

import itertools

import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.network import Mode
from tests.support import families
from tests.support.families import linear, loop, lstm
from tests.support.plain_search import (
    Hypothesis,
    Toy,
    assert_beam,
    beam_search,
    best,
    hypotheses_in,
    log_softmax,
    toy_network,
)
from tests.support.running import (
    Runner,
    assert_close,
    assert_independent_of_batch,
    assert_same,
    make_batch,
    plan_of,
    result_rows,
    rows_of,
)

BATCH = make_batch()
VECTORS = BATCH["vector"][0]
RAW = {"length_normalization": False}


def searcher(network, layers=("output",), **settings):
    return Runner(network, Mode.SEARCH, layers, **{"eager": True, **settings})


def each_beam(run, ends=True):
    """For each sequence, its beam and the model in NumPy."""
    result = run.outputs(BATCH)["output"]
    return [(hypotheses_in(result, row, ends), Toy(run.params, vector)) for row, vector in enumerate(VECTORS)]


@pytest.mark.parametrize("normalized", [False, True])
def test_a_beam_that_holds_everything_equals_enumeration(normalized):
    choice = {"beam_size": 31, "length_normalization": normalized}
    ended = [(*labels, 0) for length in range(4) for labels in itertools.product((1, 2), repeat=length)]
    for found, toy in each_beam(searcher(toy_network(classes=3, choice=choice, max_seq_len=4))):
        everything = []
        for labels in (*ended, *itertools.product((1, 2), repeat=4)):
            log_prob = toy.log_prob(labels)
            score = log_prob / len(labels) * 4 / 5 if normalized else log_prob
            everything.append(Hypothesis(labels, score, log_prob, labels[-1] == 0))
        assert_beam(found, best(everything, 31))


def test_places_that_the_beam_cannot_fill_are_empty_and_last():
    run = searcher(toy_network(classes=2, choice={"beam_size": 5, **RAW}, max_seq_len=2))
    for found, toy in each_beam(run):
        assert_beam(found[:3], beam_search(toy.log_probs, 5, 2, None))
        assert all(x.labels == () and x.score < -1e20 and not x.finished for x in found[3:])


@pytest.mark.parametrize(
    ("size", "exponent", "include_eos"), [(1, 1.0, False), (2, None, False), (3, 1.0, True), (6, 0.5, False)]
)
def test_pruning_equals_a_plain_search(size, exponent, include_eos):
    choice = {"length_normalization_exponent": exponent} if exponent else RAW
    run = searcher(toy_network(choice={"beam_size": size, **choice}, include_eos=include_eos))
    for found, toy in each_beam(run, ends=not include_eos):
        expected = beam_search(toy.log_probs, size, 5, exponent)
        longest = max(len(x.labels) + (not x.finished and not include_eos) for x in expected)
        assert_beam(found, expected, longest if exponent else 1)


def test_state_follows_its_hypothesis_when_two_swap_places_before_any_end():
    probs = [[0.01, 0.6, 0.38, 0.01], [0.01, 0.33, 0.32, 0.34], [0.01, 0.02, 0.02, 0.95], [0.01, 0.7, 0.2, 0.09]]
    unit = {"prob": {"class": "softmax", "from": "prev:output", "n_out": 4, "with_bias": False}}
    run = Runner(
        toy_network(unit, choice={"beam_size": 2}, max_seq_len=3),
        Mode.SEARCH,
        ["output", "output/state"],
        {"output/rec/prob/W": np.log(probs)},
    )
    outputs = run.outputs(BATCH)
    for row, vector in enumerate(VECTORS):
        assert outputs["output"].values[row].tolist() == [[2, 3, 1], [1, 3, 1]]
        for labels, states in zip(outputs["output"].values[row], outputs["output/state"].values[row], strict=True):
            assert_close(states, Toy(run.params, vector).states(labels[:-1]))


@pytest.mark.parametrize("sizes", [(3, 3), (2, 4), (4, 2)])
def test_two_choices_in_a_step_prune_one_after_the_other(sizes):
    unit = {
        "tag_prob": {"class": "softmax", "from": "mixed", "n_out": 3},
        "mixed": families.add("state", "own", activation="tanh"),
        "own": linear("output", 5),
        "tag": {"class": "choice", "from": "tag_prob", "beam_size": sizes[1], **RAW, "is_output_layer": True},
    }
    run = searcher(toy_network(unit, choice={"beam_size": sizes[0], **RAW}), ["output", "output/tag"])
    outputs = run.outputs(BATCH)
    assert run.plan.outputs["output"].beam == sizes[1]
    for row, vector in enumerate(VECTORS):
        toy, beam = Toy(run.params, vector), [Hypothesis()]

        def options(labels, toy=toy):
            """Labels and tags take turns."""
            if len(labels) % 2 == 0:
                return toy.log_probs(labels[::2])
            mixed = np.tanh(toy.states(labels[:-1:2])[-1] + toy.dense("own", labels[-1]))
            return log_softmax(toy.dense("tag_prob", mixed))

        for turn in range(10):
            longer = [
                Hypothesis((*x.labels, label), x.score + own, x.score + own, turn % 2 == 1 and x.labels[-1] == 0)
                for x in beam
                if not x.finished
                for label, own in enumerate(options(x.labels))
            ]
            beam = best([*longer, *(x for x in beam if x.finished)], sizes[turn % 2])
            if all(x.finished for x in beam):
                break
        assert_beam(
            hypotheses_in(outputs["output"], row)[: len(beam)], [x._replace(labels=x.labels[::2]) for x in beam]
        )
        tags = [x.labels[1 : -2 if x.finished else None : 2] for x in beam]
        assert [x.labels for x in hypotheses_in(outputs["output/tag"], row, ends=False)[: len(beam)]] == tags


@pytest.mark.parametrize(
    ("limit", "lengths"),
    [
        ("max_len_from('base:data')", [2, 20, 0]),
        ("max(max_len_from('base:data') * 0.5, 3)", [3, 10, 3]),
        ("tf.maximum(max_len_from('base:data') // 4, 1)", [1, 5, 1]),
        (0, [0, 0, 0]),
    ],
)
def test_a_model_that_never_ends_stops_at_each_sequences_own_limit(limit, lengths):
    params = {"output/rec/prob/b": np.array([-50, 0, 0, 0], np.float32)}
    run, batch = Runner(toy_network(max_seq_len=limit), Mode.SEARCH, params=params), make_batch(frames=(2, 20, 0))
    result = run.outputs(batch)["output"]
    assert result.lengths.tolist() == [[length] * 3 for length in lengths]
    assert not result.finished.any()
    assert_independent_of_batch(run, batch)


def test_fifty_inputs_decode_alike_in_any_batches():
    random = np.random.default_rng(1)
    frames = random.integers(1, 9, 50)
    run, corpus = searcher(families.attention(), eager=False), make_batch(frames=frames)
    whole = run.outputs(corpus)["output"]
    assert len(np.unique(whole.lengths)) > 3
    for size, order in [(1, np.arange(50)), *itertools.product((7, 50), (np.argsort(frames), random.permutation(50)))]:
        for rows in np.split(order, range(size, 50, size)):
            assert_same(run.outputs(rows_of(corpus, rows))["output"], result_rows(whole, rows), tolerance=1e-4)


@pytest.mark.parametrize("family", ["attention", "transformer", "transducer"])
def test_teacher_forcing_gives_each_hypothesis_its_log_probability(family):
    network, key = getattr(families, family)(beam_size=4), "labels" if family == "transducer" else "classes"
    batch = make_batch(frames=(2, 5, 3))
    result = searcher(network).outputs(batch)["output"]
    found = [x for row in range(3) for x in hypotheses_in(result, row, ends=key == "classes")]
    assert {x.finished for x in found} == ({True} if family == "transducer" else {True, False})
    labels = np.array([[*x.labels, *[0] * (6 - len(x.labels))] for x in found])
    forced = rows_of(batch, np.repeat(range(3), 4)) | {key: (labels, np.array([len(x.labels) for x in found]))}
    probs = Runner(network, Mode.FORWARD, ["output/prob"], eager=True).outputs(forced)["output/prob"].values
    rescored = [np.log(own[range(len(x.labels)), x.labels]).sum() for x, own in zip(found, probs, strict=True)]
    assert_close([x.log_prob for x in found], rescored)


def test_the_previous_attention_weights_keep_their_source_lengths():
    mean = {"class": "reduce", "from": "prev:weights", "mode": "mean", "axes": "T"}
    network = families.attention({"mean": mean, "query": linear(["state", "mean"], 4)}, beam_size=4)
    batch = make_batch(frames=(3, 7), labels=(3, 2))
    for mode in (Mode.TRAIN, Mode.SEARCH):
        run = Runner(network, mode, ["output", "output/mean", "output/weights"], eager=True)
        assert_independent_of_batch(run, batch)
        for own, frames in zip(run.outputs(batch)["output/mean"].values, (3, 7), strict=True):
            assert_close(own[..., 1, 0].max(), 1 / frames)


def test_a_transducers_label_model_skips_the_blanks():
    network = families.transducer()
    label_model = network["output"]["unit"]["history"]["unit"]["subnetwork"]
    label_model["output"] = linear(["embedding", "prev:output"], 3, "tanh")
    run = searcher(network)
    result, toy, outer = run.outputs(BATCH)["output"], Toy(run.params, None), Toy(run.params, None, prefix="")
    for row, (frames, length) in enumerate(zip(*BATCH["data"], strict=True)):

        def log_probs(labels, frames=frames):
            state = np.zeros(3)
            for label in filter(None, labels):
                state = np.tanh(toy.dense("history/output", np.append(toy.dense("history/embedding", label), state)))
            encoded = np.tanh(outer.dense("encoder", frames[len(labels)]))
            return log_softmax(toy.dense("prob", np.tanh(toy.dense("joint", np.append(encoded, state)))))

        expected = [x._replace(finished=True) for x in beam_search(log_probs, 3, length, None, end=None)]
        assert_beam(hypotheses_in(result, row, ends=False), expected)


def test_decide_takes_the_best_and_other_layers_work_on_each_hypothesis():
    network = toy_network(choice=RAW, include_eos=True) | {
        "best": {"class": "decide", "from": "output"},
        "per_label": {"class": "decide", "from": "output", "length_normalization": True},
        "scores": {"class": "choice_get_beam_scores", "from": "output"},
        "read": lstm("output"),
        "again": loop({"output": lstm("data:source", reuse_params="base:read")}, "output"),
    }
    run = searcher(network, list(network))
    outputs = run.outputs(BATCH)
    beam, rows = outputs["output"], range(3)
    assert_close(outputs["best"].values, beam.values[:, 0])
    assert_close(outputs["per_label"].values, beam.values[rows, np.argmax(beam.scores / beam.lengths, 1)])
    assert_close(outputs["scores"].values, beam.scores)
    flat = {"classes": (beam.values.reshape(9, -1), beam.lengths.ravel())}
    expected = Runner({"read": lstm("data:classes")}, Mode.FORWARD, ["read"], eager=True).outputs(flat)["read"].values
    for name in ("read", "again"):
        assert_close(outputs[name].values, expected.reshape(3, 3, -1, 3))


def test_a_loop_without_a_choice_runs_until_its_end_layer_says_so():
    unit = {
        "output": {"class": "eval", "from": "prev:output", "eval": "source(0) - 2", "initial_output": "base:start"},
        "end": {"class": "compare", "from": "output", "kind": "less", "value": 0},
    }
    unit["output"]["out_type"] = {"shape": (), "dtype": "int32"}
    network = {"start": {"class": "length"}, "output": loop(unit, [], max_seq_len=20)}
    result = Runner(network, Mode.FORWARD).outputs(BATCH)["output"]
    assert result.values.tolist() == [[4, 2, 0, 0], [7, 5, 3, 1], [2, 0, 0, 0]]
    assert (result.lengths.tolist(), result.scores) == ([3, 4, 2], None)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (toy_network({"embedding": linear("data:classes", 3)}), "search cannot read 'data:classes', which is a target"),
        (toy_network(max_seq_len="longest('base:data')"), "but not 'longest'"),
        (toy_network(max_seq_len="max_len_from('base:dta')"), "unknown layer 'dta'. Did you mean 'data'"),
        (toy_network(max_seq_len="max_len_from('base:data:vector')"), "expected a time axis"),
        (toy_network(choice={"target": "labels"}), r"as \[B, 5\], found \[B, 4\]"),
        (toy_network(choice={"cheating": True}), "expected a 'target'"),
        (toy_network(choice={"beam_size": 10**6}), "'beam_size' must be at most"),
        (toy_network({"end": {"class": "compare", "from": "state", "value": 0}}), "one flag for each sequence"),
    ],
)
def test_a_mistake_in_a_search_is_found_by_planning(network, message):
    with pytest.raises(ConfigError, match=message):
        plan_of(network, Mode.SEARCH)
