import numpy as np
import pytest

from rnnframe.errors import ConfigError
from rnnframe.losses import LOSSES
from tests.support.examples.frames import LOSS_EXAMPLES
from tests.support.examples.shapes import layer, net
from tests.support.running import Runner, assert_same, make_batch
from tests.support.sequences import assert_each, log_softmax, model_for, normal, numeric_gradient, padded

SEQUENCES, TARGETS = normal([4, 2], 3), [[0, 3, 1, 1], [2, 0]]
BATCH = {"data": padded(SEQUENCES), "classes": padded(TARGETS)}
FRAMES, ONE_HOT = np.concatenate(SEQUENCES), np.eye(4)[np.concatenate(TARGETS)]
PARAMS = {"output/W": normal([3], 4, seed=1)[0], "output/b": np.zeros(4)}
LOGITS = FRAMES @ PARAMS["output/W"]


def step_of(layer_class, loss, options):
    return model_for(net(layer_class, loss=loss, loss_opts=options), SEQUENCES, PARAMS, 4).gradients(BATCH)


def smoothed(logits):
    target = 0.7 * ONE_HOT + 0.1 * (1 - ONE_HOT)
    return (target * (np.log(target) - log_softmax(logits))).sum(1)


def own(logits):
    return (ONE_HOT * log_softmax(logits)).sum(1)


@pytest.mark.parametrize(
    ("layer_class", "loss", "options", "formula"),
    [
        ("softmax", "ce", {}, lambda x: -own(x)),
        ("linear", "ce", {"input_type": "logits", "label_smoothing": 0.3}, smoothed),
        (
            "softmax",
            "ce",
            {"label_smoothing": 0.3, "focal_loss_factor": 0.5},
            lambda x: smoothed(x) * np.sqrt(1 - np.exp(own(x))),
        ),
        ("softmax", "sampling_loss", {"use_full_softmax": True}, lambda x: -own(x)),
        ("linear", "mse", {}, lambda x: ((x - ONE_HOT) ** 2).mean(1)),
        ("linear", "l1", {}, lambda x: abs(x - ONE_HOT).sum(1)),
        ("linear", "mean_l1", {}, lambda x: abs(x - ONE_HOT).mean(1)),
        (
            "linear",
            "bin_ce",
            {"pos_weight": 2},
            lambda x: np.where(ONE_HOT, 2 * np.logaddexp(0, -x), np.logaddexp(0, x)).mean(1),
        ),
    ],
)
def test_value_gradient_and_error(layer_class, loss, options, formula):
    step = step_of(layer_class, loss, options)
    assert step.objective == pytest.approx(formula(LOGITS).sum(), 1e-5)
    assert_each([step.grads["output/W"]], [numeric_gradient(lambda w: formula(FRAMES @ w).sum(), PARAMS["output/W"])])
    wrong = ((LOGITS > 0) != ONE_HOT).mean(1) if loss == "bin_ce" else LOGITS.argmax(1) != ONE_HOT.argmax(1)
    assert step.errors["output"] == wrong.sum()


def test_an_upper_bound_leaves_the_gradient():
    capped, plain = step_of("softmax", "ce", {"fake_upper_bound": 1.0}), step_of("softmax", "ce", {})
    assert capped.objective == pytest.approx(np.minimum(-own(LOGITS), 1).sum(), 1e-5)
    assert_same(capped.grads, plain.grads)


def test_equal_scores_count_as_the_first_class():
    model = model_for(net("softmax", loss="ce", forward_weights_init=0.0), SEQUENCES, classes=4)
    assert model.gradients(BATCH).errors["output"] == 4


@pytest.mark.parametrize("sampler", ["uniform", "log_uniform"])
def test_a_large_sample_estimates_the_other_classes(sampler):
    step = step_of("softmax", "sampling_loss", {"num_sampled": 40_000, "sampler": sampler})
    chance = np.full(4, 0.25) if sampler == "uniform" else np.diff(np.log(np.arange(1, 6))) / np.log(5)
    expected = np.log1p(40_000 * (ONE_HOT @ chance) * np.expm1(-own(LOGITS))).sum()
    assert step.objective == pytest.approx(expected, abs=0.1)


def test_via_layer_moves_the_softmax_towards_the_alignment():
    options = {"align_layer": "goal", "loss_wrt_to_act_in": "softmax"}
    network = net("softmax", given={"goal": layer("softmax", n_out=4)}, n_out=4, loss="via_layer", loss_opts=options)
    params = PARAMS | {"goal/W": np.zeros((3, 4)), "goal/b": np.zeros(4)}
    grads = model_for(network, SEQUENCES, params).gradients(BATCH).grads
    assert_each([grads["output/W"], grads["goal/b"]], [FRAMES.T @ (np.exp(log_softmax(LOGITS)) - 0.25), np.zeros(4)])


def test_the_loss_layer_gives_each_frames_value():
    network = net("loss", "scores", {"scores": layer("activation", activation="softmax")}, loss_="ce")
    targets = [[0, 2, 1, 1], [2, 0]]
    result = model_for(network, SEQUENCES, classes=3).forward(BATCH | {"classes": padded(targets)})["output"]
    assert_each([result.values[0]], [-log_softmax(SEQUENCES[0])[np.arange(4), targets[0]]])


@pytest.mark.parametrize("name", [name for name in LOSS_EXAMPLES if LOSSES[name].value is not LOSSES["bleu"].value])
def test_huge_logits_and_nan_in_the_padding_stay_finite(name):
    batch = make_batch()
    batch["data"] = (np.sign(batch["data"][0]) * 1e4, batch["data"][1])
    runner = Runner(LOSS_EXAMPLES[name][-1], eager=True)
    outcome, grads = runner(batch)
    assert all(np.isfinite(value).all() for value in (outcome.objective, *grads.values()))
    assert_same(runner({key: (np.nan_to_num(x), lengths) for key, (x, lengths) in batch.items()}), (outcome, grads))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (net("softmax", loss="sprint"), "RASR"),
        (net("softmax", loss="ce", loss_opts={"label_smothing": 0.1}), "Did you mean 'label_smoothing'"),
        (net("softmax", n_out=3, loss="ce"), "expected 4 outputs"),
        (net("softmax", n_out=4, loss="ctc"), "5 outputs for 4 labels and the blank"),
        (net("softmax", loss="transducer"), "prefix_in_time"),
        (net("copy", loss="sampling_loss"), "on a 'softmax' or 'linear' layer"),
        (net("copy", "data:classes", loss="search_score"), "hypotheses of a search"),
    ],
)
def test_mistakes(network, message):
    with pytest.raises(ConfigError, match=message):
        model_for(network, SEQUENCES, classes=4).gradients(BATCH)


def test_a_log_softmax_needs_no_input_type():
    model = model_for(net("linear", activation="log_softmax", loss="ce"), SEQUENCES, PARAMS, 4)
    assert model.gradients(BATCH).objective == pytest.approx(-own(LOGITS).sum(), 1e-5)


def test_the_loss_layer_refuses_what_it_would_ignore():
    scores = {"scores": layer("softmax", n_out=4)}
    with pytest.raises(ConfigError, match="no 'dropout'"):
        model_for(net("loss", "scores", scores, loss_="ce", dropout=0.1), SEQUENCES, classes=4).gradients(BATCH)
