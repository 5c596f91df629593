import gzip
import json
import threading

import numpy as np
import pytest
import soundfile

from rnnframe.datasets import Batching, describe_dataset, model_files_for, open_dataset, plan_batches
from rnnframe.datasets.audio import recordings, segment_list
from rnnframe.errors import DataError

RAW = {"features": "raw", "peak_normalization": False}
SIGNAL = np.random.default_rng(0).uniform(-0.5, 0.5, (16000, 2)).astype("float32")
SEGMENTS = [("u1", 0.25, 0.5, "héllo there"), ("u2", 1.0, 0.75, "good day")]
KALDI = {
    "wav.scp": "a my talk.wav\n",
    "segments": "u1 a 0.25 0.75\nu2 a 1.0 1.75\n",
    "text": "u1 héllo there\nu2 good day\n",
    "utt2spk": "u1 x\nu2 y\n",
}
CLASSES = {"kaldi": "KaldiDataset", "nemo": "NemoDataset", "lhotse": "LhotseDataset"}


def lines_of(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def cut(name, start, seconds, text, source=None, transforms=None, **changes):
    sources = [{"type": "file", "channels": [0], "source": "my talk.wav", **(source or {})}]
    return {
        "id": name,
        "start": start,
        "duration": seconds,
        "channel": 0,
        "supervisions": [{"id": name, "start": 0.0, "duration": seconds, "text": text}],
        "recording": {"id": "a", "sources": sources, "sampling_rate": 8000, "transforms": transforms},
        "type": "MonoCut",
        **changes,
    }


@pytest.fixture
def corpus(tmp_path, write):
    """Writes the same two segments in a format, or else what it is given."""
    soundfile.write(tmp_path / "my talk.wav", SIGNAL[:, 0], 8000, "FLOAT")
    soundfile.write(tmp_path / "stereo.wav", SIGNAL, 8000, "FLOAT")

    def corpus(kind, content=None):
        if kind == "kaldi":
            for name, text in (KALDI | (content or {})).items():
                if text is not None:
                    write(f"data/train/{name}", text)
            return str(tmp_path / "data/train")
        if kind == "lhotse":
            return write("cuts.jsonl.gz", gzip.compress(lines_of(content or [cut(*x) for x in SEGMENTS]).encode()))
        entries = [{"audio_filepath": "my talk.wav", "offset": x, "duration": y, "text": z} for _, x, y, z in SEGMENTS]
        return write("manifest.json", content or lines_of(entries))

    return corpus


def raw(kind, path, **options):
    return open_dataset({"class": CLASSES[kind], "path": path, "audio": RAW, **options})


def assert_has_the_segments(dataset):
    assert [dataset.text(index, "classes") for index in range(len(dataset))] == ["héllo there", "good day"]
    assert dataset.lengths("data").tolist() == [4000, 6000]
    np.testing.assert_array_equal(dataset.sequence(0)["data"], SIGNAL[2000:6000, :1])
    np.testing.assert_array_equal(dataset.sequence(1)["data"], SIGNAL[8000:14000, :1])


@pytest.mark.parametrize("kind", CLASSES)
def test_a_segment_has_its_own_samples_and_a_path_is_enough(corpus, kind):
    assert_has_the_segments(raw(kind, path := corpus(kind)))
    batch = plan_batches(open_dataset(path), Batching())[0]
    assert batch.tags == (["my talk.wav/0.250-0.750", "my talk.wav/1.000-1.750"] if kind == "nemo" else ["u1", "u2"])
    assert (batch.inputs["data"][1].tolist(), batch.inputs["classes"][1].tolist()) == ([51, 76], [12, 9])
    assert len(open_dataset(f"{path},{path}")) == 4


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("kaldi", {"text": "\ufeffu2\tgood  day \r\n\r\n u1 héllo\xa0there", "utt2spk": None}),
        ("nemo", json.dumps([cut(*x) for x in SEGMENTS], indent=2)),
    ],
)
def test_other_ways_to_save_a_corpus(corpus, kind, content):
    assert_has_the_segments(raw("lhotse" if kind == "nemo" else kind, corpus(kind, content)))


