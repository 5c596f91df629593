"""The distributions and gradients of the sampling layers, and SpecAugment's masks."""

import numpy as np
import pytest

from rnnframe.network import Mode
from tests.support.running import Runner, assert_close, make_batch

BATCH = make_batch()
SAMPLES = 20_000
PROBABILITIES = np.array([0.5, 0.0, 0.2, 0.3])
LOGITS = np.log(np.maximum(PROBABILITIES, 1e-30)) + 3
MEAN, LOG_STD = np.array([1.0, -2.0, 0.0, 5.0]), np.array([0.0, -1.0, 1.0, 0.5])


def sampled(kind, given, loss="source(0)", **options):
    """The samples of one distribution, and the gradients of the sum of `loss`."""
    network = {
        "given": {"class": "variable", "shape": [4]},
        "log_std": {"class": "variable", "shape": [4], "is_output_layer": True},
        "output": {"class": kind, "from": "given", "num_samples": SAMPLES, **options},
        "loss": {"class": "eval", "from": "output", "eval": loss, "loss": "as_is"},
    }
    params = {"given/given": given, "log_std/log_std": LOG_STD}
    outcome, grads = Runner(network, params=params, eager=True)(BATCH)
    assert outcome.outputs["output"].values.shape == (SAMPLES, 4)
    return outcome.outputs["output"].values, grads.get("given/given", np.zeros(4)), grads.get("log_std/log_std", 0)


@pytest.mark.parametrize(("input_type", "given"), [("logits", LOGITS), ("prob", PROBABILITIES)])
def test_one_draw_is_one_hot(input_type, given):
    samples, gradient, _ = sampled("sample_categorical", given, input_type=input_type)
    assert (np.sort(samples) == [0, 0, 0, 1]).all()
    assert not samples[:, 1].any() and not gradient.any()
    np.testing.assert_allclose(samples.mean(0), PROBABILITIES, atol=0.015)


def test_counts_are_multinomial():
    samples, *_ = sampled("sample_categorical", LOGITS, draws=10)
    assert (samples.sum(1) == 10).all()
    np.testing.assert_allclose(samples.mean(0), 10 * PROBABILITIES, atol=0.05)
    covariance = 10 * (np.diag(PROBABILITIES) - np.outer(PROBABILITIES, PROBABILITIES))
    np.testing.assert_allclose(np.cov(samples.T), covariance, atol=0.1)


def test_gumbel_softmax_has_its_distribution_and_gradient():
    samples, gradient, _ = sampled("sample_gumbel_softmax", LOGITS, "source(0) ** 2", temperature=2.0)
    np.testing.assert_allclose(np.bincount(samples.argmax(1)) / SAMPLES, PROBABILITIES, atol=0.015)
    logistic = 2.0 * np.log(samples[:, 0] / samples[:, 2]) - (LOGITS[0] - LOGITS[2])
    np.testing.assert_allclose([logistic.mean(), logistic.std()], [0, np.pi / 3**0.5], atol=0.05)
    assert_close(gradient, (samples**2 - samples * (samples**2).sum(1, keepdims=True)).sum(0), tolerance=2e-3)
    logarithms, *_ = sampled("sample_gumbel_softmax", LOGITS, temperature=2.0, log_space=True)
    assert_close(np.exp(logarithms), samples)


def test_the_log_form_stays_finite_when_cold():
    samples, gradient, _ = sampled("sample_gumbel_softmax", LOGITS, temperature=1e-3, log_space=True)
    assert np.isfinite(samples).all() and np.isfinite(gradient).all()


def test_normal_samples_have_their_moments_and_gradients():
    samples, of_mean, of_log_std = sampled("sample_normal", MEAN, "source(0) ** 2", log_std="log_std")
    standard = (samples - MEAN) / np.exp(LOG_STD)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(4), atol=0.04)
    np.testing.assert_allclose([standard.mean(0), (standard < 1).mean(0)], [[0] * 4, [0.8413] * 4], atol=0.03)
    assert_close(of_mean, 2 * samples.sum(0), tolerance=2e-3)
    assert_close(of_log_std, (2 * samples * (samples - MEAN)).sum(0), tolerance=2e-3)
    assert_close(sampled("sample_normal", MEAN, std=3.0)[0], MEAN + 3 * standard)


@pytest.mark.parametrize("kind", ["sample_normal", "sample_gumbel_softmax"])
def test_without_reparameterisation_no_gradient_passes(kind):
    passing, blocked = (sampled(kind, MEAN, "source(0) ** 2", reparameterize=flag) for flag in (True, False))
    assert_close(blocked[0], passing[0])
    assert passing[1].all() and not blocked[1].any()


@pytest.mark.parametrize("moved_out", [True, False])
def test_each_step_of_a_loop_and_of_training_draws_anew(moved_out):
    unit = {"output": {"class": "sample_normal", "from": "base:data:vector"}}
    network = {"output": {"class": "rec", "from": "data", "unit": unit, "optimize_move_layers_out": moved_out}}
    runner = Runner(network, Mode.FORWARD, eager=True)
    first, again, later = (runner.outputs(BATCH, step)["output"].values[1] for step in (0, 0, 1))
    assert (first == again).all()
    assert len(np.unique([first, later])) == 2 * first.size


def blanked(mode=Mode.TRAIN, step=0, **options):
    """Where SpecAugment blanks sequences of 10 and of 60 frames in turn."""
    lengths = np.resize(np.int32([10, 60]), 400)
    network = {"output": {"class": "spec_augment", "from": "data", "fill": 7.0, **options}}
    runner = Runner(network, mode, extern_data={"data": {"dim": 20}}, eager=True)
    values = runner.outputs({"data": (np.ones((400, 60, 20)), lengths)}, step)["output"].values
    assert set(np.unique(values)) <= {0, 1, 7}
    return values == 7


def test_spans_are_each_sequences_own_and_lie_within_its_length():
    found = blanked(time_masks=1, feature_masks=0, max_time_share=0.3, max_frames=8)
    assert (found.all(2) == found.any(2)).all()
    short, long = found[::2, :, 0], found[1::2, :, 0]
    assert (set(short.sum(1)), set(long.sum(1))) == (set(range(4)), set(range(9)))
    assert short[:, :10].any(0).all() and long.any(0).mean() > 0.9
    assert abs(short.sum(1).mean() - 1.5) < 0.25
    assert (np.diff(long, prepend=False, append=False).sum(1) <= 2).all()


def test_bands_cover_all_frames():
    found = blanked(time_masks=0, feature_masks=2, max_feature_share=0.1)[1::2]
    assert (found.all(1) == found.any(1)).all()
    assert set(found[:, 0].sum(1)) == set(range(5))


def test_nothing_is_blanked_outside_training_or_before_the_start():
    assert not blanked(Mode.EVAL).any()
    assert not blanked(step=4, start_step=5).any()
    assert blanked(step=5, start_step=5).any()
