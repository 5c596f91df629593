import itertools
import pickle

import numpy as np
import pytest

from rnnframe import ConfigError, DataError, Model, blocks
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.audio.framing import Framing
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.datasets.vocabularies.words import word_spans
from rnnframe.deploy.alignment import best_transducer_path
from rnnframe.network import Mode, Network
from rnnframe.network.frame_positions import FramePositions
from tests.support.speech_models import RATE, speech_model
from tests.support.text_models import attention_model

RAW = {"features": "raw"}
LEVELS = np.array([-0.6, 0.3, 0.6, 0.0])
"""The constant signal that stands for a space, for "a", for "b" and for silence."""
PARTS = [(3, 0.2), (1, 0.1), (2, 0.2), (0, 0.1), (3, 0.2), (2, 0.3), (3, 0.1)]
SIGNAL = np.concatenate([np.full(round(seconds * RATE), LEVELS[label]) for label, seconds in PARTS])
SPOKEN = [("ab", 0.2, 0.5), ("b", 0.8, 1.1)]
NEAREST_LEVEL = {"ctc/W": 800 * LEVELS[None], "ctc/b": -400 * LEVELS**2, "conv/W": np.array([0, 1, 0])[:, None, None]}


def layer(kind, sources, /, **options):
    return {"class": kind, "from": sources, **options}


STRIDED = {
    "conv": layer("conv", "data", filter_size=[3], strides=5, padding="valid", n_out=1, with_bias=False),
    "pool": layer("pool", "conv", mode="avg", pool_size=[4], padding="same"),
    "ctc": layer("softmax", "pool", target="classes", loss="ctc"),
}


def assert_spoken(words, spoken=SPOKEN):
    assert [word.text for word in words] == [text for text, *_ in spoken]
    np.testing.assert_allclose([(x.start, x.end) for x in words], [times for _, *times in spoken], atol=0.002)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return speech_model(tmp_path_factory.mktemp("ctc"), STRIDED, RAW, NEAREST_LEVEL, search_output_layer="ctc")


def test_words_have_the_times_at_which_they_were_spoken(model):
    whole, late = (beam[0] for beam in model.hypotheses([SIGNAL, SIGNAL[600:]]))
    assert_spoken(whole.words)
    assert_spoken(late.words, [("b", 0.2, 0.5)])
    assert all(0.99 < word.confidence <= 1 for word in whole.words)
    assert pickle.loads(pickle.dumps(whole)).words == whole.words == model.align(SIGNAL, " ab  b\n")


def test_a_transcript_is_aligned_at_any_rate_and_a_wrong_word_has_no_confidence(model):
    right, wrong = model.align((np.repeat(SIGNAL, 2), 2 * RATE), "ab a")
    assert_spoken([right], SPOKEN[:1])
    assert wrong.confidence < 0.01 and right.end <= wrong.start < wrong.end <= 1.2
    assert model.align(SIGNAL, "") == []
    with pytest.raises(DataError, match=r"target 1.*3 labels do not fit into the recording's 0.04 seconds"):
        model.align([SIGNAL, SIGNAL[:40]], ["a", "a b"])
    with pytest.raises(DataError, match=r"target 0.*'c'"):
        model.align(SIGNAL, "c")


def test_an_attention_model_aligns_with_its_ctc_output(tmp_path):
    step = {
        "probs": layer("softmax", "prev:output", target="classes", with_bias=False),
        "output": layer("choice", "probs", target="classes"),
        "end": layer("compare", ["output", "base:never"], kind="equal"),
    }
    never = layer("eval", "frames", eval="-source(0)")
    loop = layer("rec", [], unit=step, target="classes", max_seq_len=2)
    network = STRIDED | {"frames": layer("length", "ctc"), "never": never, "output": loop}
    params = NEAREST_LEVEL | {"output/rec/probs/W": 9 * np.roll(np.eye(3), 1, 1)}
    attention = speech_model(tmp_path, network, RAW, params, eager=True)
    assert_spoken(attention.hypotheses(SIGNAL[:500])[0].words, SPOKEN[:1])
    (squeezed,) = attention.hypotheses(SIGNAL[:20])[0].words
    assert (squeezed.text, squeezed.start, squeezed.end, squeezed.confidence) == ("ab", 0, 0.02, 0)


