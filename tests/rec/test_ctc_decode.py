"""CTC and transducer decoding against enumeration."""

import collections

import numpy as np
import pytest

from rnnframe.errors import ConfigError
from tests.support.alignments import ctc_paths, ctc_totals
from tests.support.examples.shapes import layer, net
from tests.support.sequences import log_softmax, model_for, normal, outputs_of, padded

SEQUENCES = normal([4, 2, 0, 3], 3)
BATCH = {"data": padded(SEQUENCES)}
TABLE = normal([2], 2, seed=1)[0]
# Its scores depend on the whole prefix, so its state must follow each hypothesis and skip blanks and repeats.
SUMMING_MODEL = {
    "class": "subnetwork",
    "subnetwork": {
        "row": layer("linear", n_out=2, with_bias=False, forward_weights_init=TABLE),
        "sum": layer("combine", ["row", "prev:sum"], kind="add"),
        "output": layer("activation", "sum", activation="softmax"),
    },
}


def hypotheses(result, row):
    """(labels, score, log-probability), best first."""
    fields = zip(result.values[row], result.lengths[row], result.scores[row], result.log_probs[row], strict=True)
    return [(tuple(values[:length]), score, log_prob) for values, length, score, log_prob in fields if score > -1e9]


def lm_score(labels):
    return log_softmax(np.cumsum(TABLE[[1, *labels]], 0))[np.arange(len(labels) + 1), [*labels, 0]].sum()


def test_greedy_takes_the_best_path():
    found = outputs_of(model_for(net("ctc_decode"), SEQUENCES), SEQUENCES)
    assert list(map(tuple, found)) == [max(ctc_paths(x), key=lambda path: path[2])[0] for x in SEQUENCES]


@pytest.mark.parametrize("with_lm", [False, True])
def test_a_wide_prefix_search_finds_every_sequence_once_with_its_full_sum(with_lm):
    options = {"lm": SUMMING_MODEL, "lm_scale": 0.7, "lm_start_label": 1, "lm_end_label": 0, "label_bonus": 0.3}
    network = net("ctc_decode", beam_size=20, input_type="logits", **(options if with_lm else {}))
    result = model_for(network, SEQUENCES, eager=not with_lm).search(BATCH)["output"]
    for row, sequence in enumerate(SEQUENCES):
        totals = ctc_totals(log_softmax(sequence))
        scores = {x: total + with_lm * (0.7 * lm_score(x) + 0.3 * len(x)) for x, total in totals.items()}
        found = hypotheses(result, row)
        assert [labels for labels, *_ in found] == sorted(scores, key=scores.get, reverse=True)
        np.testing.assert_allclose([x[1:] for x in found], [(scores[x], totals[x]) for x, *_ in found], atol=1e-4)


def test_a_narrow_prefix_search_prunes_after_merging():
    (sequence,) = normal([25], 3, seed=3)
    beam = {(): np.array([1.0, 0.0])}
    for frame in np.exp(log_softmax(sequence)):
        after = collections.defaultdict(lambda: np.zeros(2))
        for prefix, (by_blank, by_label) in beam.items():
            after[prefix] += (by_blank + by_label) * frame[2], by_label * frame[prefix[-1]] if prefix else 0
            for label in (0, 1):
                after[*prefix, label][1] += (by_blank + by_label * (prefix[-1:] != (label,))) * frame[label]
        beam = dict(sorted(after.items(), key=lambda item: -item[1].sum())[:4])
    model = model_for(net("ctc_decode", beam_size=4, input_type="logits"), [sequence], eager=False)
    found = hypotheses(model.search({"data": padded([sequence])})["output"], 0)
    assert [labels for labels, *_ in found] == list(beam)
    np.testing.assert_allclose([x[1] for x in found], np.log([x.sum() for x in beam.values()]), atol=1e-4)


def test_a_language_model_of_other_labels_is_refused():
    with pytest.raises(ConfigError, match=r"expected 'lm' to give \[B, 2\]"):
        model_for(net("ctc_decode", lm={"class": "softmax", "n_out": 3}), SEQUENCES).search(BATCH)


def transducer(labels, beam_size):
    """One network that trains by the full sum and searches with any number of labels for each frame."""
    return {
        "encoder": layer("linear", n_out=4),
        "started": layer("prefix_in_time", "data:classes", prefix=0),
        "embedding": layer("linear", "started", n_out=3),
        "history": layer("rec", "embedding", unit="lstm", n_out=4),
        "joint": layer(
            "combine", ["encoder", "history"], kind="add", activation="tanh", allow_broadcast_all_sources=True
        ),
        "scores": layer("softmax", "joint", target="classes", loss="transducer"),
        "frames": layer("length", "encoder"),
        "search": {
            "class": "rec",
            "from": [],
            "include_eos": True,
            "max_seq_len": "max_len_from('base:encoder') + 3",
            "unit": {
                "frame": layer("gather", "base:encoder", position="prev:time", axis="T"),
                "embedding": layer("linear", "prev:label", n_out=3, reuse_params="base:embedding"),
                "history": layer(
                    "masked_computation",
                    "embedding",
                    mask="prev:is_label",
                    unit={"class": "rec", "unit": "lstm", "n_out": 4, "reuse_params": "base:history"},
                ),
                "joint": layer("combine", ["frame", "history"], kind="add", activation="tanh"),
                "scores": layer("softmax", "joint", n_out=labels + 1, reuse_params="base:scores"),
                "output": layer("choice", "scores", n_out=labels + 1, beam_size=beam_size, length_normalization=False),
                "is_label": layer("compare", "output", kind="less", value=labels, initial_output=True),
                "label": layer("eval", "output", eval=f"source(0) % {labels}", out_type={"dim": labels}),
                "time": layer(
                    "eval",
                    ["prev:time", "is_label"],
                    eval="source(0) + 1 - tf.cast(source(1), tf.int32)",
                    out_type={"shape": (), "dtype": "int32", "sparse": False},
                ),
                "end": layer("compare", ["time", "base:frames"], kind="greater_equal"),
            },
        },
        "output": layer("drop_blanks", "search", only_on_search=True),
    }


def test_the_transducers_search_finds_the_alignments_that_its_loss_sums():
    sequences = normal([2, 1], 3)
    model = model_for(transducer(2, 130), sequences, classes=2)
    result = model.search({"data": padded(sequences)})["output"]
    for row, sequence in enumerate(sequences):
        ended = [x for x, finished in zip(hypotheses(result, row), result.finished[row], strict=False) if finished]
        for labels in [(), (1, 0, 1)]:
            paths = [log_prob for found, _, log_prob in ended if found == labels]
            assert len(paths) == (len(labels) + 1 if len(sequence) == 2 else 1)
            batch = {"data": padded([sequence]), "classes": padded([np.array(labels, int)])}
            assert np.logaddexp.reduce(paths) == pytest.approx(-model.gradients(batch).objective, 1e-4)
