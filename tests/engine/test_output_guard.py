import os
import shutil

import numpy as np
import pytest

from rnnframe.cli import exit_status
from rnnframe.cli.vocabulary import build_vocabulary
from rnnframe.compat import load_config
from rnnframe.errors import ConfigError
from rnnframe.inspection.dataset_tools import inspect_dataset
from rnnframe.inspection.training_plot import plot_training
from rnnframe.storage import write_whole
from rnnframe.storage.guard import OutputConflict, claim_output, guarded
from tests.support.runs import SPELLING, Project

INDIRECT = """
import guarded_helper
limit = int(open(f"{here}/limit").read())
train = dev = search_data = {"class": "TextPairsDataset", "file": lambda: f"{here}/words.tsv"}
"""


@pytest.fixture
def project(speller, tmp_path):
    project = Project(shutil.copytree(speller.folder, tmp_path / "run"), SPELLING, INDIRECT)
    (project.folder / "limit").write_text("6")
    (project.folder / "guarded_helper.py").write_text("size = 1\n")
    os.link(project.folder / "words.tsv", project.folder / "hard")
    (project.folder / "soft").symlink_to("words.tsv")
    return project


def contents(folder):
    return {path: content for path in folder.iterdir() if path.is_file() and (content := path.read_bytes())}


@pytest.mark.parametrize("name", ["hard", "soft", "../run/config.py", "limit", "guarded_helper.py", "model.030.index"])
@pytest.mark.parametrize(
    ("task", "setting"), [("train", "log"), ("train", "learning_rate_file"), ("search", "search_output_file")]
)
def test_no_output_replaces_an_input(project, task, setting, name):
    before = contents(project.folder)
    assert "choose another name" in project.error(task=task, num_epochs=31, **{setting: project.folder / name})
    assert contents(project.folder) == before


def test_no_two_outputs_share_a_file(project):
    new = project.folder / "new"
    assert "also 'log'" in project.error(task="search", log=new, search_output_file=new)
    assert "also 'search_output_file'" in project.error(
        task="search", search_output_file=f"{new}2", eval_output_file=f"{new}2"
    )
    assert "belongs to the model" in project.error(log=project.folder / "model.031.index")


def test_training_never_replaces_the_checkpoint_that_it_imports(project):
    assert "model.030" in project.error(start_epoch=1, import_model_train_epoch1=project.folder / "model.030")


def test_a_log_is_continued_and_a_config_may_read_its_scores(project):
    (log := project.folder / "log").write_text("another program's line\n")
    with project.config.open("a") as config:
        config.write('scores = open(f"{model}.scores").read()\n')
    project.run(log=log, eager=True)
    assert log.read_text().startswith("another program's line\n")
    assert "all 30 epochs are trained" in log.read_text()


def test_a_reader_and_a_writer_are_covered_in_either_order(tmp_path):
    np.save(path := tmp_path / "table.npy", [1, 2])
    with guarded():
        np.load(path)
        with pytest.raises(OutputConflict):
            write_whole(path, b"")
    with guarded():
        claim_output(path)
        with pytest.raises(OutputConflict):
            np.load(path)
    assert np.load(path).tolist() == [1, 2]


def test_a_tool_knows_a_link_to_its_input(project):
    with pytest.raises(OutputConflict):
        build_vocabulary([str(project.folder / "words.tsv"), "-o", str(project.folder / "hard")])


@pytest.mark.parametrize("name", ["words.lex", "lexicon"])
def test_data_is_never_executed(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("open('ran','w').close()\t# OW P AH N\nprint\t# P R IH N T\n")
    assert [exit_status(lambda tool=tool: tool([name])) for tool in (inspect_dataset, plot_training)] == [0, 1]
    with pytest.raises(ConfigError, match="does not look like a config"):
        load_config(name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["#!rnn.py\nsize = 3", "size = 3\nnetwork = {}", "size = num_epochs = batch_size = 3"])
def test_a_config_needs_no_suffix(tmp_path, text):
    (tmp_path / "setup").write_text(text)
    assert load_config(tmp_path / "setup").typed_dict["size"] == 3
