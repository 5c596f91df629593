import numpy as np
import pytest

from rnnframe import ConfigError, Model
from tests.support.text_models import PairBonus, assert_ranked
from tests.support.transducers import EXTERN_DATA, INPUTS, MOST, WIDE, enumerated, network


@pytest.fixture(scope="module")
def model():
    drawn = Model(network(), EXTERN_DATA).params
    random = np.random.default_rng(1)
    params = {name: random.normal(size=x.shape) for name, x in drawn.items()}
    return Model(network(), EXTERN_DATA, params, eager=True)


@pytest.fixture(scope="module")
def totals(model):
    return [enumerated(model, text) for text in INPUTS]


def test_a_wide_beam_gives_every_text_once_with_the_sum_over_its_alignments(model, totals):
    for found, expected in zip(model.hypotheses(INPUTS, beam_size=WIDE), totals, strict=True):
        assert_ranked(found, {labels: (total, total) for labels, total in expected.items()})


def test_score_sums_over_alignments_too(model, totals):
    targets = [(), (1,), (2, 0)]
    scores = model.score(INPUTS[:1] * 3, [list(x) for x in targets])
    np.testing.assert_allclose(scores, [totals[0][x] for x in targets], atol=1e-4)


def test_scorers_and_options_in_a_batch_and_under_xla(model, totals):
    scorer = PairBonus(0.5)
    options = {"scorers": [scorer], "prefix": ["b", "a"], "max_length": 3, "length_penalty": 0.5}
    for found, expected, first in zip(model.hypotheses(INPUTS, beam_size=WIDE, **options), totals, (1, 0), strict=True):
        allowed = {x: total for x, total in expected.items() if x[:1] == (first,) and len(x) <= 3}
        assert_ranked(found, {x: ((total + scorer.total(x)) / len(x) ** 0.5, total) for x, total in allowed.items()})
    compiled = Model(network(), EXTERN_DATA, model.params, jit_compile=True).hypotheses(INPUTS, **options)
    for found, text, prefix in zip(compiled, INPUTS, options["prefix"], strict=True):
        alone = model.hypotheses(text, **options | {"prefix": prefix})
        assert_ranked(found, {tuple(x.labels): (x.score, x.log_prob) for x in alone})


def test_samples_follow_the_model(model, totals):
    samples = [tuple(x.labels) for x in model.hypotheses(INPUTS[0], temperature=1, n_best=4000, seed=1)]
    for labels in [(), (0,), (1,), (2,)]:  # These never meet the limit for one frame.
        assert samples.count(labels) / 4000 == pytest.approx(np.exp(totals[0][labels]), abs=0.03)


def handwritten(**options):
    def layer(kind, sources, /, **given):
        return {"class": kind, "from": sources, **given}

    parts = {"encoder": "frames", "labels": "started", "prediction": "history", "max_labels_per_frame": MOST}
    return {
        "frames": layer("linear", "data", n_out=4),
        "started": layer("prefix_in_time", "data:classes", prefix=0),
        "embedded": layer("linear", "started", n_out=4),
        "history": layer("self_attention", "embedded", num_heads=1, total_key_dim=4, n_out=4, attention_left_only=True),
        "joint": layer("combine", ["frames", "history"], kind="add", allow_broadcast_all_sources=True),
        "probs": layer("softmax", "joint", n_out=3, loss="transducer", loss_opts={"blank_index": 0}),
        "output": layer("transducer_decode", "probs", **parts | {"blank_index": 0} | options),
    }


def test_any_prediction_network_and_any_blank():
    model = Model(handwritten(beam_size=64), EXTERN_DATA, eager=True)
    expected = enumerated(model, INPUTS[0], labels=(1, 2), blank=0)
    assert_ranked(model.hypotheses(INPUTS[0]), {labels: (total, total) for labels, total in expected.items()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "started"}, "expected the 'encoder' to be"),
        ({"labels": "frames"}, "expected the 'labels' to be"),
        ({"prediction": "embedded", "labels": "data:classes"}, "layer 'output/predict:started'|from one frame"),
        ({"start_label": 3}, "'start_label' among the 3 labels"),
        ({"prediction": "histroy"}, "Did you mean 'history'"),
    ],
)
def test_parts_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Model(handwritten(**options), EXTERN_DATA).decode("x")


def test_the_stepwise_decoder_gives_each_alignment_its_probability(model, totals):
    decoder, found = model.decoder(), [{}, {}]
    encoded, state = decoder.start(model.batch_of(INPUTS))
    paths = [((), 0, 0.0)] * 2  # Each holds its labels, how many of them are in this frame, and its score.
    while paths:
        log_probs, state = decoder.step(encoded, state)
        allowed = (log_probs > -1e20) & ((np.arange(4) == 3) | [[in_frame < MOST] for _, in_frame, _ in paths])
        rows, labels = np.nonzero(allowed)
        state, before, paths = decoder.feed(encoded, decoder.select(state, rows), labels), paths, []
        for row, label, ended, sequence in zip(rows, labels, state["ended"], state["sequence"], strict=True):
            text, in_frame, score = before[row]
            score += log_probs[row, label]
            if ended:
                found[sequence][text] = np.logaddexp(found[sequence].get(text, -np.inf), score)
            else:
                paths.append((text, 0, score) if label == 3 else ((*text, label), in_frame + 1, score))
        state = decoder.select(state, ~state["ended"])
    assert found == [pytest.approx(expected, abs=1e-4) for expected in totals]
