import shutil

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.engine.checkpoints.averaging import average_checkpoints
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.checkpoints.labels import match_rows
from rnnframe.errors import DataError
from tests.support.runs import Project, assert_same_weights

TAGGER = """
letters = tags = None
def vocabulary(labels, kind):
    return {"class": kind, "labels": list(labels), "unknown_label": None}
train = dev = {"class": "TextPairsDataset", "file": f"{here}/tags.tsv"}
if letters:
    train |= {"source": vocabulary(letters, "CharacterTargets"), "target": vocabulary(tags, "Vocabulary")}
network = {
    "embedded": {"class": "linear", "from": "data", "n_out": 3},
    "output": {"class": "softmax", "from": "embedded", "loss": "ce"},
}
optimizer, learning_rate, num_epochs, eager = "adam", 0.1, 1, True
"""
LISTED = {"letters": "abc", "tags": "ABC"}
REORDERED = {"letters": "cab", "tags": "BCA"}


def tagger(folder, *lines, words=("aaab", "abca", "ab")):
    project = Project(folder, TAGGER, *lines)
    (project.folder / "tags.tsv").write_text("".join(f"{word}\t{' '.join(word.upper())}\n" for word in words))
    return project


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    (project := tagger(tmp_path_factory.mktemp("listed"))).run(**LISTED)
    return project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    (project := tagger(tmp_path_factory.mktemp("built"))).run()
    return project


def reordered(weights):
    by_hand = {"embedded/W": weights["embedded/W"][[2, 0, 1]], "output/W": weights["output/W"][:, [1, 2, 0]]}
    return without_step(weights | by_hand | {"output/b": weights["output/b"][[1, 2, 0]]})


def without_step(weights):
    return {name: value for name, value in weights.items() if name != "global_step"}


def test_a_new_label_gets_the_mean_and_other_rows_keep_their_side():
    value = np.float32([[9, 1, 2, 6, 7]])
    assert match_rows(value, ["a", "e\u0301", "c"], ["é", "new", "a", "b"], 1, 1).tolist() == [[9, 2, 3, 1, 3, 7]]


@pytest.mark.parametrize(
    "line",
    [
        "import_model_train_epoch1 = source",
        "load = source; num_epochs = 2",
        "preload_from_files = {'all': {'filename': source, 'init_for_train': True}}",
    ],
)
def test_training_starts_from_rows_matched_by_label(listed, tmp_path, line):
    project = tagger(tmp_path, f"source = '{listed.folder}/model.001'", line)
    assert "matched by label" in project.run(**REORDERED, learning_rates=[0, 0]).out
    assert_same_weights(without_step(project.weights(project.epochs()[-1])), reordered(listed.weights(1)))


@pytest.mark.parametrize("line", ["load = source", "preload_from_files = {'all': {'filename': source}}"])
def test_a_model_is_used_with_rows_matched_by_label(listed, tmp_path, line):
    project = tagger(tmp_path, f"source = '{listed.folder}/model.001'", line)
    model = Model.from_config(project.config, **REORDERED)
    model.forward(model.batch_of(["abc"]))
    assert_same_weights(model.params, reordered(listed.weights(1)))


def test_a_resumed_run_follows_a_reordered_vocabulary(listed, tmp_path):
    project = tagger(shutil.copytree(listed.folder, tmp_path / "run"))
    assert "starts afresh" in project.run(**REORDERED, num_epochs=2, learning_rates={2: 0}).err
    assert_same_weights(without_step(project.weights(2)), reordered(listed.weights(1)))
    assert_same_weights(project.weights(1), listed.weights(1))
    average_checkpoints([f"{project.folder}/model.00{epoch}" for epoch in (1, 2)], f"{tmp_path}/mean")
    assert_same_weights(without_step(read_checkpoint(f"{tmp_path}/mean")), reordered(listed.weights(1)))


@pytest.mark.parametrize("source", ["model.001", "without a record", "folder", "mean"])
def test_preloading_on_another_corpus_keeps_the_labels_and_gains_new_ones(built, tmp_path, source):
    folder = shutil.copytree(built.folder, tmp_path / "old")
    if source == "without a record":
        (folder / f"{(source := 'model.001')}.labels.json").unlink()
    elif source == "folder":
        Model.from_config(folder / "config.py").save(folder / source)
    elif source == "mean":
        average_checkpoints([f"{folder}/model.001"] * 2, f"{folder}/mean")
        assert (folder / "mean.classes.words.json").read_text() == (folder / "model.classes.words.json").read_text()
    line = f"preload_from_files = {{'all': {{'filename': '{folder}/{source}', 'init_for_train': True}}}}"
    project = tagger(tmp_path / "new", line, words=["cccc", "dddb", "ba"])
    assert "New, and not yet trained: 'D'" in project.run(learning_rate=0).err
    old, new = built.weights(1)["output/b"], project.weights(1)["output/b"]
    np.testing.assert_allclose(new, [old[0], old[1], old[4], old.mean(), old[3], old[2]], atol=1e-7)


def test_a_renamed_label_keeps_its_row(listed, caplog):
    model = Model.from_config(listed.config, letters="abx", tags="ABC")
    assert_same_weights(model.params, without_step(listed.weights(1)))
    assert "'x' take the rows of 'c'" in caplog.text


def test_checkpoints_with_other_labels_are_not_averaged(listed, built, tmp_path):
    with pytest.raises(DataError, match="another vocabulary"):
        average_checkpoints([f"{project.folder}/model.001" for project in (listed, built)], f"{tmp_path}/mean")


def test_a_dataset_with_other_ids_is_named(listed, tmp_path):
    project = tagger(tmp_path, "dev = train | {'target': vocabulary('BAC', 'Vocabulary')}")
    warnings = project.run(**LISTED, task="eval", load=listed.folder / "model.001").err
    assert "'A' has the id 1 and not 0" in warnings


@pytest.mark.parametrize("has_state", [True, False])
def test_another_corpus_is_named_at_resume(built, tmp_path, has_state):
    project = tagger(shutil.copytree(built.folder, tmp_path / "run"), words=["xxxy", "xyzx", "xy"])
    if not has_state:
        (project.folder / "model.state").unlink()
    warnings = project.run().err
    assert "77 % of 'classes'" in warnings
    assert ("the dataset 'train' is not the one" in warnings) == has_state
