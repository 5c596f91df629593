"""`choice` beyond a plain search: other scores, sampling, the target in the beam, and training on a search."""

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from rnnframe.network import Mode
from tests.support.families import linear
from tests.support.plain_search import Toy, assert_beam, beam_search, hypotheses_in, log_softmax, toy_network
from tests.support.running import PLAIN, Runner, assert_close, assert_same, make_batch, rows_of

BATCH = make_batch()
VECTORS = BATCH["vector"][0]
RAW = {"length_normalization": False}
ENDED = BATCH | {"classes": (np.array([[3, 3, 2, 0], [1, 0, 0, 0], [2, 1, 0, 0]]), np.array([4, 2, 3]))}
COPIES = rows_of(ENDED, [0] * 4000)


def assert_search(network, log_probs=Toy.log_probs, **reference):
    run = Runner(network, Mode.SEARCH, eager=True)
    result = run.outputs(BATCH)["output"]
    for row, vector in enumerate(VECTORS):
        toy = Toy(run.params, vector)
        expected = beam_search(lambda labels, toy=toy: log_probs(toy, labels), 3, 5, None, **reference)
        assert_beam(hypotheses_in(result, row), expected)


def assert_drawn_from(labels, log_probs):
    np.testing.assert_allclose(np.bincount(labels, minlength=4) / len(labels), np.exp(log_probs), atol=0.03)


@pytest.mark.parametrize(
    ("input_type", "activation"), [("prob", "softmax"), ("log_prob", "log_softmax"), ("logits", None)]
)
@pytest.mark.parametrize("source", ["prob", "hidden"])
def test_each_input_type_gives_the_same_search(input_type, activation, source):
    unit = {"prob": linear("state", 4, activation), "hidden": {"class": "eval", "from": "prob", "eval": "source(0)"}}
    assert_search(toy_network(unit, choice={"from": source, "input_type": input_type, **RAW}))


def test_scales_weigh_the_label_and_the_past():
    network = toy_network(choice={"prob_scale": 0.5, "base_beam_score_scale": 0.8, **RAW}, max_seq_len=5)
    never_ends = network["output"]["unit"] | {"end": {"class": "compare", "from": "output", "value": 9}}
    network["output"]["unit"] = never_ends
    assert_search(network, combine=lambda base, own, _: 0.8 * base + 0.5 * own, end=None)


def language_model(toy, labels):
    state = np.zeros(2)
    for label in (0, *labels):
        state = np.tanh(toy.dense("lm/state", np.append(toy.dense("lm/embedding", label), state)))
    return log_softmax(toy.dense("lm/output", state))


LANGUAGE_MODEL = {
    "class": "subnetwork",
    "from": "prev:output",
    "subnetwork": {
        "embedding": linear("data", 2),
        "state": linear(["embedding", "prev:state"], 2, "tanh"),
        "output": linear("state", 4, "softmax"),
    },
}


def test_shallow_fusion_adds_a_language_models_score():
    fused = {"class": "eval", "from": ["prob", "lm"], "eval": "safe_log(source(0)) + 0.7 * safe_log(source(1))"}
    network = toy_network(
        {"lm": LANGUAGE_MODEL, "fused": fused}, choice={"from": "fused", "input_type": "log_prob", **RAW}
    )
    assert_search(network, lambda toy, labels: toy.log_probs(labels) + 0.7 * language_model(toy, labels))


def test_a_function_combines_the_scores():
    def combine(layer, scores_in, scores_base, end_flags, t, batch_dim, scores_beam_in, **_):
        import tensorflow as tf

        (lm,) = layer.explicit_search_sources
        lm = tf.reshape(tf.math.log(lm.output.placeholder), [batch_dim, scores_beam_in, 4])
        return scores_base + scores_in + tf.where(end_flags[:, :, None], 0.0, 0.5 * lm + 0.3 * tf.cast(t, tf.float32))

    choice = {"custom_score_combine": combine, "explicit_search_sources": ["lm"], **RAW}
    run = Runner(toy_network({"lm": LANGUAGE_MODEL}, choice=choice), Mode.SEARCH)
    result = run.outputs(BATCH)["output"]
    for row, vector in enumerate(VECTORS):
        toy = Toy(run.params, vector)

        def expected(base, own, labels, toy=toy):
            return base + own + 0.5 * language_model(toy, labels[:-1])[labels[-1]] + 0.3 * (len(labels) - 1)

        assert_beam(hypotheses_in(result, row), beam_search(toy.log_probs, 3, 5, None, expected))


