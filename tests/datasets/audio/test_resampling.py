import numpy as np
import pytest
import soundfile

from rnnframe import DataError
from rnnframe.datasets.audio.resampling import signal_of


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)


def test_any_rate_channels_and_format_give_the_same_signal(tmp_path):
    stereo = np.stack([1.5 * tone(44100), 0.5 * tone(44100)], axis=1)
    soundfile.write(tmp_path / "tone.flac", stereo, 44100)
    unsigned = np.round(tone(8000) * 128 + 128).astype(np.uint8)
    pairs = [(stereo, 44100), (stereo.T, 44100.0), ((tone(22050) * 2**15).astype(np.int16), 22050), (unsigned, 8000)]
    for given in [tmp_path / "tone.flac", tone(16000).tolist(), *pairs]:
        signal, rate = signal_of(given, 16000)
        assert (len(signal), rate) == (1600, 16000)
        np.testing.assert_allclose(signal[200:-200], tone(16000)[200:-200], atol=0.01)


@pytest.mark.parametrize("given", [np.zeros(0), np.zeros((2, 2, 2)), [np.nan], (np.zeros(9), 0), None, [[1], [1, 2]]])
def test_what_is_no_recording_is_refused(given):
    with pytest.raises(DataError):
        signal_of(given, 16000)
