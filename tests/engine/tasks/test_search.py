import ast
import json
import os
import shutil
import sys
import threading

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.cli import main
from rnnframe.datasets import open_dataset
from rnnframe.engine.checkpoints.files import write_checkpoint
from rnnframe.engine.decoding.inference import Outputs
from rnnframe.errors import DataError
from tests.support.runs import SPELLING, WORDS, Project

SUBWORDS_BY_CTC = """
import numpy as np
labels = ["un@@", "do", "it"]
paths, wanted = [[0, 0, 3, 1, 3, 2], [1, 3, 1, 1]], [[0, 1, 2], [1]]
data = {"data": [np.eye(4, dtype="float32")[path] for path in paths], "classes": wanted}
eval = {"class": "ArrayDataset", "data": data, "labels": {"classes": labels}}
network = {"output": {"class": "softmax", "from": "data", "loss": "ctc", "with_bias": False}}
task = "search"
"""


def test_hypotheses_go_to_standard_output_in_corpus_order_and_the_log_does_not(speller):
    output = speller.run(task="search")
    assert output.out.splitlines() == list(WORDS.values())
    assert "5 references: label error rate 0.00 %, sequence error rate 0.00 %\n" in output.err


def test_the_formats_agree(speller, tmp_path):
    def written(file_format, layers):
        path = tmp_path / "out" / file_format
        speller.run(
            task="search", search_output_file=path, search_output_file_format=file_format, search_output_layer=layers
        )
        return path.read_text(encoding="utf-8")

    assert list(ast.literal_eval(written("py", "best")).values()) == list(WORDS.values())
    source = eval(written("py", ["best", "output"]), {"np": np})
    records = [json.loads(line) for line in written("jsonl", "output").splitlines()]
    assert [record["tag"] for record in records] == list(source)
    for record, layers in zip(records, source.values(), strict=True):
        scores = [each["score"] for each in record["beam"]]
        assert scores == sorted(scores, reverse=True) == [score for score, _ in layers["output"]]
        assert record["text"] == layers["best"] == layers["output"][0][1]
        assert record["beam"][0]["finished"] is True


def test_a_trained_model_needs_no_training_data(speller, tmp_path):
    shutil.copytree(speller.folder, tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path, SPELLING, 'search_data = {**train, "file": f"{here}/new.txt"}')
    (tmp_path / "words.tsv").unlink()
    (tmp_path / "new.txt").write_text("ask\nat\nXX\n")
    output = project.run(task="search", load_epoch="best")
    assert output.out.splitlines()[:2] == ["AE S K", "AE T"]
    assert len(output.out.splitlines()) == 3
    assert "error rate" not in output.err
    model = Model.from_config(project.config)
    assert model.decode("e\u0301") == "EY"
    assert model.decode(iter(["cat", "at"] * 20)) == ["K AE T", "AE T"] * 20


def test_each_line_of_standard_input_is_answered_before_the_next_arrives(speller, monkeypatch):
    (input_end, typed), (shown, output_end), answers = os.pipe(), os.pipe(), []

    def converse():
        with open(typed, "wb", 0) as keyboard, open(shown, encoding="utf-8") as screen:
            for line in ("\ufeffcat\r\n", "\n", "é\n"):
                keyboard.write(line.encode())
                answers.append(screen.readline())

    user = threading.Thread(target=converse, daemon=True)
    user.start()
    with open(input_end) as stdin, open(output_end, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stdin)
        patch.setattr(sys, "stdout", stdout)
        assert main(speller.arguments(task="search", search_data="-")) == 0
    user.join()
    assert answers[::2] == ["K AE T\n", "EY\n"]


