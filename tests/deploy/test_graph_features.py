from typing import get_args

import numpy as np
import pytest

from rnnframe import ConfigError
from rnnframe.datasets.audio.features import AudioFeatures, Kind
from rnnframe.deploy.graph_features import GraphFeatures

LENGTHS = np.array([1700, 803, 90, 1, 400], np.int32)
SAMPLES = (np.random.default_rng(0).normal(size=(5, 1800)) * np.logspace(0, -5, 1800)).astype(np.float32)
SAMPLES[4, :400] = 0


@pytest.mark.parametrize(
    "options",
    [
        *({"features": kind} for kind in get_args(Kind) if kind != "linear_spectrogram"),
        {"features": "linear_spectrogram", "num_feature_filters": 128, "peak_normalization": False},
        {"features": "whisper_log_mel", "padded_len": 0.15},
        {"features": "raw", "padded_len": 0.3, "norm_mean": "per_seq", "norm_std_dev": "per_seq", "join_frames": 7},
        {"with_delta": 3, "preemphasis": 0.97, "join_frames": 3, "feature_options": {"center": False, "n_mels": 50}},
        {"num_feature_filters": 2, "norm_mean": [1, -2], "norm_std_dev": "per_seq", "window_len": 0.0124},
        {"features": "db_mel_filterbank", "norm_std_dev": 4, "feature_options": {"fmin": 60, "min_amp": 1e-4}},
    ],
    ids=str,
)
def test_each_recording_of_a_batch_gets_the_features_that_numpy_gives_it_alone(options):
    features = AudioFeatures({"sample_rate": 8000, **options})
    frames, counts = map(np.asarray, GraphFeatures(features)(SAMPLES, LENGTHS))
    for row, length in enumerate(LENGTHS):
        expected = features.encode_input(SAMPLES[row, :length])
        np.testing.assert_allclose(frames[row, : counts[row]], expected, 1e-5, 1e-5, strict=True)


def test_what_no_graph_can_compute_is_refused():
    for features, message in (
        (None, "not recordings"),
        (AudioFeatures({}), "give 'sample_rate'"),
        (AudioFeatures({"pre_process": lambda audio, **_: audio}), "is Python"),
    ):
        with pytest.raises(ConfigError, match=message):
            GraphFeatures(features)
