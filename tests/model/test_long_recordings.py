import itertools

import numpy as np
import pytest
import soundfile

from rnnframe import ConfigError, DataError, Model
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.model.hypothesis import Hypothesis
from rnnframe.model.long_recordings import joined_hypotheses
from rnnframe.model.speech import SpeechTools
from tests.support.speech_models import RATE, level_model, levels_for

WORDS = ["ab", "b", "ba", "a", "aba"] * 5
SIGNAL, TIMES = levels_for(WORDS, pause=1.6)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return level_model(tmp_path_factory.mktemp("levels"))


def test_long_and_short_inputs_are_answered_in_order_from_files_and_samples(model, tmp_path):
    soundfile.write(tmp_path / "long.flac", np.stack([SIGNAL, SIGNAL], 1), RATE)
    inputs = [SIGNAL[:1000], tmp_path / "long.flac", (np.stack([SIGNAL, SIGNAL]), RATE), np.zeros(50 * RATE)]
    assert model.decode(inputs) == ["ab", " ".join(WORDS), " ".join(WORDS), ""]
    with pytest.raises(DataError, match="input 1: some samples are not finite"):
        model.decode([SIGNAL, np.full(9, np.nan)])


def test_times_refer_to_the_whole_recording(model):
    best = model.hypotheses(SIGNAL)[0]
    for found in (best.words, best.segments):
        assert [each.text for each in found] == WORDS
        np.testing.assert_allclose([(each.start, each.end) for each in found], TIMES, atol=0.011)


def test_a_prefix_begins_only_the_first_piece(model):
    texts = model.decode([SIGNAL[:1000], SIGNAL[:6000]], prefix=["b", "ba"], max_piece_seconds=2)
    assert texts == [model.decode(SIGNAL[:1000], prefix="b"), f"{model.decode(SIGNAL[:400], prefix='ba')} b ba a"]


def test_a_model_may_state_its_longest_input_and_its_own_times(model, monkeypatch):
    monkeypatch.setattr(SpeechTools, "longest_input", 3.0)
    monkeypatch.setattr(Vocabulary, "timed_texts", lambda *_: [(" x", 0.1, 0.2), ("y", 0.2, None)], raising=False)
    segments = model.hypotheses(SIGNAL[:6000])[0].segments
    starts, ends = (TIMES[0][0], TIMES[2][0]), (TIMES[1][1], TIMES[3][1])
    expected = [[(start + 0.1, start + 0.2), (start + 0.2, end)] for start, end in zip(starts, ends, strict=True)]
    np.testing.assert_allclose([(each.start, each.end) for each in segments], np.concatenate(expected))
    with pytest.raises(ConfigError, match="takes at most 3"):
        model.decode(SIGNAL, max_piece_seconds=4)


def test_joined_hypotheses_are_the_best_of_all_combinations():
    scores = -np.sort(np.random.default_rng(0).random((4, 3)))
    beams = [[Hypothesis(str(n), [n], score, score, True) for n, score in enumerate(row)] for row in scores]
    totals = {ranks: scores[range(4), ranks].sum() for ranks in itertools.product(range(3), repeat=4)}
    best = sorted(totals, key=totals.get, reverse=True)[:3]
    found = joined_hypotheses(beams, lambda _: None)
    assert [tuple(each.labels) for each in found] == best
    assert [each.score for each in found] == pytest.approx([totals[ranks] for ranks in best])


def test_the_margin_of_a_piece_is_a_setting_that_a_model_folder_keeps(model, tmp_path):
    model.save(tmp_path / "usual")
    Model.load(tmp_path / "usual", pause_margin_seconds=0.04).save(tmp_path / "tight")
    noisy = SIGNAL[:6000] + np.random.default_rng(0).normal(0, 1e-3, 6000)
    for each, margin in ((model, 0.16), (Model.load(tmp_path / "tight", eager=True), 0.04)):
        second = each.hypotheses(noisy, max_piece_seconds=2)[0].segments[1]
        assert (second.start, second.end) == pytest.approx((TIMES[1][0] - margin, TIMES[1][1] + margin))