def test_a_failing_search_leaves_the_old_result(speller, tmp_path, monkeypatch):
    def fail(*_):
        raise DataError("a bad sequence")

    (path := tmp_path / "result.txt").write_text("precious")
    monkeypatch.setattr(Outputs, "__call__", fail)
    assert "a bad sequence" in speller.error(task="search", search_output_file=path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["precious"]


def test_ctc_gives_its_best_path_and_is_scored_with_subwords_merged(tmp_path):
    project = Project(tmp_path, SUBWORDS_BY_CTC)
    write_checkpoint(f"{tmp_path}/model.001", {"output/W": np.eye(4, dtype="float32")}, 0)
    output = project.run()
    assert output.out == "un@@ do it\ndo do\n"
    assert "word error rate 33.33 %, label error rate 25.00 %, sequence error rate 50.00 %" in output.err
    assert project.run(search_merge_subwords=True).out == "undo it\ndo do\n"


def test_ctc_does_not_write_the_end_label_of_its_targets(tmp_path):
    project = Project(tmp_path, SUBWORDS_BY_CTC.replace('"it"', '"</s>"'))
    write_checkpoint(f"{tmp_path}/model.001", {"output/W": np.eye(4, dtype="float32")}, 0)
    assert project.run().out == "un@@ do\ndo do\n"


OWN_CTC = """
from rnnframe.losses import LOSSES, register_loss_class

@register_loss_class
class OwnCtc(LOSSES["ctc"]):
    loss_name = "own_ctc"
"""


@pytest.mark.parametrize("loss", ["CTC", "own_ctc"])
def test_a_subclass_or_another_spelling_of_ctc_is_collapsed_too(tmp_path, loss):
    project = Project(tmp_path, OWN_CTC, SUBWORDS_BY_CTC.replace('"ctc"', repr(loss)))
    write_checkpoint(f"{tmp_path}/model.001", {"output/W": np.eye(4, dtype="float32")}, 0)
    assert project.run().out == "un@@ do it\ndo do\n"


def test_forward_writes_a_dataset_and_keeps_an_existing_file(speller, tmp_path):
    settings = {
        "task": "forward",
        "eval": "config:dev",
        "forward_output_layer": "letters",
        "output_file": tmp_path / "f",
    }
    speller.run(**settings)
    written, source = (
        open_dataset(str(tmp_path / "f")),
        open_dataset({"class": "TextPairsDataset", "file": speller.folder / "words.tsv"}),
    )
    found = {tag: written.sequence(index)["data"] for index, tag in enumerate(written.tags())}
    weights = speller.weights(30)
    for index, tag in enumerate(source.tags()):
        np.testing.assert_allclose(
            found[tag], weights["letters/W"][source.sequence(index)["data"]] + weights["letters/b"], 1e-6
        )
    assert "exists already" in speller.error(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search_output_layer": "bset"}, "Did you mean 'best'"),
        ({"search_output_layer": ["best", "output"]}, "format 'txt' takes one"),
        ({"load_epoch": 7}, "no checkpoint of epoch 7; it has [15, 30]"),
        ({"search_output_file": "."}, "cannot write"),
    ],
)
def test_mistakes_are_named(speller, settings, message):
    assert message in speller.run(1, task="search", **settings).err


def test_a_test_set_is_scored_into_a_file_and_never_overwritten(speller, tmp_path):
    (path := tmp_path / "test.tsv").write_text("cat\tK AE T\nat\tAE K\n")
    settings = {"task": "search", "search_data": {"class": "TextPairsDataset", "file": str(path)}}
    assert "which a dataset reads" in speller.error(**settings, search_output_file=path)
    speller.run(**settings, load_epoch="best", eval_output_file=tmp_path / "scores.json")
    rates = json.loads((tmp_path / "scores.json").read_text())["best"]
    assert rates == {"label error rate": 20, "sequence error rate": 50}


@pytest.mark.parametrize("name", ["config.py", "model.030.index", "model.scores", "model.data.characters.json"])
def test_a_result_replaces_neither_the_config_nor_the_model(speller, name):
    before = (speller.folder / name).read_bytes()
    assert "choose another name" in speller.error(task="search", search_output_file=speller.folder / name)
    assert (speller.folder / name).read_bytes() == before


def test_a_vocabulary_that_must_be_built_again_gets_a_warning(speller, tmp_path):
    shutil.copytree(speller.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.classes.words.json").unlink()
    output = Project(tmp_path, SPELLING).run(task="search")
    assert output.err.count("model.classes.words.json is missing, so it is built again") == 1
    assert output.out.splitlines() == list(WORDS.values())


def test_a_missing_model_is_named_before_the_vocabularies_that_are_missing_with_it(speller, tmp_path):
    project = Project(tmp_path, SPELLING, 'train = dev = {**train, "file": None}')
    assert "no weights to use" in project.error(task="search")
    assert f"{speller.folder}/model.0" in project.error(task="search", load=speller.folder)