def test_whole_recordings_take_their_lengths_from_utt2dur(corpus, monkeypatch):
    files = {"wav.scp": "u1 my talk.wav\nu2 stereo.wav\n", "segments": None, "utt2dur": "u1 2.0\nu2 2\n"}
    dataset = raw("kaldi", corpus("kaldi", files), audio={**RAW, "sample_rate": 8000})
    np.testing.assert_allclose(dataset.sequence(1)["data"][:, 0], SIGNAL.mean(axis=1), atol=1e-7)
    monkeypatch.delattr(recordings.Segment, "_sound")
    assert dataset.lengths("data").tolist() == [16000, 16000]


def test_cuts_have_channels_and_several_supervisions(corpus):
    spoken = [{"start": 0.5, "duration": 0.5, "text": "second"}, {"start": 0, "duration": 0.5, "text": "first"}]
    stereo = {"source": "stereo.wav", "channels": [2, 3]}
    cuts = [cut("a", 0, 1, "", stereo, channel=3, supervisions=spoken), cut("b", 0, 1, "b", stereo, channel=[2, 3])]
    dataset = raw("lhotse", corpus("lhotse", cuts))
    assert dataset.text(0, "classes") == "first second"
    np.testing.assert_array_equal(dataset.sequence(0)["data"], SIGNAL[:8000, 1:])
    np.testing.assert_allclose(dataset.sequence(1)["data"][:, 0], SIGNAL[:8000].mean(axis=1), atol=1e-7)


@pytest.mark.parametrize("speed", [1, 1.25])
def test_a_tone_is_resampled_to_the_rate_of_training(corpus, tmp_path, speed):
    soundfile.write(tmp_path / "tone.wav", np.sin(2 * np.pi * 100 * np.arange(44100) / 44100), 44100, "FLOAT")
    files = model_files_for({"class": "KaldiDataset", "path": corpus("kaldi")})
    faster = [{"name": "Speed", "kwargs": {"factor": speed}}]
    path = corpus("lhotse", [cut("a", 0.2, 0.4, "good", {"source": "tone.wav"}, faster)])
    dev = open_dataset({"class": "LhotseDataset", "path": path, "audio": RAW}, "dev", files)
    found = dev.sequence(0)["data"][:, 0]
    assert len(found) == dev.lengths("data")[0] == 3200
    wanted = np.sin(2 * np.pi * 100 * speed * (0.2 + np.arange(3200) / 8000))
    np.testing.assert_allclose(found[100:-100], wanted[100:-100], atol=1e-3)


