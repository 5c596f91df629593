"""`inference_precision`, against the same rounding in NumPy."""

import numpy as np
import pytest

from rnnframe import ConfigError, Model
from rnnframe.kernels.policy import DevicePolicy
from rnnframe.network import Mode
from tests.support.families import decoder, linear, lstm
from tests.support.running import Runner, assert_close, assert_independent_of_batch, assert_same, make_batch

EXTERN_DATA = {"data": {"dim": 64}}
RANDOM = np.random.default_rng(0)
WEIGHTS, BIAS = RANDOM.normal(size=(64, 80)).astype("f"), RANDOM.normal(size=80).astype("f")
WEIGHTS[:, 3] = 0
FRAMES = (RANDOM.normal(size=(3, 5, 64)) * np.array([1e-3, 0, 1e3])[:, None, None]).astype("f")
INPUTS = {"data": (FRAMES, np.full(3, 5))}


def rounded(values, axis):
    scales = np.abs(values).max(axis, keepdims=True) / 127
    return np.round(values / np.where(scales > 0, scales, 1)).astype(float) * scales


def product(transposed=False, further=None, **settings):
    network = {"output": linear("data", 80, use_transposed_weights=transposed), **(further or {})}
    return Model(network, EXTERN_DATA, {"output/W": WEIGHTS.T if transposed else WEIGHTS, "output/b": BIAS}, **settings)


@pytest.mark.parametrize("settings", [{}, {"transposed": True}, {"jit_compile": True}, {"eager": True}])
def test_each_row_and_each_column_has_its_own_scale(settings):
    found = product(inference_precision="int8", **settings).forward(INPUTS)["output"].values
    expected = rounded(FRAMES, -1) @ rounded(WEIGHTS, 0) + BIAS
    for row in range(3):
        assert_close(found[row], expected[row], tolerance=1e-5)
    assert np.abs(found[2] - (FRAMES[2] @ WEIGHTS + BIAS)).max() > 10


def test_a_nan_reaches_the_results_that_it_would_in_float32():
    frames, weights = FRAMES.copy(), WEIGHTS.copy()
    frames[0, 1, 5] = weights[7, 9] = np.nan
    model = Model(
        {"output": linear("data", 80)}, EXTERN_DATA, {"output/W": weights, "output/b": BIAS}, inference_precision="int8"
    )
    found = model.forward({"data": (frames, np.full(3, 5))})["output"].values
    np.testing.assert_array_equal(np.isnan(found), np.isnan(frames @ weights))


def test_bfloat16_is_the_rounding_of_mixed_precision():
    found, mixed, exact = (
        product(**settings).forward(INPUTS)["output"].values
        for settings in ({"inference_precision": "bfloat16"}, {"mixed_precision": "bfloat16"}, {})
    )
    np.testing.assert_array_equal(found, mixed)
    assert np.abs(found - exact).max() > 1


def test_a_gradient_layer_sees_the_exact_product():
    slope = {"slope": {"class": "gradient", "y": "output", "x": "data"}}
    found = product(further=slope, inference_precision="int8").forward(INPUTS, ["slope"])["slope"].values
    assert_close(found, np.broadcast_to(WEIGHTS.sum(1), FRAMES.shape))


def wide_decoder():
    steps = {"embedding": linear("prev:output", 64), "readout": lstm(["embedding", "base:last"], 32)}
    last = {"class": "reduce", "mode": "mean", "axis": "T", "from": "encoder"}
    return {"encoder": lstm("data", 32), "last": last, "output": decoder(steps)}


def test_a_search_does_not_depend_on_the_batch():
    runner, batch = Runner(wide_decoder(), Mode.SEARCH, inference_precision="int8"), make_batch()
    assert_independent_of_batch(runner, batch)
    exact = Runner(wide_decoder(), Mode.SEARCH, eager=True).outputs(batch)["output"].scores
    assert 1e-4 < np.abs(runner.outputs(batch)["output"].scores - exact)[:, 0].max() < 0.3


@pytest.mark.parametrize("mode", [Mode.TRAIN, Mode.EVAL])
def test_losses_stay_exact(mode):
    runners = [Runner(wide_decoder(), mode, eager=True, inference_precision=x) for x in ("int8", None)]
    assert_same(*(runner(make_batch()) for runner in runners), tolerance=0)


def test_reduced_follows_the_device():
    cpu, gpu = (DevicePolicy.choose(device, inference_precision="reduced") for device in ("CPU", "GPU"))
    assert (cpu.quantizes, cpu.product_dtype, gpu.quantizes, gpu.product_dtype) == (True, "float32", False, "bfloat16")


def test_another_format_is_refused():
    with pytest.raises(ConfigError, match=r"inference_precision.*int8"):
        product(inference_precision="int4")
