import math

import numpy as np
import pytest

from rnnframe.datasets.audio.pauses import pieces_between_pauses

RATE = 1000


def talk(seconds, noise, seed=0):
    """Tones at levels 30 dB apart, each with a short gap, between pauses of 0.4 to 12 s. Also gives their bounds."""
    random, signal, spans, start = np.random.default_rng(seed), np.zeros(seconds * RATE), [], 500
    while (end := start + random.integers(500, 6000)) < len(signal):
        signal[start:end] = random.choice([0.03, 0.9]) * np.cos(np.arange(end - start))
        signal[start + 200 : start + 300] = 0
        spans.append((start, end))
        start = end + random.choice([400, 900, 12_000], p=[0.6, 0.3, 0.1])
    return signal + noise * random.normal(size=len(signal)), spans


def cut(signal, longest=20, min_pause=0.25):
    blocks = (signal[start : start + 10 * RATE] for start in range(0, len(signal), 10 * RATE))
    pieces = list(pieces_between_pauses(blocks, RATE, longest, min_pause, 0.15))
    for start, samples in pieces:
        np.testing.assert_array_equal(samples, signal[start : start + len(samples)])
        assert 0 < len(samples) <= longest * RATE
    return [(start, start + len(samples)) for start, samples in pieces]


@pytest.mark.parametrize("seed", range(3))
def test_sounds_between_digital_silence_come_back_exactly(seed):
    signal, spans = talk(400, 0, seed)
    assert cut(signal) == spans


@pytest.mark.parametrize("offset", [0, 0.05])
def test_in_noise_each_sound_is_one_piece_with_a_margin(offset):
    signal, spans = talk(400, 0.001)
    margins = (np.array(cut(signal + offset)) - spans) * [-1, 1]
    assert margins.min() >= 0 and margins.max() <= 0.2 * RATE


def test_pieces_run_on_across_pauses_and_still_end_in_one():
    signal, spans = talk(400, 0)
    pieces = cut(signal, 30, math.inf)
    assert len(pieces) <= 400 / 20
    assert all(any(first <= start and end <= last for first, last in pieces) for start, end in spans)


def test_sound_without_a_pause_is_cut_where_it_is_quietest_and_none_is_lost():
    signal = np.cos(np.arange(100 * RATE))
    for second in (13, 31, 47, 66, 85):
        signal[second * RATE - 150 : second * RATE + 150] *= 0.5
    starts, ends = np.array(cut(signal)).T
    np.testing.assert_allclose(starts, np.array([0, 13, 31, 47, 66, 85]) * RATE, atol=50)
    assert ends.tolist() == [*starts[1:], len(signal)]


def test_a_bang_does_not_silence_speech_that_is_barely_above_the_noise():
    time = np.arange(100 * RATE)
    signal = 0.001 * np.random.default_rng(0).normal(size=len(time)) + 0.005 * np.cos(time) * (time % RATE < 600)
    signal[100:110] = 1
    kept = np.concatenate([np.arange(*span) for span in cut(signal)])
    assert np.isin(time[time % RATE < 600][RATE:], kept).all()


def test_silence_has_no_pieces():
    assert cut(np.zeros(100 * RATE)) == []


def test_blocks_are_read_only_as_pieces_are_asked_for():
    signal, read = talk(600, 0.001)[0], []
    blocks = (read.append(block) or block for block in np.split(signal, 60))
    for start, _ in pieces_between_pauses(blocks, RATE, 20, 0.25, 0.15):
        assert 10 * len(read) - start / RATE <= 60


@pytest.mark.parametrize(("level", "pause", "count"), [(0.01, 0.4, 1), (0.2, 0.4, 2), (0.01, 0.8, 2)])
def test_a_faint_click_soon_after_speech_is_no_piece_of_its_own(level, pause, count):
    tone = np.sin(np.arange(RATE))
    signal = np.concatenate([tone / 2, np.zeros(round(pause * RATE)), level * tone[: RATE // 10], np.zeros(RATE)])
    assert len(list(pieces_between_pauses([signal], RATE, 20, 0.25, 0))) == count
