"""`Model.fit` is the command line's training, on data from Python, and goes on where it ended."""

import os
import signal

import numpy as np
import pytest
import soundfile

from rnnframe import ConfigError, DataError, Model, open_dataset
from rnnframe.cli import main
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.checkpoints.history import read_history
from tests.support.doc_examples import run_page

NETWORK = {
    "letters": {"class": "linear", "from": "data", "n_out": 4},
    "output": {"class": "softmax", "from": "letters", "loss": "ce", "dropout": 0.1},
}
TEXTS = {"data": {"vocab": "characters"}, "classes": {"vocab": "words"}}
PAIRS = [("cat", "K AE T"), ("at", "AE T"), ("act", "AE K T"), ("tat", "T AE T")]
TABLE = "".join(f"{word}\t{phones}\n" for word, phones in PAIRS)
SETTINGS = {"optimizer": "adam", "learning_rate": 0.2, "learning_rate_warmup_steps": 5, "max_seqs": 2, "eager": True}
SETTINGS |= {"batching": "random", "learning_rate_control": "newbob", "newbob_relative_error_threshold": -0.5}


def speller(extern_data=TEXTS, **settings):
    return Model(NETWORK, extern_data, **SETTINGS | settings)


def assert_same_weights(model, weights):
    assert model.params.keys() == weights.keys() - {"global_step"}
    for name, value in model.params.items():
        np.testing.assert_array_equal(value, weights[name], name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of a run of four epochs from the command line."""
    home = tmp_path_factory.mktemp("run")
    (home / "words.tsv").write_text(TABLE)
    data = {"class": "TextPairsDataset", "file": str(home / "words.tsv")}
    variables = {**SETTINGS, "network": NETWORK, "train": data, "dev": data, "model": str(home / "model")}
    (home / "config.py").write_text("".join(f"{name} = {value!r}\n" for name, value in variables.items()))
    assert main([str(home / "config.py"), "++num_epochs", "4"]) == 0
    return home


@pytest.mark.parametrize(("form", "extern_data"), [("pairs", TEXTS), ("pairs", {}), ("dict", {}), ("file", TEXTS)])
def test_it_is_the_command_lines_training_and_writes_nothing(run, form, extern_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = run / "words.tsv"
    data = {"pairs": PAIRS, "dict": {"class": "TextPairsDataset", "file": table}, "file": table}[form]
    model = speller(extern_data)
    scores = model.fit(data, data, num_epochs=4)
    assert not os.listdir()
    assert_same_weights(model, read_checkpoint(f"{run}/model.004"))
    assert scores == {epoch: record.scores for epoch, record in read_history(f"{run}/model.scores").items()}
    model.save("folder")
    assert Model.load("folder", eager=True).decode("tact") == model.decode("tact") == "T AE K T"


@pytest.mark.parametrize("epochs", [(1, 4), (2, 2)])
def test_another_call_goes_on_exactly(run, epochs):
    model = speller()
    for number in epochs:
        scores = model.fit(PAIRS, PAIRS, num_epochs=number)
        model.decode("cat")
    assert list(scores) == [1, 2, 3, 4]
    assert_same_weights(model, read_checkpoint(f"{run}/model.004"))


def test_after_ctrl_c_it_goes_on_from_the_same_step(run):
    def interrupting(global_train_step, learning_rate, **_):
        if global_train_step == 2:
            signal.raise_signal(signal.SIGINT)
        return learning_rate

    model = speller()
    with pytest.raises(KeyboardInterrupt):
        model.fit(PAIRS, PAIRS, num_epochs=4, dynamic_learning_rate=interrupting)
    model.fit(PAIRS, PAIRS, dynamic_learning_rate=None)
    assert_same_weights(model, read_checkpoint(f"{run}/model.004"))


def test_it_goes_on_through_pretraining_with_a_moving_average():
    network = NETWORK | {
        "more": NETWORK["letters"] | {"from": "letters"},
        "output": NETWORK["output"] | {"from": "more"},
    }
    settings = SETTINGS | {"pretrain": "default", "optimizer": {"class": "adam", "use_ema": True, "ema_momentum": 0.5}}
    unbroken, broken = (Model(network, TEXTS, **settings) for _ in range(2))
    unbroken.fit(PAIRS, num_epochs=3)
    broken.fit(PAIRS, num_epochs=1)
    assert "more/W" not in broken.params
    broken.fit(PAIRS, num_epochs=3)
    assert_same_weights(broken, unbroken.params)


def test_a_script_resumes_from_its_files(run, tmp_path):
    speller().fit(PAIRS, PAIRS, num_epochs=2, model=tmp_path / "model")
    for _ in range(2):
        again = speller()
        again.fit(PAIRS, PAIRS, num_epochs=4, model=tmp_path / "model")
        assert_same_weights(again, read_checkpoint(f"{run}/model.004"))


def test_a_new_rate_applies_at_once_and_a_refused_call_changes_nothing():
    model = speller()
    model.fit(PAIRS, num_epochs=1)
    before = model.params
    with pytest.raises(ConfigError, match="Did you mean 'learning_rate'"):
        model.fit(PAIRS, learning_rat=0)
    with pytest.raises(ConfigError, match="nonsense"):
        model.fit(PAIRS, batching="nonsense")
    assert list(model.fit(PAIRS, learning_rate=0)) == [1, 2]
    model.fit(PAIRS)
    assert_same_weights(model, before)


def test_a_trained_model_keeps_its_weights_and_labels_and_leaves_its_run_alone(run, tmp_path):
    files = {path: path.stat().st_mtime_ns for path in run.iterdir()}
    Model.from_config(run / "config.py", epoch=2).save(tmp_path / "folder")
    (tmp_path / "other.tsv").write_text("tc\tT K\n")
    for model in (Model.from_config(run / "config.py", epoch=2), Model.load(tmp_path / "folder", eager=True)):
        assert list(model.fit(tmp_path / "other.tsv", [("a", "AE")], num_epochs=1, learning_rate=0)) == [1]
        assert_same_weights(model, read_checkpoint(f"{run}/model.002"))
        with pytest.raises(DataError, match="'train' has another vocabulary for 'data'"):
            model.fit(open_dataset({"class": "TextPairsDataset", "file": tmp_path / "other.tsv"}))
    assert files == {path: path.stat().st_mtime_ns for path in run.iterdir()}


def test_arrays_train_with_the_defaults():
    frames = np.random.default_rng(0).normal(size=(40, 3, 2))
    model = Model(NETWORK, {"data": {"dim": 2}, "classes": {"dim": 5, "sparse": True}}, eager=True)
    scores = model.fit(zip(frames, frames.argmax(-1), strict=True), [(frames[0], frames[0].argmax(-1))], num_epochs=2)
    assert scores[2]["dev_score"] < scores[1]["dev_score"]
    assert model._global_step == 4


def test_recordings_train_a_model_that_keeps_its_features(tmp_path):
    def tone(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate) / 2, rate

    soundfile.write(tmp_path / "high.wav", *tone(3000, 16000))
    audio = {"sample_rate": 8000, "features": "log_mel_filterbank", "num_feature_filters": 4, "norm_std_dev": 5}
    network = {
        "mean": {"class": "reduce", "from": "data", "mode": "mean", "axes": "T"},
        "output": {"class": "softmax", "from": "mean", "loss": "ce"},
    }
    labels = {"vocab": {"labels": ["low", "high"], "unknown_label": None}, "shape": ()}
    model = Model(network, {"data": {"audio": audio}, "classes": labels}, **SETTINGS)
    model.fit([(tone(200, 8000), "low"), (tmp_path / "high.wav", "high")], num_epochs=8)
    model.save(tmp_path / "folder")
    loaded = Model.load(tmp_path / "folder", eager=True)
    assert loaded.decode([tone(3000, 44100), tone(200, 11025)]) == ["high", "low"]
    assert loaded.decode(tone(3000, 8000)) == "high"


def test_a_language_model_takes_texts_prompted_texts_and_files(write, tmp_path):
    network = {
        "words": {"class": "linear", "from": "data:delayed", "n_out": 2},
        "output": {"class": "softmax", "from": "words", "loss": "ce", "target": "data"},
    }
    file = write("text.txt", "a b c\n\nc a\n")
    corpus = {"class": "LmDataset", "corpus_file": file, "orth_vocab": "words", "add_delayed_seq_data": True}
    first = Model(network, {}, **SETTINGS)
    first.fit(corpus, num_epochs=1)
    first.save(tmp_path / "folder")
    forms = [corpus, file, ["a b c", "c a"], [("a", "b c"), ("c", "a")]]
    scores = [Model.load(tmp_path / "folder").fit(form, num_epochs=1, **SETTINGS) for form in forms]
    assert scores == [scores[0]] * 4


@pytest.mark.parametrize(("extern_data", "units"), [({"data": {"vocab": "words"}}, "words"), ({}, "characters")])
def test_a_new_language_model_learns_from_texts_as_from_their_dataset(extern_data, units, write, tmp_path):
    network = {
        "words": {"class": "linear", "from": "data:delayed", "n_out": 2},
        "output": {"class": "softmax", "from": "words", "loss": "ce", "target": "data"},
    }
    corpus = {"class": "LmDataset", "corpus_file": write("text.txt", "a b c\nc a\n"), "orth_vocab": units}
    expected = Model(network, {}, **SETTINGS).fit(corpus | {"add_delayed_seq_data": True}, num_epochs=1)
    model = Model(network, extern_data, **SETTINGS)
    assert model.fit(["a b c", "c a"], num_epochs=1) == expected
    model.save(tmp_path / "folder")
    assert list(Model.load(tmp_path / "folder").fit(["a c"], num_epochs=1, **SETTINGS)) == [1]


@pytest.mark.parametrize(
    ("extern_data", "train", "message"),
    [
        (TEXTS, [], "'train' has no examples"),
        (TEXTS, [PAIRS[0], ("a", "b", "c")], r"train, example 1: expected a pair \(input, target\)"),
        ({key: {"dim": 5, "sparse": True} for key in TEXTS}, PAIRS, "example 0: 'data' is 'cat', but .* no vocabulary"),
    ],
)
def test_bad_data_get_a_message(extern_data, train, message):
    with pytest.raises(DataError, match=message):
        speller(extern_data).fit(train)


def test_a_model_without_its_vocabularies_says_to_fit_first(tmp_path):
    for use in (lambda model: model.decode("cat"), lambda model: model.params, lambda model: model.save(tmp_path)):
        with pytest.raises(ConfigError, match="`fit` builds the vocabulary of 'data'"):
            use(speller())


def test_the_page(tmp_path):
    run_page("docs/models.md", tmp_path)
