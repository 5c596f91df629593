"""Search options in a config: on the command line, in the tasks, and in an export."""

import json

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.files import write_checkpoint
from rnnframe.lazy import tf
from rnnframe.search.ngram import cache
from tests.support.runs import Project
from tests.support.text_models import (
    BIGRAMS,
    FRAMES,
    INPUTS,
    LABELS,
    attention_log_prob,
    attention_model,
    attention_network,
    ctc_results,
    extern_data,
)

TARGETS = [[1, 2, 0], [0], [3, 3]]
CTC_WEIGHTS = np.pad(FRAMES, [(0, 0), (0, 1)])


def project(folder, *lines):
    ctc = {"class": "softmax", "from": "data", "with_bias": False, "target": "classes", "loss": "ctc"}
    data = {"data": [["xyz".index(word) for word in text.split()] for text in INPUTS], "classes": TARGETS}
    variables = {
        "network": attention_network() | {"ctc": ctc},
        "extern_data": extern_data(LABELS),
        "eval": {"class": "ArrayDataset", "data": data, "labels": {"data": list("xyz"), "classes": LABELS}},
        "eager": True,
        "max_seqs": 2,
    }
    made = Project(folder, *(f"{name} = {value!r}" for name, value in variables.items()), *lines)
    weights = {"frames/W": FRAMES, "decoder/rec/bigram/W": BIGRAMS, "ctc/W": CTC_WEIGHTS}
    write_checkpoint(f"{folder}/model.001", weights, 0)
    return made


def test_the_command_line_changes_the_configs_options(tmp_path):
    made = project(tmp_path, 'search_options = {"prefix": "b", "beam_size": 4, "suppress": ["a"]}')
    output = made.run(task="search", prefix="c b", n_best=2, search_output_file_format="jsonl")
    expected = Model.from_config(made.config).hypotheses(INPUTS, prefix="c b", n_best=2)
    found = [[each["text"] for each in json.loads(line)["beam"]] for line in output.out.splitlines()]
    assert found == [[each.text for each in beam] for beam in expected]
    assert all(len(beam) == 2 and all(x.startswith("c b") and "a" not in x for x in beam) for beam in found)
    assert "warning" not in output.err
    assert "search option 'top_p' must be at most 1" in made.error(task="search", top_p=2)


def test_an_ensemble_is_one_model_or_several_between_commas(tmp_path):
    made = project(tmp_path, "load_epoch = 1")
    other = {"frames/W": -FRAMES, "decoder/rec/bigram/W": BIGRAMS.T, "ctc/W": CTC_WEIGHTS}
    write_checkpoint(f"{tmp_path}/model.002", other, 0)
    model, name = Model.from_config(made.config), f"{tmp_path}/model.002"
    for text, members in [(name, name), ("2", 2), (f"{name}, 2", [2, 2])]:
        scores = made.run(task="score", ensemble=text).out.split()
        assert float(scores[1]) == pytest.approx(model.score(INPUTS[1], [0], ensemble=members), abs=1e-5)
        assert float(scores[1]) != pytest.approx(attention_log_prob(INPUTS[1], [0]), abs=1e-2)


def test_a_model_is_saved_over_its_folder_after_its_ngram_model_was_cached_there(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SMALLEST_CACHED_BYTES", 0)
    arpa, folder = tmp_path / "small.arpa", tmp_path / "folder"
    arpa.write_text("\\data\\\nngram 1=3\n\\1-grams:\n-99 <s>\n-1 </s>\n-0.25 b\n\\end\\\n")
    attention_model(search_options={"lm": str(arpa)}).save(folder)
    model = Model.load(folder, eager=True)
    before = model.hypotheses("x")
    assert list(folder.rglob(f"*{cache.SUFFIX}"))
    model.save(folder)
    assert model.hypotheses("x") == Model.load(folder, eager=True).hypotheses("x") == before


def test_the_task_score_writes_each_targets_log_probability(tmp_path):
    made = project(tmp_path)
    expected = list(map(attention_log_prob, INPUTS, [[1, 2, 0], [0], [3, 3, 0]]))
    np.testing.assert_allclose(list(map(float, made.run(task="score").out.split())), expected, atol=1e-5)
    lines = made.run(task="score", search_output_layer="ctc", search_output_file_format="jsonl").out.splitlines()
    expected = [ctc_results(text, 4, CTC_WEIGHTS)[tuple(x)] for text, x in zip(INPUTS, TARGETS, strict=True)]
    np.testing.assert_allclose([json.loads(line)["log_prob"] for line in lines], expected, atol=1e-5)


def test_the_task_check_tries_the_options(tmp_path):
    assert "'d' is not one of the model's labels" in project(tmp_path).run(1, task="check", suppress=["d"]).err


@pytest.mark.parametrize("line", ["prefix = 'data/'", "folder = config.value('prefix', '')"])
def test_a_variable_of_the_config_is_no_search_option(tmp_path, line):
    config = project(tmp_path, line).config
    assert Model.from_config(config, prefix="other/").decode(INPUTS) == Model.from_config(config).decode(INPUTS)


def test_the_search_of_an_export_has_the_options(tmp_path):
    options = {"prefix": "b", "beam_size": 2, "ctc_scale": 0.4, "no_repeat_ngram": 1, "length_penalty": 1.0}
    config = project(tmp_path, f"search_options = {options}").config
    export_model([str(config), str(tmp_path / "export")])
    model = Model.from_config(config)
    data, lengths = model.batch_of(INPUTS)["data"]
    found = tf.saved_model.load(str(tmp_path / "export")).signatures["search"](data=data, data_lengths=lengths)
    for row, beam in enumerate(model.hypotheses(INPUTS)):
        np.testing.assert_allclose(found["output_scores"][row, : len(beam)], [x.score for x in beam], atol=1e-5)
        assert found["output"][row, 0, : found["output_lengths"][row, 0]].numpy().tolist() == beam[0].labels
