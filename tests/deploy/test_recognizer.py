import numpy as np
import pytest

from rnnframe import ConfigError, DataError, blocks
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.incremental import IncrementalFeatures, IncrementalResampler
from rnnframe.datasets.audio.resampling import resampled
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.deploy.recognizer import Transcript
from tests.support.speech_models import RATE, speech_model
from tests.support.text_models import PairBonus

AUDIO = {"features": "log_mel_filterbank", "num_feature_filters": 4}
OPTIONS = {"scorers": [PairBonus(2.0)], "beam_size": 4, "length_penalty": 1}
RANDOM = np.random.default_rng(0)
SIGNAL = RANDOM.normal(size=1500) * np.repeat(RANDOM.uniform(size=30) ** 3, 50)


def pieces(signal, seed=0, count=12):
    """Of uneven sizes, an empty one and a single sample among them."""
    return np.split(signal, sorted([0, 1, *np.random.default_rng(seed).integers(len(signal), size=count)]))


def with_strong_weights(folder, network):
    drawn, random = speech_model(folder, network, AUDIO).params, np.random.default_rng(3)
    params = {name: random.normal(size=x.shape) for name, x in drawn.items()}
    return speech_model(folder, network, AUDIO, params)


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    sizes = {"width": 4, "heads": 1, "kernel_size": 3, "downsampling": (2,), "chunk_size": 4, "left_context": 4}
    frames = blocks.ConformerEncoder(layers=1, **sizes)(blocks.Placeholder())
    output = {"class": "softmax", "from": frames, "target": "classes", "loss": "ctc"}
    return with_strong_weights(tmp_path_factory.mktemp("ctc"), blocks.net_dict(output=output))


@pytest.fixture(scope="module")
def transducer(tmp_path_factory):
    frames = blocks.Pool("avg", [3])(blocks.Placeholder())
    output = blocks.TransducerDecoder(width=4, beam_size=3, max_labels_per_frame=2)(
        frames, blocks.Placeholder(name="data:classes")
    )
    return with_strong_weights(tmp_path_factory.mktemp("transducer"), blocks.net_dict(output=output))


@pytest.mark.parametrize("kind", ["ctc", "transducer"])
def test_the_final_text_is_that_of_the_whole_recording(kind, request):
    model = request.getfixturevalue(kind)
    recognizer, (whole, short) = model.recognizer(**OPTIONS), model.decode([SIGNAL, SIGNAL[:333]], **OPTIONS)
    partial, sizes = [], set()
    for piece in pieces(SIGNAL):
        partial.append(recognizer.push(piece))
        state = {**(recognizer._search_state or {}), **(recognizer._encoder_state or {})}
        sizes.add(sum(np.size(x) for x in state.values()))
    assert recognizer.finish() == whole and len(whole) > 10
    assert partial[0] == "" and len(set(partial)) > 5 and len(sizes) <= 3
    recognizer.push(np.stack([SIGNAL[:333]] * 2, 1))
    assert recognizer.finish() == short
    assert recognizer.finish() == ""


def test_another_rate_and_bad_pieces(ctc):
    recognizer, signal = ctc.recognizer(2 * RATE, **OPTIONS), (SIGNAL * 8000).astype(np.int16)
    for piece in pieces(signal):
        recognizer.push(piece)
        for bad in (b"\0\0", [np.nan], np.zeros((2, 100))):
            with pytest.raises(DataError, match="samples"):
                recognizer.push(bad)
    assert recognizer.finish() == ctc.decode((signal, 2 * RATE), **OPTIONS)


def test_what_needs_the_whole_recording_is_refused(ctc, tmp_path):
    with pytest.raises(ConfigError, match="'top_k' cannot be used in pieces"):
        ctc.recognizer(top_k=2)
    with pytest.raises(ConfigError, match="'ensemble' cannot be used in pieces"):
        ctc.recognizer(ensemble=ctc)
    output = {"class": "softmax", "from": blocks.BlstmEncoder(layers=1)(blocks.Placeholder()), "loss": "ctc"}
    for audio, message in [({"peak_normalization": True}, "'peak_normalization'"), ({}, "encoder_0_backward")]:
        with pytest.raises(ConfigError, match=message):
            speech_model(tmp_path, blocks.net_dict(output=output), AUDIO | audio).recognizer()


@pytest.mark.parametrize(
    "options",
    [
        {"features": "raw", "num_feature_filters": None, "preemphasis": 0.9},
        {"with_delta": 2, "join_frames": 3, "preemphasis": 0.97},
        {"feature_options": {"center": False}, "join_frames": 2},
        {"features": "db_mel_filterbank", "window_len": 0.004},
    ],
)
def test_features_in_pieces(options):
    features = AudioFeatures(AUDIO | {"peak_normalization": False} | options)
    for length, count in [(1500, 12), (600, 300), (7, 2), (95, 9)]:
        stream = IncrementalFeatures(features, RATE)
        found = [stream.push(piece) for piece in pieces(SIGNAL[:length], count=count)]
        assert len(stream._samples) < 250
        found = np.concatenate([*found, stream.push(np.zeros(0), is_last=True)])
        np.testing.assert_allclose(found, features.extract(SIGNAL[:length], RATE), atol=1e-5)


@pytest.mark.parametrize("rate", [441, 3000])
def test_resampling_in_pieces(rate):
    stream = IncrementalResampler(RATE, rate)
    found = np.concatenate([*map(stream.push, pieces(SIGNAL)), stream.push(np.zeros(0), is_last=True)])
    np.testing.assert_allclose(found, resampled(SIGNAL, RATE, rate), atol=1e-6)


def test_a_long_transcript_keeps_few_labels():
    def of_bytes(labels):
        return bytes(labels).decode(errors="replace").strip()

    subwords = Vocabulary.of_names(["a@@", "b", "c@@"]).decode
    for spell, labels in [(subwords, RANDOM.integers(3, size=500).tolist()), (of_bytes, "añ 語語 ".encode() * 50)]:
        transcript = Transcript()
        for label in labels:
            transcript = transcript.extended(label, spell)
            assert len(transcript.recent) <= 64
        assert transcript.earlier + spell(transcript.recent) == spell(labels)
