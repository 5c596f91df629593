import io
import json
import os
import re
import sys

import numpy as np
import pytest
import soundfile
import soxr

from rnnframe.cli import main
from rnnframe.cli.transcripts import RecordingNames, srt_blocks
from rnnframe.deploy.alignment import Word
from rnnframe.model.hypothesis import Hypothesis, TimedText
from tests.support.speech_models import RATE, level_model, levels_for
from tests.support.text_models import INPUTS, attention_model

WORDS = ["ab", "b", "ba"]
SIGNAL, TIMES = levels_for(WORDS, pause=1.6)
IN_PIECES = ("++max_piece_seconds", "2")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decode")
    attention_model().save(folder / "texts")
    level_model(folder).save(folder / "speech")
    soundfile.write(folder / "my talk.wav", SIGNAL, RATE)
    soundfile.write(folder / "stereo.flac", soxr.resample(np.stack([SIGNAL[:400]] * 2, 1), RATE, 44100), 44100)
    return folder


@pytest.fixture
def decode(home, monkeypatch, capsys):
    monkeypatch.chdir(home)

    def run(*words, status=0):
        assert main(["decode", *words, "++eager", "true"]) == status
        return capsys.readouterr()

    return run


def test_bad_lines_and_files_are_named_and_keep_their_places(decode, home):
    (home / "lines.txt").write_bytes(b"\xef\xbb\xbfx y z x\r\n\xff\r\nz y\r\nq\r\n")
    found = decode("texts", "lines.txt", "++min_length", "2", "lost.txt", "--format", "TXT", "lines.txt", status=1)
    first, second = attention_model(eager=True).decode(INPUTS[:2], min_length=2)
    assert found.out.splitlines() == [first, "", second, "", "", first, "", second, ""]
    assert re.findall(r"no answer: (lines.txt, line \d|lost.txt)", found.err)[:3] == [
        "lines.txt, line 2",
        "lines.txt, line 4",
        "lost.txt",
    ]
    assert "no answer for 5 of 9 inputs" in found.err


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("lm", "words.txt", "search option 'lm': words.txt is no ARPA file"),
        ("lexicon", "words.txt", "search option 'lexicon': words.txt, line 2"),
        ("ensemble", "texts,5", "search option 'ensemble', member 2: the epoch 5 needs a config"),
    ],
)
def test_a_mistake_in_an_option_is_told_once_and_not_for_each_input(decode, home, option, value, message):
    (home / "words.txt").write_text("a\nq\n")
    (home / "two.txt").write_text("x\ny\n")
    found = decode("texts", "two.txt", f"++{option}", value, status=1)
    assert found.out == "" and found.err.startswith(f"error: {message}") and found.err.count("\n") == 1


def test_a_log_that_is_an_input_is_refused(decode, home):
    (home / "input.txt").write_text("z y\n")
    assert (
        "'log' is input.txt, which is also the input"
        in decode("texts", "input.txt", "++log", "input.txt", status=1).err
    )
    assert (home / "input.txt").read_text() == "z y\n"


def test_standard_input_with_all_hypotheses_as_json_lines(decode, monkeypatch):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write("\n".join(INPUTS))
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        records = list(map(json.loads, decode("texts", "--format", "jsonl", "++n_best", "3").out.splitlines()))
    assert [record["input"] for record in records] == INPUTS
    for record, beam in zip(records, attention_model(eager=True).hypotheses(INPUTS, n_best=3), strict=True):
        assert [(x["text"], x["score"]) for x in record["hypotheses"]] == [
            (x.text, pytest.approx(x.score)) for x in beam
        ]
        assert record["text"] == beam[0].text


def test_recordings_of_any_rate_beside_a_bad_one_with_a_bar_on_a_terminal(decode, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    found = decode("speech", "my talk.wav", "corpus.tsv", "stereo.flac", *IN_PIECES, status=1)
    assert found.out.splitlines() == ["ab b ba", "", "ab"]
    assert re.search(r"(?s)no answer: [^\n]*corpus.tsv.*decoding.*3/3", terminal.getvalue())


def test_the_formats_with_times(decode):
    rows = [line.split() for line in decode("speech", "my talk.wav", "--format", "ctm", *IN_PIECES).out.splitlines()]
    assert [(row[0], row[1], row[4]) for row in rows] == [("my_talk", "1", word) for word in WORDS]
    expected = [(start, end - start, 1) for start, end in TIMES]
    np.testing.assert_allclose([[float(row[n]) for n in (2, 3, 5)] for row in rows], expected, atol=0.02)
    record = json.loads(decode("speech", "my talk.wav", "--format", "jsonl", *IN_PIECES).out)
    np.testing.assert_allclose([(x["start"], x["end"]) for x in record["words"]], TIMES, atol=0.011)
    blocks = decode("speech", "my talk.wav", "--format", "srt", *IN_PIECES).out.split("\n\n")
    assert re.fullmatch(r"2\n00:00:02,0\d\d --> 00:00:02,[12]\d\d\nb", blocks[1])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("texts x --format ctm", "is for recordings"),
        ("speech x y --format srt", "exactly one FILE"),
        ("texts x ++n_best 2", "needs --format jsonl"),
        ("texts x ++n_best all", "must be an integer"),
        ("texts x ++beam_sise 2", "Did you mean 'beam_size'"),
        ("./nothing x", "no model folder"),
        ("speech texts", "is a folder; name the audio files"),
    ],
)
def test_mistakes(decode, words, message):
    assert message in decode(*words.split(), status=1).err


def test_subtitles_have_at_most_two_lines_and_end_with_their_segment():
    words = [Word("a" * 20, 3599 + n / 2, 3599.4 + n / 2, 1.0) for n in range(6)]
    segments = [TimedText("first", 3599, 3601.5), TimedText("second", 3601.5, 3602)]
    timed, untimed = (Hypothesis("", [], 0, 0, True, lambda x=x: x, segments=segments) for x in (words, None))
    blocks = [block.split("\n") for block in srt_blocks(timed).split("\n\n")[:-1]]
    assert [[len(line.split()) for line in block[2:]] for block in blocks] == [[2, 2], [1], [1]]
    assert blocks[0][:2] == ["1", "00:59:59,000 --> 01:00:00,900"]
    assert srt_blocks(untimed).endswith("\n\n2\n01:00:01,500 --> 01:00:02,000\nsecond\n\n")


def test_files_with_one_stem_are_different_recordings():
    names = RecordingNames()
    assert [names[path] for path in ("a/1.wav", "b/1.wav", "a/1.wav")] == ["1", "b/1.wav", "1"]
