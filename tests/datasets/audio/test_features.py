import numpy as np
import pytest

from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.errors import ConfigError, DataError

RATE = 16000
TIME = np.arange(4000) / RATE
SIGNAL = 0.4 * np.sin(2 * np.pi * (200 + 6000 * TIME) * TIME) + 0.05 * np.sin(np.arange(4000) ** 2 / 7)
FOR_SYNTHESIS = {
    "features": "db_mel_filterbank",
    "num_feature_filters": 80,
    "window_len": 0.05,
    "step_len": 0.0125,
    "feature_options": {"fmin": 60, "fmax": 7600},
    "preemphasis": 0.97,
    "peak_normalization": False,
}
# What RETURNN gives with librosa 0.11: the shape, then three entries and the mean magnitude.
RETURNN_FEATURES = [
    ({}, (26, 40), [0.4515, -30.7365, -0.1017, 23.1475]),
    ({"features": "db_mel_filterbank"}, (26, 40), [13.8828, 38.4129, -38.7795, 43.7101]),
    (FOR_SYNTHESIS, (21, 80), [-45.5573, 3.0927, -42.0974, 55.9773]),
    ({"features": "log_mel_filterbank"}, (26, 40), [1.5983, 4.4224, -4.4647, 4.313]),
    ({"features": "log_log_mel_filterbank"}, (26, 40), [4.0733, 12.9132, 12.9958, 12.2051]),
    ({"features": "linear_spectrogram", "num_feature_filters": 512}, (26, 512), [13.3006, 0.5004, 0.6585, 1.8985]),
    ({"features": "raw"}, (4000, 1), [0.0, 0.297, -0.9322, 0.566]),
    ({"norm_mean": "per_seq", "norm_std_dev": "per_seq", "join_frames": 3}, (9, 120), [-3.3265, 1.1444, 0.02, 0.814]),
    ({"with_delta": 1}, (26, 80), [0.4515, 8.5432, 2.8131, 14.479]),
]


@pytest.mark.parametrize(("options", "shape", "values"), RETURNN_FEATURES)
def test_features_are_returnns(options, shape, values):
    frames = AudioFeatures(options).extract(SIGNAL, RATE)
    assert frames.shape == shape
    found = [frames[0, 0], frames[5, shape[1] // 4], frames[-1, -1], np.abs(frames).mean()]
    np.testing.assert_allclose(found, values, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"feature_options": {"center": False}}, {"join_frames": 3}])
@pytest.mark.parametrize("rate", [8000, 22050])
def test_frames_are_counted_from_the_samples_and_silence_is_finite(options, rate):
    features, counts = AudioFeatures(options), np.array([1, 79, 80, 220, 551, 771, 2200])
    frames = [features.extract(np.zeros(count), rate) for count in counts]
    assert features.count_frames(counts, rate).tolist() == [len(each) for each in frames]
    assert np.isfinite(np.concatenate(frames)).all()


def test_statistics_come_from_files(write):
    plain = {"num_feature_filters": 2}
    normalised = AudioFeatures({**plain, "norm_mean": write("mean", "1.0e+00\r\n-2\r\n"), "norm_std_dev": 4})
    expected = (AudioFeatures(plain).extract(SIGNAL, RATE) - [1, -2]) / 4
    np.testing.assert_allclose(normalised.extract(SIGNAL, RATE), expected, atol=1e-5)
    for content, message in (
        ("1\n2\n3\n", "has 3 numbers, but a frame has 2"),
        ("1\n2,5\n", "line 2"),
        ("1 0", "above 0"),
    ):
        with pytest.raises(DataError, match=message):
            AudioFeatures({**plain, "norm_std_dev": write("deviation", content)})


def test_a_window_in_milliseconds_is_refused():
    with pytest.raises(ConfigError, match="window_len"):
        AudioFeatures({"window_len": 25})


@pytest.mark.parametrize("kind", ["mfcc", "log_mel_filterbank", "linear_spectrogram"])
def test_features_do_not_depend_on_how_many_frames_are_computed_at_once(kind, monkeypatch):
    extractor = AudioFeatures({"features": kind, "num_feature_filters": 100})
    signal = np.random.default_rng(0).uniform(-0.5, 0.5, 4000)
    whole = extractor.extract(signal, 8000)
    monkeypatch.setattr("rnnframe.datasets.audio.features.SAMPLES_AT_ONCE", 1400)
    np.testing.assert_array_equal(extractor.extract(signal, 8000), whole)