def test_a_model_of_text_has_no_words():
    model = attention_model(eager=True)
    assert model.hypotheses("x")[0].words is None
    with pytest.raises(ConfigError, match="cannot align words: its inputs are not recordings"):
        model.align("x", "a")


def best_times(log_probs):
    """By enumeration."""
    frames, count = len(log_probs), log_probs.shape[1] - 1

    def score(times):
        blanks = sum(log_probs[t, sum(x <= t for x in times), 0] for t in range(frames))
        return blanks + sum(log_probs[t, place, 1] for place, t in enumerate(times))

    return max(itertools.combinations_with_replacement(range(frames), count), key=score)


def test_the_best_path_of_a_transducer():
    for log_probs in np.random.default_rng(0).normal(size=(20, 5, 4, 2)):
        assert tuple(best_transducer_path(log_probs).first) == best_times(log_probs)


def test_a_transducers_words_lie_on_its_best_path(tmp_path):
    frames = blocks.Pool("avg", [200])(blocks.Placeholder())
    output = blocks.TransducerDecoder(width=4, name="")(frames, blocks.Placeholder(name="data:classes"))
    model, labels = speech_model(tmp_path, blocks.net_dict(output=output), RAW, eager=True), [1, 0, 2]
    batch = {"data": (9 * SIGNAL[None, :, None], [len(SIGNAL)]), "classes": ([labels], [3])}
    joint = model.forward(batch, ["probs"])["probs"].values[0]
    times = best_times(np.log(np.stack([joint[..., 3], joint[:, range(4), [*labels, 0]]], -1)))
    words = model.align(9 * SIGNAL, "a b")
    for word, place in zip(words, (0, 2), strict=True):
        assert 0.2 * times[place] - 1e-6 <= word.start < word.end <= 0.2 * (times[place] + 1) + 1e-6
        assert word.confidence == pytest.approx(joint[times[place], place, labels[place]], rel=1e-4)
    assert words[0].end <= words[1].start


def mean(source, size, **options):
    return layer("pool", source, mode="avg", pool_size=[size], **options)


def test_frames_lie_where_a_mean_over_the_inputs_positions_puts_them():
    network = {
        "same": mean("data", 5, strides=3, padding="same"),
        "padded": layer("pad", "same", axes="T", padding=(2, 0)),
        "causal": mean("padded", 3, strides=2),
        "symmetric": mean("data", 7, strides=2, padding=3),
        "sliced": layer("slice", "symmetric", axis="T", slice_start=3, slice_step=2),
        "split": layer("split_dims", "data", axis="T", dims=[-1, 4]),
        "stacked": layer("merge_dims", "split", axes="static"),
        "windows": layer("window", "stacked", window_size=5, window_left=3, stride=2),
        "started": layer("prefix_in_time", "data", repeat=2),
        "stretched": layer("resize", "causal", axis="T", factor=2, kind="nn"),
    }
    extern_data, layers = {"data": {"dim": 1}}, list(network)
    model, plan = Model(network, extern_data, eager=True), Network(network, extern_data).plan(Mode.FORWARD, layers)
    for length in (120, 121):
        results = model.forward({"data": (np.arange(length)[None, :, None], [length])}, layers)
        for name, result in results.items():
            centre, step = FramePositions(plan, plan.output_layers[name], plan.input_layers["data"]).of(length)
            assert result.values[0, 6:10].mean() == pytest.approx(centre + 7.5 * step, abs=1e-3), name


@pytest.mark.parametrize("options", [{}, {"feature_options": {"center": False}}, {"join_frames": 3}])
def test_a_click_is_heard_at_its_time(options):
    features = AudioFeatures(
        {"features": "linear_spectrogram", "num_feature_filters": 20, "window_len": 0.04} | options
    )
    energy = features.extract(np.arange(RATE) == 500, RATE).reshape(-1, 20).sum(1)
    framing, joined = Framing.of(features, RATE), options.get("join_frames", 1)
    frame = (np.average(np.arange(len(energy)), weights=energy) - (joined - 1) / 2) / joined
    assert framing.seconds_at(frame) == pytest.approx(0.5, abs=0.001)
    assert 0.97 <= framing.duration(len(energy) // joined) <= 1


def test_subwords_make_up_words():
    vocabulary = Vocabulary.of_names(["a@@", "b", "c@@"])
    assert word_spans(vocabulary, [0, 2, 1, 1, 0]) == [("acb", 0, 2), ("b", 3, 3), ("a", 4, 4)]
