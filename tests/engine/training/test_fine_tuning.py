"""The settings `pretrained`, `freeze`, `lora` and `new_labels`, in a config and through `fit`."""

import shutil

import numpy as np
import pytest
import soundfile

from rnnframe import ConfigError, DataError, Model
from rnnframe.blocks import Placeholder, Softmax, net_dict
from rnnframe.compat import load_config
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.training_state import read_state
from rnnframe.engine.experiment import Experiment
from tests.support.published_models import recorded, write_folder
from tests.support.runs import Project, assert_same_weights

NETWORK = {
    "letters": {"class": "linear", "from": "data", "n_out": 6},
    "hidden": {"class": "linear", "from": "letters", "n_out": 5, "activation": "tanh"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
PAIRS = [("cat", "K AE T"), ("at", "AE T"), ("act", "AE K T")]
TRAINING = {"optimizer": "adam", "learning_rate": 0.1, "max_seqs": 2, "num_epochs": 2, "eager": True}
CONFIG = """
train = dev = search_data = {"class": "TextPairsDataset", "file": f"{here}/pairs.tsv"}
optimizer, learning_rate, max_seqs, num_epochs, eager = "adam", 0.1, 2, 2, True
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    model = Model(NETWORK, {"data": {"vocab": "characters"}, "classes": {"vocab": "words"}})
    model.fit(PAIRS, **TRAINING)
    model.save(folder := tmp_path_factory.mktemp("base") / "speller")
    return folder


def project_in(folder, base, *lines, pairs=PAIRS):
    project = Project(folder, CONFIG, f"pretrained = {str(base)!r}", *lines)
    (folder / "pairs.tsv").write_text("".join(f"{x}\t{y}\n" for x, y in pairs))
    return project


def changed(before, after):
    assert before.keys() == after.keys()
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_a_config_of_data_alone_trains_as_fit_does_and_searches_and_exports(tmp_path, base):
    project, model = project_in(tmp_path, base, 'train = f"{here}/pairs.tsv"'), Model.load(base)
    assert "not fine-tuned" in project.run(task="search").err
    assert "not fine-tuned" in project.run(task="search", load_epoch="best").err
    project.run()
    model.fit(str(tmp_path / "pairs.tsv"), **TRAINING)
    export_model([str(project.config), str(tmp_path / "tuned"), "--model"])
    assert_same_weights(Model.load(tmp_path / "tuned").params, model.params)
    found = project.run(task="search", search_merge_subwords=True).out
    assert found.splitlines() == model.decode([word for word, _ in PAIRS])


def test_a_config_without_a_learning_rate_gets_the_defaults_of_fit(tmp_path, base):
    project = project_in(tmp_path, base, "del optimizer, learning_rate, max_seqs")
    settings = Experiment(load_config(project.config)).settings
    assert (settings.optimizer, settings.learning_rate, settings.max_seqs) == ("adam", 0.001, 32)


@pytest.mark.parametrize("source", ["work/run", "work/run.001", "run.py"])
def test_a_run_in_place_of_a_model_folder_is_told_how_to_make_one(source, tmp_path, write, monkeypatch):
    def not_on_the_hub(name):
        raise DataError("it is neither a folder here nor a model on the Hugging Face hub")

    write("work/run.001.index", "")
    write("run.py", "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rnnframe.pretrained.sources.open_pretrained", not_on_the_hub)
    with pytest.raises(DataError, match="rnnframe export CONFIG FOLDER --model"):
        Model.load(source)


def test_frozen_parameters_keep_their_values_and_have_no_gradient_and_no_optimizer_state(tmp_path, base):
    project = project_in(tmp_path, base, 'freeze = ["*", "!output", "!*n/b"]')
    project.run()
    trained = {"output/W", "output/b", "hidden/b"}
    assert changed(Model.load(base).params, Model.from_config(project.config).params) == trained
    state = read_state(f"{tmp_path}/model.state").optimizer
    assert {name for name in Model.load(base).params if any(key.endswith(name) for key in state)} == trained
    model = Model.load(base, freeze="letters", eager=True)
    batch = {**model.batch_of(["at"]), "classes": (np.array([[2, 3, 0]]), np.array([3]))}
    assert model.gradients(batch).grads.keys() == trained | {"hidden/W"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze": "hid"}, r"setting 'freeze': 'hid' matches no parameter. Did you mean 'hid\*'"),
        ({"freeze": ["!output"]}, "takes out nothing"),
        ({"freeze": "*"}, "nothing to train"),
        ({"lora": "output/b"}, "setting 'lora': 'output/b' matches no matrix. The nearest of 3 is 'output/W'"),
        ({"lora": {"matrices": "*", "rnak": 2}}, "Did you mean 'rank'"),
        ({"new_labels": {"data": ["ab"]}}, "'ab' cannot be one label"),
        ({"new_labels": {"clases": ["X"]}}, "Did you mean 'classes'"),
    ],
)
def test_a_mistake_gets_a_message(base, settings, message):
    with pytest.raises(ConfigError, match=message):
        Model.load(base).fit(PAIRS, **settings)


def test_the_adapters_get_the_gradient_of_the_merged_matrix_by_the_chain_rule(base):
    random, plain = np.random.default_rng(0), Model.load(base)
    first, second = random.normal(size=(6, 2)).astype("f"), random.normal(size=(2, 5)).astype("f")
    adapter = {"hidden/W/lora_A": first, "hidden/W/lora_B": second, "hidden/W/lora_scale": np.float32(1.5)}
    summed = plain.params | {"hidden/W": plain.params["hidden/W"] + 1.5 * first @ second}
    inputs = {key: {"dim": len(plain.vocabulary(key)), "sparse": True} for key in ("data", "classes")}
    batch = {**plain.batch_of(["at"]), "classes": (np.array([[2, 3, 0]]), np.array([3]))}
    whole = Model(NETWORK, inputs, summed, eager=True).gradients(batch).grads["hidden/W"]
    lora = {"matrices": "hidden", "rank": 2, "alpha": 3}
    grads = Model(NETWORK, inputs, plain.params | adapter, lora=lora).gradients(batch).grads
    wanted = {"hidden/W/lora_A": 1.5 * whole @ second.T, "hidden/W/lora_B": 1.5 * first.T @ whole}
    assert_same_weights(grads, wanted, 1e-5)


LORA = 'lora = {"matrices": ["letters", "hidden"], "rank": 2, "also_train": "output/b"}'


def test_a_lora_run_stores_only_what_trains_resumes_exactly_and_is_merged(tmp_path, base):
    unbroken, resumed = (project_in(tmp_path / name, base, LORA) for name in ("unbroken", "resumed"))
    unbroken.run()
    resumed.run(num_epochs=1)
    assert "warning" not in resumed.run().err
    assert_same_weights(stored := resumed.weights(2), unbroken.weights(2))
    adapters = {f"{layer}/W/lora_{part}" for layer in ("letters", "hidden") for part in ("A", "B", "scale")}
    assert stored.keys() == {*adapters, "output/b", "global_step", "#frozen"}
    assert read_state(f"{resumed.folder}/model.state").weights.keys() == stored.keys() - {"global_step"}
    assert not [*resumed.folder.glob("model.frozen*")]

    export_model([str(resumed.config), str(tmp_path / "tuned"), "--model"])
    before, after = Model.load(base).params, Model.load(tmp_path / "tuned").params
    assert changed(before, after) == {"letters/W", "hidden/W", "output/b"}
    update = 2 * stored["hidden/W/lora_A"] @ stored["hidden/W/lora_B"]
    np.testing.assert_allclose(after["hidden/W"], before["hidden/W"] + update, atol=1e-6)
    score = resumed.history()[2].scores["dev_score"]
    assert f"{score:.4f}" in "".join(vars(resumed.run(task="eval")).values())

    assert "does not have the 'hidden/W' that they belong to" in resumed.error(pretrained=tmp_path / "tuned")
    assert "damaged" not in resumed.run(lora="hidden", num_epochs=3, learning_rates={3: 0.0}).err  # Another rank.
    assert_same_weights(Model.from_config(resumed.config).params, after)


def test_without_a_pretrained_model_the_frozen_weights_are_written_once(tmp_path, base):
    whole, resumed, settings = Model.load(base), Model.load(base), TRAINING | {"lora": "hidden"}
    whole.fit(PAIRS, **settings | {"num_epochs": 1})
    whole.fit(PAIRS, num_epochs=2)
    Model.load(base).fit(PAIRS, model=tmp_path / "run/model", **settings | {"num_epochs": 1})
    shutil.move(tmp_path / "run", tmp_path / "moved")
    resumed.fit(PAIRS, model=tmp_path / "moved/model", **settings)
    assert_same_weights(resumed.params, whole.params)
    assert changed(Model.load(base).params, resumed.params) == {"hidden/W"}
    assert len([*tmp_path.glob("moved/model.frozen-*.index")]) == 1


def test_known_labels_keep_their_rows_when_a_vocabulary_gains_labels(tmp_path, base):
    pairs, before = [*PAIRS, ("sat", "S AE T")], Model.load(base).params
    settings = {"new_labels": {"data": ["s", "a"], "classes": ["S"]}, "learning_rates": [0.0, 0.0]}
    project_in(tmp_path, base, f"globals().update({settings})", pairs=pairs).run()
    (fitted := Model.load(base)).fit(pairs, **TRAINING, **settings)
    fitted.save(tmp_path / "saved")
    for model in (Model.from_config(tmp_path / "config.py"), Model.load(tmp_path / "saved")):
        assert model.vocabulary("classes").encode("S")[0] == len(before["output/b"])
        np.testing.assert_array_equal(model.params["letters/W"][:-1], before["letters/W"])
        np.testing.assert_array_equal(model.params["output/W"][:, :-1], before["output/W"])


def test_a_language_model_that_reads_delayed_labels_gains_labels(tmp_path):
    lines = """
train = {"class": "LmDataset", "corpus_file": f"{here}/words.tsv", "orth_vocab": "words", "add_delayed_seq_data": True}
network = {"output": {"class": "softmax", "from": "data:delayed", "loss": "ce", "target": "data"}}
num_epochs, eager = 1, True
"""
    (project := Project(tmp_path, lines)).run()
    model = Model.from_config(project.config)
    before = model.params["output/W"]
    model.fit(["cat dog"], new_labels=["dog"], learning_rate=0.0)
    np.testing.assert_array_equal(model.params["output/W"][:-1, :-1], before)
    model.save(tmp_path / "saved")
    corpus = 'train, dev = {"class": "LmDataset", "corpus_file": f"{here}/words.tsv"}, None'
    project_in(tmp_path / "further", tmp_path / "saved", corpus, "search_data, new_labels = None, ['cow']").run()
    assert Model.from_config(tmp_path / "further/config.py").params["output/W"].shape[0] == len(before) + 2


def test_a_changed_network_with_a_vocabulary_of_its_own_takes_the_weights_that_fit(tmp_path, base):
    lines = """
from rnnframe import Model
pretrained = Model.load(pretrained)
network = pretrained.network
network["extra"] = {"class": "linear", "from": "hidden", "n_out": 4}
network["output"]["from"] = "extra"
train["target"] = {"units": "words", "inherit": False}
freeze = ["letters", "hidden", "extra/b"]
"""
    project = project_in(tmp_path, base, lines, pairs=[(word, " ".join(word)) for word, _ in PAIRS])
    warnings = project.run().err
    assert "another shape for 'output/W'" in warnings and "keep their random values: 'extra/b'." in warnings
    (tmp_path / "pairs.tsv").unlink()
    model = Model.from_config(project.config)
    assert set(model.vocabulary().labels) == {"</s>", "<unk>", *"cat"}
    np.testing.assert_array_equal(model.params["hidden/W"], Model.load(base).params["hidden/W"])


def test_a_part_of_a_model_is_a_block_with_its_weights(base):
    pretrained = Model.load(base, eager=True)
    frames = pretrained.block("hidden")(Placeholder(name="data"))
    network = net_dict(frames=frames, output=Softmax(loss="ce", target="classes", name="head")(frames))
    model, batch = Model(network, {"classes": {"vocab": "words"}}, pretrained=pretrained), pretrained.batch_of(["cat"])
    model.fit([("cat", "x y x")], freeze="pretrained", **TRAINING)
    wanted = pretrained.forward(batch, ["hidden"])["hidden"].values
    np.testing.assert_array_equal(model.forward(batch, ["frames"])["frames"].values, wanted)
    with pytest.raises(ConfigError, match="'pretrained' is not set"):
        Model(network, {}).fit(PAIRS)


def test_an_imported_language_model_learns_bare_texts_and_new_labels(tmp_path):
    folder, texts = write_folder(tmp_path / "gpt2", recorded("gpt2")), ["a b z", "c"]
    settings = {"new_labels": ["z"], "lora": {"matrices": "*QKV", "also_train": "*embedding"}, "num_epochs": 1}
    (model := Model.load(folder)).fit(texts, **TRAINING | settings)
    (tmp_path / "text.txt").write_text("\n".join(texts))
    dataset = 'train, dev, search_data = {"class": "LmDataset", "corpus_file": f"{here}/text.txt"}, None, None'
    project = project_in(tmp_path, folder, dataset, f"globals().update({settings})")
    project.run()
    assert_same_weights(Model.from_config(project.config).params, model.params, 1e-6)
    model.save(tmp_path / "saved")
    saved = Model.load(tmp_path / "saved")
    assert saved.vocabulary().encode("z")[0] == len(Model.load(folder).vocabulary()) == len(saved.vocabulary()) - 1


def test_an_older_config_may_use_the_names_for_variables_of_its_own(tmp_path, base):
    project_in(tmp_path / "first", base).run(num_epochs=1)
    lines = f"network = {NETWORK}", "freeze = True", "network['hidden']['trainable'] = not freeze"
    project = project_in(tmp_path, f"{tmp_path}/first/model.001", *lines, "import_model_train_epoch1 = pretrained")
    assert "are not trained" in "".join(vars(project.run(num_epochs=1)).values())


@pytest.mark.parametrize(
    ("name", "value", "is_setting"),
    [
        ("pretrained", "/elsewhere/model.080", False),
        ("pretrained", "none", False),
        ("pretrained", {"filename": "model.080"}, False),
        ("freeze", ["hid"], False),
        ("freeze", {"hidden": 3}, False),
        ("freeze", "hidden/*", True),
        ("lora", {"rank": 4}, False),
        ("lora", {"matrices": "hidden"}, True),
        ("new_labels", ["a"], False),
        ("dev_metrics", ["accuracy"], False),
        ("dev_metrics", "wer", True),
        ("search_options", {"beam": 12}, False),
        ("search_options", {"beam_size": 12}, True),
    ],
)
def test_a_variable_that_the_config_reads_is_a_setting_only_if_its_value_says_so(tmp_path, name, value, is_setting):
    (tmp_path / "config.py").write_text(f"network = {NETWORK}\n{name} = {value!r}\ncopy = {name}")
    assert (name in Experiment(load_config(tmp_path / "config.py")).settings.given) == is_setting


def test_whisper_is_trained_for_the_language_of_its_search(tmp_path):
    folder = write_folder(tmp_path / "whisper", recorded("whisper"))
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 1600), 16000)
    dataset = 'train = dev = search_data = {"class": "AudioTableDataset", "file": f"{here}/pairs.tsv"}'
    project = project_in(tmp_path, folder, dataset, "search_options = {'language': 'de'}", pairs=[("a.wav", "a b")])
    experiment = Experiment(load_config(project.config))
    targets = experiment.dataset("train", experiment.settings.train).sequence(0)["classes"].tolist()
    vocabulary = experiment.vocabulary("classes")
    assert vocabulary.labels[targets[0]] == "<|de|>"
    assert vocabulary.without_prompt(targets) == targets[3:] == vocabulary.encode_result("a b")
    assert experiment.settings.search_options.keys() > {"language"} and experiment.settings.search_merge_subwords
