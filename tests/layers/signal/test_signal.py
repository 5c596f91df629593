import numpy as np
import pytest

from rnnframe import Data
from rnnframe.core.registry import LAYERS
from rnnframe.errors import ConfigError
from tests.support.examples.shapes import layer, net
from tests.support.sequences import assert_each, model_for, normal, outputs_of, padded

SEQUENCES = normal([5, 3, 4], 6)
WAVES = normal([26, 17], 1)


def run(network, sequences=SEQUENCES):
    return outputs_of(model_for(network, sequences), sequences)


def test_stft():
    expected = [[np.fft.rfft(x[t : t + 5, 0] * np.hanning(5), 8) for t in range(0, len(x) - 4, 3)] for x in WAVES]
    assert_each(run(net("stft", frame_size=5, frame_shift=3, fft_size=8), WAVES), expected)


@pytest.mark.parametrize("size", [4, 5])
def test_all_bins_of_each_channel(size):
    stereo, options = normal([11, 7], 2), {"window": "ones", "use_rfft": False, "nr_of_channels": 2}
    expected = [[np.fft.fft(x[t : t + size].T).ravel() for t in range(0, len(x) - size + 1, 2)] for x in stereo]
    assert_each(run(net("multichannel_stft_layer", frame_size=size, frame_shift=2, **options), stereo), expected)


def test_istft_restores_the_middle():
    sizes = {"frame_size": 8, "frame_shift": 2}
    found = run(net("istft", "spectra", {"spectra": layer("stft", **sizes)}, **sizes), WAVES)
    assert [len(x) for x in found] == [26, 16]
    assert_each([x[6:-6] for x in found], [WAVES[0][6:20], WAVES[1][6:10]])


def test_complex_numbers():
    numbers = [x[:, ::2] + 1j * x[:, 1::2] for x in SEQUENCES]
    assert_each(run(net("alternating_real_to_complex")), numbers)
    assert_each(run(net("complex_to_alternating_real"), numbers), SEQUENCES)
    model = model_for(net("complex_linear_projection", nr_of_filters=2), SEQUENCES)
    real, imaginary = model.params["output/clp_kernel"]
    assert_each(outputs_of(model, SEQUENCES), [np.log(np.abs(x @ (real + 1j * imaginary))) for x in numbers])


def test_noise_estimate_of_a_sequence_shorter_than_asked():
    expected = [np.tile(x[:4].mean(0), (len(x), 1)) for x in SEQUENCES]
    assert_each(run(net("first_t_frames_noise_estimator", nr_of_frames=4)), expected)


def test_split_and_tile():
    channels = [channel for x in SEQUENCES for channel in np.split(x, 3, 1)]
    assert_each(run(net("split_concatenated_multichannel", nr_of_channels=3)), channels)
    assert_each(run(net("tile_features", repetitions=2)), [np.tile(x, 2) for x in SEQUENCES])


def test_median_of_neighbouring_entries():
    sequences = normal([4, 4, 4, 2, 2], 3)
    expected = [np.median(sequences[:3], 0), np.median(sequences[3:], 0)]
    assert_each(run(net("batch_median_pooling", pool_size=3), sequences), expected)


@pytest.mark.parametrize("channels", [2, 3])
def test_the_median_of_channels_can_be_scored_against_the_targets(channels):
    below = {"split": layer("split_concatenated_multichannel", nr_of_channels=channels)}
    network = net("batch_median_pooling", "split", below, pool_size=channels, loss="mse")
    targets = [np.arange(len(x)) % 2 for x in SEQUENCES]
    model = model_for(network, SEQUENCES, classes=6 // channels)
    step = model.gradients({"data": padded(SEQUENCES), "classes": padded(targets)})
    medians = np.median(np.split(np.concatenate(SEQUENCES), channels, 1), 0)
    assert step.objective == pytest.approx(
        ((medians - np.eye(6 // channels)[np.concatenate(targets)]) ** 2).mean(1).sum()
    )


def test_a_scalar_without_a_batch_is_a_loss():
    network = net("reduce", "in", {"in": layer("linear", n_out=2)}, mode="mean", axes="BTF", loss="as_is")
    model = model_for(network, SEQUENCES)
    step = model.gradients({"data": padded(SEQUENCES)}, ["output"])
    assert step.outputs["output"].values.shape == ()
    assert step.objective == pytest.approx((np.concatenate(SEQUENCES) @ model.params["in/W"]).mean(), abs=1e-6)
    assert_each([step.grads["in/b"]], [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("name", "options", "width"),
    [
        ("split_concatenated_multichannel", {"nr_of_channels": 2}, 3),
        ("tile_features", {"repetitions": 2}, 12),
        ("batch_median_pooling", {"pool_size": 2}, 6),
    ],
)
def test_multichannel_templates(name, options, width):
    time_major = Data("in", (None, 6), batch_dim_axis=1, time_dim_axis=0)
    output = LAYERS[name].get_out_data_from_opts("out", [time_major], **options)
    assert (output.shape, output.batch_dim_axis, output.time_dim_axis) == ((None, width), 0, 1)
    with pytest.raises(ConfigError, match="sparse"):
        LAYERS[name].get_out_data_from_opts("out", [Data("in", (None,), sparse=True, dim=6)], **options)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (net("split_concatenated_multichannel", nr_of_channels=4), "divide into 4 channels"),
        (net("stft", frame_size=4, frame_shift=2), "1 channel"),
        (net("mel_filterbank", fft_size=16), "expected 9 bins"),
        (net("istft", frame_size=10, frame_shift=2), "6 complex features"),
    ],
)
def test_mistakes(network, message):
    with pytest.raises(ConfigError, match=message):
        run(network)
