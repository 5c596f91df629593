"""Mixes of corpora, and corpora that are given by their paths, in whole runs."""

import json
import signal

import numpy as np
import soundfile

from rnnframe.compat import load_config
from rnnframe.engine.experiment import Experiment
from tests.support.runs import Project, assert_same_weights, exit_code

MIX = """
subwords = {"units": "subwords", "size": 20, "dropout": 0.3}
speech = {"audio": {"features": "log_mel_filterbank", "num_feature_filters": 4}, "targets": subwords}
parts = {
    "kaldi": {"class": "KaldiDataset", "path": f"{here}/../kaldi", **speech},
    "nemo": {"class": "NemoDataset", "path": f"{here}/../nemo.json", **speech},
}
train = {"class": "CombinedDataset", "datasets": parts, "temperature": 3}
network = {
    "summary": {"class": "reduce", "from": "data", "mode": "mean", "axes": "T"},
    "labels": {"class": "linear", "from": "data:classes", "n_out": 4, "activation": None},
    "joint": {"class": "combine", "from": ["labels", "summary"], "kind": "add"},
    "output": {"class": "softmax", "from": "joint", "loss": "ce", "target": "classes"},
}
max_seqs = 2
learning_rate = 0.01
num_epochs = 2
save_interval_seconds = 0
"""
KILLED_IN_EPOCH_2 = """
import signal
def dynamic_learning_rate(global_train_step, learning_rate):
    if global_train_step == 6 and "FATAL" in os.environ:
        signal.raise_signal(signal.SIGKILL)
    return learning_rate
"""


def write_corpora(folder, write):
    for name, rate in (("a", 16000), ("b", 8000)):
        soundfile.write(folder / f"{name}.wav", np.random.default_rng(0).uniform(-0.5, 0.5, rate), rate)
    write("kaldi/wav.scp", "a a.wav\n")
    write("kaldi/segments", "".join(f"u{n} a 0.{n} 0.{n + 2}\n" for n in range(6)))
    write("kaldi/text", "".join(f"u{n} {'one two ' * (n % 3)}one\n" for n in range(6)))
    entries = [{"audio_filepath": "b.wav", "offset": n / 2, "duration": 0.3, "text": "six six"} for n in range(2)]
    write("nemo.json", "\n".join(map(json.dumps, entries)))


def test_a_killed_run_on_a_mix_ends_with_the_weights_of_an_unbroken_one(tmp_path, write):
    write_corpora(tmp_path, write)
    unbroken, killed = (Project(tmp_path / name, MIX, KILLED_IN_EPOCH_2) for name in ("unbroken", "killed"))
    unbroken.run()
    assert exit_code(killed.start({"FATAL": "1"})) == -signal.SIGKILL
    assert killed.epochs() == [1]
    assert "resuming" in killed.run().out
    assert_same_weights(killed.weights(2), unbroken.weights(2))


def test_a_path_takes_the_features_and_the_vocabulary_of_training(tmp_path, write):
    write_corpora(tmp_path, write)
    experiment = Experiment(load_config(Project(tmp_path / "run", MIX).config))
    train = experiment.dataset("train", experiment.settings.train)
    for dev in (nemo := str(tmp_path / "nemo.json"), {"class": "ConcatDataset", "datasets": [nemo]}):
        np.testing.assert_equal(experiment.dataset("dev", dev).sequence(0), train.sequence(6))
    for path in (str(tmp_path / "b.wav"), write("list.txt", "b.wav\n")):
        searched = experiment.dataset("search_data", path)
        assert list(searched.tags()) == ["b.wav"]
        np.testing.assert_array_equal(searched.sequence(0)["data"], train.encode_input(tmp_path / "b.wav"))


def test_search_data_may_be_a_plain_file_or_a_table(speller, write):
    assert speller.run(task="search", search_data=write("words.en", "ask\ncat\n")).out == "AE S K\nK AE T\n"
    scored = speller.run(task="search", search_data=write("pairs.tsv", "ask\tAE S K\ncat\tK AE T\n"))
    assert "2 references" in scored.err
