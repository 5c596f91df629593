"""Loading a model folder executes nothing, unless the user trusts it."""

import json

import numpy as np
import pytest

from rnnframe import DataError, Model
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.files import read_checkpoint, write_checkpoint

BATCH = {"data": (np.float32([[[1, -2], [3, 4]]]), np.array([2]))}
MARK = "__import__('pathlib').Path('mark').touch()"


def computing(code, **options):
    return Model({"output": {"class": "eval", "from": "data", "eval": code, **options}}, {"data": {"dim": 2}})


def output(folder, **options):
    return Model.load(folder, eager=True, **options).forward(BATCH)["output"].values


@pytest.mark.parametrize(
    "expression", ["source(0) * 2", "tf.nn.relu(source(0)) * 2 - tf.maximum(-source(0), 0.) * np.sqrt(4)"]
)
def test_arithmetic_needs_no_trust(expression, tmp_path):
    computing(expression).save(tmp_path / "folder")
    np.testing.assert_allclose(output(tmp_path / "folder"), BATCH["data"][0] * 2)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda source, **_: source(0) * 2, "'network/output/eval' is a function"),
        ("sum([source(0), source(0)])", "'network/output/eval' uses 'sum', which is more than arithmetic"),
    ],
)
def test_code_is_saved_and_loads_only_with_trust(code, reason, tmp_path):
    computing(code).save(tmp_path / "folder")
    with pytest.raises(DataError, match=f"{reason}.*trust_code=True"):
        Model.load(tmp_path / "folder")
    np.testing.assert_allclose(output(tmp_path / "folder", trust_code=True), BATCH["data"][0] * 2)
    assert list(read_checkpoint(str(tmp_path / "folder"))) == ["global_step"]  # The weights alone need no trust.


@pytest.mark.parametrize(
    "entry",
    [
        {"class": "eval", "eval": MARK},
        {"class": "EVAL", "eval": f"\n{MARK}"},
        {"class": "eval", "eval": "tf.io.write_file('mark', '')"},
        {"class": "eval", "eval": "source(0).__class__"},
        {"class": "eval", "eval": "[x for x in ()]"},
        {"class": "eval", "eval": {"$code": 0}},
        {"class": "linear", "n_out": 2, "bias_init": "np.save('mark', 0)"},
        {"class": "linear", "n_out": 2, "bias_init": "\"np.save('mark', 0)\""},
        {"class": "rec", "unit": {}, "max_seq_len": "tf.io.write_file('mark', '')"},
        {"class": "subnetwork", "subnetwork": {"output": {"class": "eval", "eval": MARK}}},
        {"class": "subnetwork", "subnetwork": {}, "load_on_init": "../other"},
    ],
)
def test_an_edited_folder_is_judged_by_its_content(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    computing("source(0)").save("folder")
    manifest = tmp_path / "folder" / "model.json"
    content = json.loads(manifest.read_text()) | {"network": {"output": {"from": "data", **entry}}}
    manifest.write_text(json.dumps(content))
    with pytest.raises(DataError, match=r"needs code.*trust_code=True"):
        output("folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


CONFIG = """
import tensorflow as tf
from helper import shifted
from rnnframe import Layer, option, register_layer_class

@register_layer_class
class Scale(Layer):
    layer_class = "own_scale"
    factor: float = option(1.0)

    def plan(self):
        return self.input

    def call(self, run):
        return run.input.with_placeholder(run.input.placeholder * self.factor)

offset = 5
extern_data = {"data": {"dim": 2}}
network = {
    "scaled": {"class": "own_scale", "from": "data", "factor": 3},
    "moved": {"class": "eval", "from": "scaled", "eval": "source(0) + offset"},
    "output": {"class": "eval", "from": "moved", "eval": lambda source, **_: tf.abs(shifted(source(0)))},
}
"""


def test_a_configs_classes_functions_and_helpers_travel_with_the_folder(write, tmp_path, capsys):
    config = write("home/config.py", CONFIG)
    write("home/helper.py", "def shifted(x):\n    return x + 1\n")
    write_checkpoint(checkpoint := str(tmp_path / "home" / "model.001"), {}, 0)
    export_model([config, str(tmp_path / "folder"), "--model", "++load", checkpoint])
    assert "trust_code=True: the layer class 'own_scale' is not built in" in capsys.readouterr().out
    (tmp_path / "home").rename(tmp_path / "gone")
    assert output(tmp_path / "folder", trust_code=True).ravel().tolist() == [9, 0, 15, 18]
