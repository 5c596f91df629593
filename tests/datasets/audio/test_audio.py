import json
import zipfile

import numpy as np
import pytest

from rnnframe.datasets import Batching, describe_dataset, model_files_for, open_dataset, plan_batches
from rnnframe.errors import DataError

WORDS = {"labels": ["</s>", "one", "two"], "seq_postfix": [0]}


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return str(path)


@pytest.fixture
def table(write, sound):
    write("wav/a.wav", sound(1600))
    write("wav/b.wav", sound(800))
    return lambda content, **options: {"class": "AudioTableDataset", "file": write("list.txt", content), **options}


@pytest.mark.parametrize(
    "content",
    [
        "wav/a.wav\tone two\nwav/b.wav\tnull\n",
        "wav/a.wav one two\nwav/b.wav null\n",
        '\ufeffRecordings;\r\ntext;seconds;wav_filename\r\n"one two";0,1;wav\\a.wav\r\nnull;0,05;wav\\b.wav\r\n',
    ],
)
def test_recordings_listed_in_a_table(table, content):
    dataset = open_dataset(table(content))
    batch = plan_batches(dataset, Batching({"batch_size": 100}))[0]
    assert batch.tags == ["wav/a.wav", "wav/b.wav"]
    assert batch.inputs["data"][0].shape == (2, 11, 40)
    assert batch.inputs["data"][1].tolist() == dataset.lengths("data").tolist() == [11, 6]
    assert [dataset.vocabularies["classes"].decode(row) for row in batch.inputs["classes"][0]] == ["one two", "null"]


def test_a_search_needs_no_transcripts(table):
    dataset = open_dataset(table("file\nwav/a.wav\n", targets=WORDS))
    assert plan_batches(dataset, Batching(), purpose="search")[0].tags == ["wav/a.wav"]
    assert dataset.references(0, "classes") == []
    with pytest.raises(DataError, match="1 without a transcript"):
        plan_batches(dataset, Batching())


def test_transcripts_from_the_names_in_a_zip_file(tmp_path, sound):
    members = {"x/1_a.wav": sound(), "x/2_a.wav": sound(), "x/._1_a.wav": b"", "README": b""}
    spec = {"class": "AudioTableDataset", "path": zipped(tmp_path / "digits.zip", members)}
    letters = {"units": "characters", "end_label": False}
    dataset = open_dataset({**spec, "transcripts": lambda name: {"1": "one"}.get(name[0]), "targets": letters})
    assert (list(dataset.tags()), dataset.sequence(0)["classes"].tolist()) == (["x/1_a.wav"], [4, 3, 2])


def test_a_file_is_encoded_without_the_corpus_at_the_rate_of_training(table, tmp_path, write, sound):
    train = table("wav/a.wav\tone\n")
    files = model_files_for(train)
    expected = open_dataset(train, "train", files).sequence(0)["data"]
    files.store(model := str(tmp_path / "model"))
    described = describe_dataset({**train, "file": "gone"}, "train", model_files_for(None, model))
    np.testing.assert_array_equal(described.encode_input(tmp_path / "wav/a.wav"), expected)
    assert described.encode_input(write("slow.wav", sound(800, rate=8000))).shape == expected.shape


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("text.wav", "text.wav is damaged or no audio file"),
        ("empty.wav", "empty.wav has no samples"),
        ("gone.wav", "list.txt, line 2: there is no audio file 'gone.wav'"),
    ],
)
def test_bad_recordings_are_named(table, write, sound, name, message):
    write("text.wav", "text")
    write("empty.wav", sound(0))
    with pytest.raises(DataError, match=message):
        plan_batches(open_dataset(table(f"wav/a.wav\tone\n{name}\ttwo\n")), Batching())[0]


@pytest.mark.parametrize(
    "perturbation",
    [
        {"random_permute": {"rnd_zoom_switch": 1, "rnd_stretch_switch": 0, "rnd_pitch_switch": 0}},
        {"pre_process": lambda audio, sample_rate, random_state: audio * random_state.uniform()},
    ],
)
def test_perturbation_depends_on_the_epoch_alone(table, perturbation):
    dataset = open_dataset(table("wav/a.wav\tone\n", audio=perturbation))

    def frames(epoch, purpose):
        return plan_batches(dataset, Batching(), epoch=epoch, purpose=purpose)[0].inputs["data"][0].tolist()

    assert frames(1, "eval") == frames(2, "eval") != frames(1, "train") != frames(2, "train") == frames(2, "train")


ENTRIES = [
    {"file": "a.ogg", "text": "one two", "duration": 0.1, "seq_name": "corpus/{a}"},
    {"file": "b.ogg", "text": "two", "duration": 0.05, "speaker": {"name": "o'neil"}},
]


@pytest.fixture
def ogg_zip(tmp_path, sound):
    audio = {"c/a.ogg": sound(1600, kind="OGG"), "c/b.ogg": sound(800, kind="OGG")}
    return lambda index: {
        "class": "OggZipDataset",
        "path": zipped(tmp_path / "c.zip", {"c.txt": index, **audio}),
        "targets": WORDS,
    }


@pytest.mark.parametrize("index", [repr(ENTRIES), json.dumps(ENTRIES, indent=1), "[\n{},\n{},\n]\n".format(*ENTRIES)])
def test_ogg_zip(ogg_zip, index):
    dataset = open_dataset({**ogg_zip(index), "seq_ordering": "sorted"})
    batch = plan_batches(dataset, Batching())[0]
    assert batch.tags == ["b.ogg", "corpus/{a}"]
    assert batch.inputs["classes"][0].tolist() == [[2, 0, 0], [1, 2, 0]]
    assert batch.inputs["data"][1].tolist() == [6, 11]
    assert (dataset.lengths("data").tolist(), dataset.sorting_lengths().tolist()) == ([11, 6], [10, 5])


@pytest.mark.parametrize(
    "second",
    ["{'file': 'b.ogg', 'text': str(1)},\n]", "{'file': 'b.ogg', 'te", "{'file': 'z.ogg'}]", "{'text': 'three'}]"],
)
def test_a_bad_index_names_its_line(ogg_zip, second):
    with pytest.raises(DataError, match=r"c\.txt, line 3"):
        open_dataset(ogg_zip(f"[\n{ENTRIES[0]},\n{second}"))


@pytest.mark.parametrize("use_zip", [False, True])
def test_librispeech(tmp_path, write, sound, use_zip):
    members = {}
    for speaker, text in ((103, "ONE"), (19, "TWO ONE")):
        members[f"train-a/{speaker}/7/{speaker}-7.trans.txt"] = f"{speaker}-7-0000 {text}\n"
        members[f"train-a/{speaker}/7/{speaker}-7-0000.flac"] = sound(kind="FLAC")
    zipped(tmp_path / "train-a.zip", {f"LibriSpeech/{name}": content for name, content in members.items()})
    for name, content in members.items():
        write(name, content)
    spec = {"class": "LibriSpeechCorpus", "path": tmp_path, "prefix": "train", "use_zip": use_zip}
    dataset = open_dataset({**spec, "bpe": WORDS, "orth_post_process": str.lower})
    assert list(dataset.tags()) == ["train-a-19-7-0000", "train-a-103-7-0000"]
    assert (dataset.sequence(0)["data"].shape, dataset.sequence(0)["classes"].tolist()) == ((11, 40), [2, 1, 0])
    assert dataset.sorting_lengths().tolist() == [7, 3]
    with pytest.raises(DataError, match="starts with 'dev'"):
        open_dataset({**spec, "prefix": "dev"})