def test_a_beam_of_one_with_noise_samples_from_the_model():
    network = toy_network(choice={"beam_size": 1, "random_sample_scale": 1.0, **RAW}, max_seq_len=2, include_eos=True)
    run = Runner(network, Mode.SEARCH, eager=True)
    # Equal inputs draw alike, so these differ in their last bits.
    last_bits = np.random.default_rng(0).normal(size=COPIES["vector"][0].shape) * 1e-6
    batch = COPIES | {"vector": (COPIES["vector"][0] + last_bits, None)}
    result, toy = run.outputs(batch)["output"], Toy(run.params, VECTORS[0])
    first, second = result.values[:, 0].T
    assert_drawn_from(first, toy.log_probs(()))
    label = 1 + np.bincount(first)[1:].argmax()
    assert_drawn_from(second[first == label], toy.log_probs((label,)))
    for row in range(20):
        (drawn,) = hypotheses_in(result, row, ends=False)
        assert_close(drawn.log_prob, toy.log_prob(drawn.labels))
    assert (run.outputs(rows_of(batch, range(50, 0, -1)))["output"].values == result.values[50:0:-1]).all()
    assert (
        Runner(network, Mode.SEARCH, eager=True, random_seed=1).outputs(batch)["output"].values != result.values
    ).any()


@pytest.mark.parametrize("gold", [0.0, 0.4, 1.0])
def test_scheduled_sampling_mixes_the_target_with_the_models_own_labels(gold):
    choice = {"target": "classes", "scheduled_sampling": {"gold_mixin_prob": gold}}
    network, layers = toy_network(choice=choice), ["output", "output/state"]
    run = Runner(network, Mode.TRAIN, layers, eager=True)
    outputs, toy = run.outputs(COPIES), Toy(run.params, VECTORS[0])
    labels = outputs["output"].values
    assert_drawn_from(labels[:, 0], np.log(gold * np.eye(4)[3] + (1 - gold) * np.exp(toy.log_probs(())) + 1e-9))
    for row in range(5):
        assert_close(outputs["output/state"].values[row], toy.states(labels[row, :-1]))
    assert_close(Runner(network, Mode.EVAL, eager=True).outputs(ENDED)["output"].values, ENDED["classes"][0])


@pytest.mark.parametrize("cheating", [True, "exclusive"])
def test_cheating_keeps_the_target_in_the_last_place_and_takes_its_length(cheating):
    run = Runner(toy_network(choice={"target": "classes", "cheating": cheating, **RAW}), Mode.SEARCH, eager=True)
    likeliest = int(Toy(run.params, VECTORS[2]).log_probs(()).argmax())
    targets = [(3, 3, 2, 0), (0, 1), (likeliest,)]
    values = np.array([[*labels, *[0] * (4 - len(labels))] for labels in targets])
    result = run.outputs(BATCH | {"classes": (values, np.array([4, 2, 1]))})["output"]
    assert result.lengths.tolist() == [[4] * 3, [2] * 3, [1] * 3]
    assert_close(result.values[:, -1], values)
    expected = [Toy(run.params, vector).log_prob(labels) for vector, labels in zip(VECTORS, targets, strict=True)]
    assert_close(result.log_probs[:, -1], expected)
    assert (result.values[2, :, 0] == likeliest).sum() == (1 if cheating == "exclusive" else 2)


def risk_network(**choice):
    unit = {"prob": {"class": "softmax", "from": "state", "target": "classes", "loss": "ce"}}
    options = {"subtract_average_loss": False, "divide_beam_size": False, "norm_scores_stop_gradient": False}
    return toy_network(unit, choice={"target": "classes", **RAW, **choice}, max_seq_len=3) | {
        "risk": {
            "class": "copy",
            "from": "extra.search:output",
            "target": "classes",
            "loss": "expected_loss",
            "loss_opts": {"loss": {"class": "edit_distance"}, "loss_kind": "error", **options},
        }
    }


def test_a_search_beside_training_shares_its_parameters_and_passes_gradients():
    run = Runner(risk_network(), layers=())
    outcome, grads = run(ENDED)

    def objective(params):
        risk = likelihood = 0.0
        for vector, values, length in zip(VECTORS, *ENDED["classes"], strict=True):
            toy, target = Toy(params, vector), values[:length].tolist()
            beam = beam_search(toy.log_probs, 3, 3, None)
            errors = [Levenshtein.distance(x.labels[: -1 if x.finished else None], target) for x in beam]
            risk += np.exp(log_softmax(np.array([x.score for x in beam]))) @ errors
            likelihood += toy.log_prob(target)
        return {"risk": risk, "output/prob": -likelihood}

    assert_same(outcome.losses, objective(run.params))
    name = "output/rec/state/b"
    nudged = [[run.params | {name: run.params[name] + sign * step} for sign in (1, -1)] for step in np.eye(5) * 1e-4]
    slopes = [(sum(objective(up).values()) - sum(objective(down).values())) / 2e-4 for up, down in nudged]
    assert_close(grads[name], slopes, tolerance=1e-3)
    assert_same(Runner(risk_network(), layers=(), **PLAIN)(ENDED), (outcome, grads))
