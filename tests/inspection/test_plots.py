from xml.etree import ElementTree

import numpy as np
import pytest

from rnnframe import ConfigError, DataError
from rnnframe.engine.checkpoints.history import EpochRecord, write_history
from rnnframe.inspection import attention_plot
from rnnframe.inspection.attention_plot import Attention, draw_attention, plot_attention
from rnnframe.inspection.command_line import opened_config
from rnnframe.inspection.training_plot import curves_of, plot_training
from tests.support.runs import Project

HISTORY = {
    1: EpochRecord(0.1, {"train_score": 3.0, "dev_score": 2.5, "dev_error": 0.5, ":meta:time": 9}),
    2: EpochRecord(0.05, {"train_score": float("nan"), "dev_score": 2.0, "dev_error": 0.25}),
    3: EpochRecord(0.01),
}
ATTENDING = """
train = dev = {"class": "TextPairsDataset", "file": f"{here}/words.tsv"}
step = {
    "query": {"class": "linear", "from": "prev:output", "n_out": 4},
    "energy": {"class": "dot", "from": ["base:keys", "query"], "reduce": "F", "var1": "T", "var2": None},
    "weights": {"class": "softmax_over_spatial", "from": "energy"},
    "context": {"class": "generic_attention", "weights": "weights", "base": "base:keys"},
    "whole": {"class": "dot_attention", "from": "query", "base": "base:keys", "base_ctx": "base:keys"},
    "probs": {"class": "softmax", "from": ["context", "whole"], "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": -1},
}
network = {
    "keys": {"class": "linear", "from": "data", "n_out": 4},
    "output": {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": 2},
}
behavior_version = 3
eager = True
num_epochs = 1
"""


def texts_of(path):
    return [text.strip() for text in ElementTree.parse(path).getroot().itertext() if text.strip()]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("attending"), ATTENDING)
    project.run()
    return project


@pytest.fixture
def found(trained, monkeypatch):
    """What the tool would draw."""

    def sequences(*words):
        drawn = []
        monkeypatch.setattr(attention_plot, "draw_attention", lambda found, *_: drawn.extend(found))
        plot_attention([str(trained.config), *words])
        return drawn

    return sequences


@pytest.mark.parametrize("layer", [[], ["--layer", "output/weights"], ["--layer", "output/whole/weights"]])
def test_the_weights_are_those_of_the_checkpoint_with_their_labels(found, trained, layer):
    stack, cat = found("--index", "2", "0", *layer)
    assert (stack.frames[:5], stack.steps[:4], cat.frames[:3]) == (list("stack"), ["S", "T", "AE", "K"], list("cat"))
    assert stack.weights.shape == (1, len(stack.steps), len(stack.frames))
    with opened_config(str(trained.config), []) as experiment:
        letters, phones = (experiment.vocabulary(key).labels for key in ("data", "classes"))
    weights = trained.weights(1)
    keys = weights["keys/W"][list(map(letters.index, stack.frames))] + weights["keys/b"]
    previous = [0, *map(phones.index, stack.steps[:-1])]
    scores = np.exp((weights["output/rec/query/W"][previous] + weights["output/rec/query/b"]) @ keys.T)
    np.testing.assert_allclose(stack.weights[0], scores / scores.sum(1, keepdims=True), atol=1e-5)


def test_a_text_is_decoded_and_drawn(trained, tmp_path):
    plot_attention([str(trained.config), "--input", "tack", "-o", str(tmp_path / "a.svg")])
    assert {"tack", *"tack"} < set(texts_of(tmp_path / "a.svg"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--index", "5"], "has 5 sequences"),
        (["--dataset", "devv"], "Did you mean 'dev'"),
        (["--layer", "keys"], "two time axes.*output/weights"),
        (["-o", "config.py"], "must end in one of"),
    ],
)
def test_a_wrong_choice_is_named(found, words, message):
    with pytest.raises(ConfigError, match=message):
        found(*words)


def test_labels_stay_text_and_each_head_has_a_picture(tmp_path):
    sequence = Attention("$x^$", np.full((2, 2, 3), 1 / 3), ["</s>", "$\\frac$"], ["語", "&amp;", "a\nb"])
    draw_attention([sequence], str(tmp_path / "a.svg"), "svg")
    assert {"$x^$, head 1", "</s>", "$\\frac$", "語", "&amp;", "a\\nb"} < set(texts_of(tmp_path / "a.svg"))


def test_curves_pair_the_datasets_of_a_score_and_leave_out_what_has_not_run():
    curves = curves_of({"run": HISTORY})
    assert list(curves) == ["score", "error", "learning rate"]
    assert (list(curves["score"]), curves["score"]["dev"]) == (["train", "dev"], {1: 2.5, 2: 2.0})
    assert curves["learning rate"] == {"": {1: 0.1, 2: 0.05}}
    assert list(curves_of({"a": HISTORY, "b": HISTORY}, ["dev_error"])["error"]) == ["a dev", "b dev"]
    with pytest.raises(ConfigError, match="Did you mean 'dev_score'"):
        curves_of({"run": HISTORY}, ["dev_scor"])


def test_a_config_and_a_learning_rate_file_are_drawn_together(trained, tmp_path):
    write_history(scores := str(tmp_path / "_scores"), HISTORY)
    plot_training([str(trained.config), scores, "--keys", "dev_score", "-o", str(tmp_path / "t.svg")])
    assert {"score", "learning rate", f"{trained.config} dev", f"{scores} dev"} < set(texts_of(tmp_path / "t.svg"))


def test_a_run_without_scores_is_named(config, tmp_path):
    with pytest.raises(DataError, match="no epoch has finished"):
        plot_training([config()])
    with pytest.raises(DataError, match="cannot read"):
        plot_training([str(tmp_path / "missing")])