def test_a_model_trained_on_a_path_needs_no_corpus(corpus, tmp_path):
    files = model_files_for(path := corpus("kaldi"))
    labels = open_dataset(path, "train", files).vocabularies["classes"].labels
    files.store(model := str(tmp_path / "model"))
    described = describe_dataset("gone/train", "train", model_files_for(None, model))
    assert (described.vocabularies["classes"].labels, described.input_encoder().sample_rate) == (labels, 8000)


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("kaldi", {"wav.scp": "\na touch ran |\n"}, r"wav.scp, line 2: 'a' is a command"),
        ("kaldi", {"wav.scp": "a all.ark:12\n"}, r"wav.scp, line 1: expected an id and an audio file"),
        ("kaldi", {"wav.scp": "a gone.wav\n"}, r"wav.scp, line 1: there is no audio file 'gone.wav'"),
        ("kaldi", {"wav.scp": "a stereo.wav\na stereo.wav\n"}, r"wav.scp, line 2: the id 'a' is there a second"),
        ("kaldi", {"segments": "u1 a 0 1\nu2 a 1 2.5\n"}, r"segments, line 2: .* lies outside .*talk.wav"),
        ("kaldi", {"segments": "u1 a 0 1\nu2 a 1 1\n"}, r"segments, line 2: .* must end after it starts"),
        ("kaldi", {"segments": "u1 a 0 1\nu2 a 1 nan\n"}, r"segments, line 2: expected an id, a recording's id"),
        ("kaldi", {"segments": "u1 a 0 1\nu2 b 1 2\n"}, r"segments, line 2: the recording 'b' is not in .*wav.scp"),
        ("kaldi", {"segments": "u1 a 0 1\nu1 a 1 2\n"}, r"segments, line 2: the id 'u1' is there a second"),
        ("kaldi", {"segments": "u a 0 1\nu a 1 2\n", "text": "u a\nu b\n", "utt2spk": None}, "line 2: .* a second"),
        ("kaldi", {"text": "u2 b\n"}, r"segments, line 1: the id 'u1' is not in .*text"),
        ("kaldi", {"text": "u0 a\nu1 a\nu2 b\n"}, r"text, line 1: the id 'u0' is not in .*segments"),
        ("kaldi", {"utt2spk": "u1 a\nu2 b\nu1 c\n"}, r"utt2spk, line 3: the id 'u1' is there a second"),
        ("nemo", '\n{"audio_filepath": "gone.wav"}', r"json, line 2: there is no audio file 'gone.wav'"),
        ("nemo", '{"audio_filepath": "stereo.wav", "offset": 2}', r"json, line 1: .* lies outside"),
        ("nemo", '{"audio_filepath": "stereo.wav", "duration": []}', r"json, line 1: .*duration"),
        ("nemo", '{"audio_filepath": "stereo.wav"}\n{"audio', r"json, line 2: .* one JSON object in each line"),
        ("nemo", '[\n{"audio_filepath": "stereo.wav"},\n{"text": ""}]', r"json, line 3: .*audio_filepath"),
        ("nemo", '{"file": "stereo.wav"}', "neither a NeMo manifest nor a Lhotse cut set"),
        ("lhotse", [cut("a", 1.5, 1, "a")], r"gz, line 1: .* lies outside"),
        ("lhotse", [cut("a", 0, 1, "a", {"type": "command"})], "line 1: .* 'command', but only files are read"),
        ("lhotse", [cut("a", 0, 1, "a", transforms=[{"name": "Tempo"}])], "line 1: cannot apply the transform Tempo"),
        ("lhotse", [cut("a", 0, 1, "a", duration=0.5)], "line 1: a supervision reaches beyond"),
        ("lhotse", [{"id": "a", "tracks": [], "type": "MixedCut"}], "line 1: 'a' is a MixedCut"),
        ("lhotse", [{"id": "a", "sources": []}], "line 1: 'a' is no cut"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(corpus, kind, content, message):
    with pytest.raises(DataError, match=message):
        open_dataset(corpus(kind, content))


def test_a_recording_that_opening_skips_is_checked_when_it_is_read(corpus, monkeypatch):
    monkeypatch.setattr(segment_list, "HEADERS_READ_ON_OPENING", 1)
    path = corpus("lhotse", [cut("a", 0, 1, "a"), cut("b", 1.5, 1, "b", {"source": "stereo.wav"})])
    plan = plan_batches(dataset := raw("lhotse", path), Batching())
    assert dataset.lengths("data").tolist() == [8000, 8000]
    with pytest.raises(DataError, match=r"gz, line 2: .* lies outside"):
        plan[0]


def test_several_threads_give_the_features_of_one(corpus):
    path, threads = corpus("lhotse", [cut(f"u{n}", n / 10, 0.5, "a") for n in range(8)]), set()

    def noisy(audio, sample_rate, random_state):
        threads.add(threading.current_thread().name)
        return audio + random_state.normal(size=len(audio))

    def features(**options):
        return plan_batches(raw("lhotse", path, audio={"pre_process": noisy}, **options), Batching())[0].inputs["data"]

    alone = features()
    assert threads == {threading.current_thread().name}
    np.testing.assert_array_equal(features(num_workers=3)[0], alone[0])
    assert len(threads) > 1
