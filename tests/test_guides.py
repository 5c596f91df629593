"""Each guide's commands take made-up raw files to a model folder, with a tiny network and a few steps."""

import numpy as np
import soundfile

from rnnframe import Model, open_dataset
from tests.support.doc_examples import run_page
from tests.support.published_models import recorded, write_folder

SPLITS = ("train", "dev", "test")
ARPA = "\\data\\\nngram 1=5\n\n\\1-grams:\n-1\t<s>\n-1\t</s>\n-2\t<unk>\n-1\ta\n-1\tb\n\n\\end\\\n"


def write_recordings(folder, write):
    for number, name in enumerate(("one.wav", "two.flac", "talk.wav")):
        soundfile.write(folder / name, np.random.default_rng(number).normal(0, 0.1, 2400), 8000)
    for split in SPLITS:
        write(f"{split}.tsv", "one.wav\ta b\ntwo.flac\tb\n")


def test_speech_recognition(tmp_path, write):
    write_recordings(tmp_path, write)
    write("4gram.arpa", ARPA)
    write("names.txt", "a b\n")
    tiny = {
        "layers=8, width=144": "layers=1, width=8",
        "width=320": "width=4, length_ratio=0, length_extra=4",
        "num_epochs = 60": "num_epochs, eager = 1, True",
        "recognizer talk.wav": "recognizer talk.wav ++eager true",
    }
    run_page("docs/speech-recognition.md", tmp_path, replaced=tiny)
    assert Model.load(tmp_path / "recognizer").takes_audio


def test_translation(tmp_path, write):
    for name in ("general", "domain", "dev", "test"):
        write(f"{name}.en", "The dog sleeps here.\nA cat runs.\n")
        write(f"{name}.de", "Der Hund schläft hier.\nEine Katze läuft.\n")
    tiny = {
        "width = 192": "width = 8",
        "layers=3": "layers=1",
        "layers=2": "layers=1, length_ratio=0, length_extra=3",
        "num_epochs = 16": "num_epochs, eager = 2, True",
        "translator test.en": "translator test.en ++eager true",
    }
    run_page("docs/translation.md", tmp_path, replaced=tiny)
    vocabulary = Model.load(tmp_path / "translator").vocabulary("data")
    assert vocabulary.decode(vocabulary.encode("Eine cat läuft.")) == "Eine cat läuft."


def test_pronunciation(tmp_path, write, monkeypatch):
    for split in SPLITS:
        write(f"{split}.tsv", "at\tAE T\nat\tAH T\ncat\tK AE T\n")
    write("words.txt", "act\n")
    tiny = {
        "layers=2": "layers=1",
        "length_ratio=4": "length_ratio=0",
        "num_epochs = 30": "num_epochs, eager = 2, True",
        "pronouncer words.txt": "pronouncer words.txt ++eager true",
    }
    several_languages = run_page("docs/pronunciation.md", tmp_path, replaced=tiny)["train"]
    write("fr.tsv", "eau\to\n")
    write("nl.tsv", "ei\tɛ i\n")
    monkeypatch.chdir(tmp_path)
    mix = open_dataset(several_languages)
    assert [mix.vocabularies["data"].labels[mix.sequence(index)["data"][0]] for index in (0, 1)] == ["<fr>", "<nl>"]


def test_fine_tuning(tmp_path, write):
    write_recordings(tmp_path, write)
    published = write_folder(tmp_path / "published", recorded("whisper"))
    tiny = {'"openai/whisper-tiny"': '"published"\neager = True', "8, 3\n": "8, 1\n", '"de"}': '"de", "max_length": 3}'}
    run_page("docs/fine-tuning.md", tmp_path, replaced=tiny)
    before, after = Model.load(published).params, Model.load(tmp_path / "tuned").params
    assert before.keys() == after.keys()
    assert any(not np.array_equal(before[name], after[name]) for name in before)
