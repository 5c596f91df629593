"""A model folder stores large matrices as int8 with a scale for each output, and gives float32 back."""

import json

import numpy as np
import pytest
import safetensors.numpy

from rnnframe import ConfigError, DataError, Model
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.model_folder.manifest import write_manifest
from rnnframe.lazy import tf

LABELS = {"data": {"dim": 100, "sparse": True}}
BATCH = {"data": (np.array([[3, 99, 7], [5, 0, 0]]), np.array([3, 1]))}


def linear(source, width, **options):
    return {"class": "linear", "from": source, "n_out": width, **options}


CHAIN = {"embedded": linear("data", 64), "output": linear("embedded", 80)}


def rounded(matrix, by_rows=False):
    """Each output's weights, one at a time, at the nearest of 255 evenly spaced values."""
    result = np.zeros(matrix.shape, np.float32)
    for given, into in zip(*((matrix, result) if by_rows else (matrix.T, result.T)), strict=True):
        if given.any():
            step = max(abs(given)) / np.float32(127)
            into[:] = np.round(given / step) * step
    return result


def through_int8(model, folder):
    model.save(folder, weights="int8")
    return Model.load(folder, trust_code=True, eager=True)


def test_only_large_matrices_are_rounded_and_each_by_its_outputs(tmp_path):
    network = {
        "embedded": linear("data", 64),
        "tied": linear("data", 64, with_bias=False),
        "placed": {"class": "positional_encoding", "from": "embedded", "learned_positions": 100, "add_to_input": True},
        "mixed": {"class": "self_attention", "from": "placed", "n_out": 64, "num_heads": 2, "total_key_dim": 64},
        "lstm": {"class": "rec", "unit": "nativelstm2", "from": ["mixed", "tied"], "n_out": 32},
        "gru": {"class": "rec", "unit": "gru", "from": "lstm", "n_out": 64},
        "turned": linear("gru", 80, use_transposed_weights=True),
        "norm": {"class": "batch_norm", "from": "turned", "masked_time": True},
        "small": linear("norm", 4),
        "flat": linear("small", 1024),
        "back": linear("flat", 64, trainable=False),
        "output": linear("back", 100, use_transposed_weights=True, with_bias=False, reuse_params="tied"),
    }
    model = Model(network, LABELS, eager=True)
    by_rows = {"tied/W", "turned/W"}
    by_columns = {"embedded/W", "mixed/QKV", "lstm/rec/W", "lstm/rec/W_re", "back/W"}
    by_columns |= {f"gru/rec/gru_cell/{part}/kernel" for part in ("gates", "candidate")}
    before = model.params
    expected = before | {name: rounded(before[name], name in by_rows) for name in by_rows | by_columns}
    loaded = through_int8(model, tmp_path / "folder")
    np.testing.assert_equal(loaded.params, expected)
    np.testing.assert_equal(model.params, before)
    assert {value.dtype.name for value in read_checkpoint(str(tmp_path / "folder")).values()} == {"float32", "int64"}
    outputs = [x.forward(BATCH)["output"].values for x in (loaded, Model(network, LABELS, expected, eager=True))]
    np.testing.assert_array_equal(*outputs)
    np.testing.assert_equal(through_int8(loaded, tmp_path / "folder").params, expected)


def test_an_embedding_that_a_function_transposes_has_a_scale_for_each_label(tmp_path):
    shared = {"reuse_layer": "embedded", "custom": lambda reuse_layer: tf.transpose(reuse_layer.params["W"])}
    model = Model(CHAIN | {"output": linear("embedded", 100, reuse_params={"map": {"W": shared, "b": None}})}, LABELS)
    found = through_int8(model, tmp_path / "folder").params["embedded/W"]
    np.testing.assert_array_equal(found, rounded(model.params["embedded/W"], by_rows=True))


@pytest.mark.parametrize("odd", [np.nan, -np.inf, np.finfo(np.float32).max])
def test_zeros_stay_zeros_and_what_int8_cannot_hold_stays_float32(odd, tmp_path, caplog):
    params = {name: value.copy() for name, value in Model(CHAIN, LABELS).params.items()}
    params["embedded/W"][:, 5] = 0
    params["output/W"][2, 3] = odd
    Model(CHAIN, LABELS, params).save(tmp_path / "folder", weights="int8")
    found = read_checkpoint(str(tmp_path / "folder"))
    np.testing.assert_array_equal(found["embedded/W"], rounded(params["embedded/W"]))
    np.testing.assert_array_equal(found["output/W"], params["output/W"])
    assert "stored as float32" in caplog.text
    assert "output/W" in caplog.text


def test_the_command_line_writes_a_quarter_and_other_formats_are_refused(tmp_path):
    model = Model({"embedded": linear("data", 256), "output": linear("embedded", 256)}, LABELS)
    whole, quarter = tmp_path / "whole", tmp_path / "quarter"
    model.save(whole)
    export_model([str(whole), str(quarter), "--model", "--weights", "int8"])
    sizes = [(folder / "weights.safetensors").stat().st_size for folder in (quarter, whole)]
    assert 0.25 < sizes[0] / sizes[1] < 0.27
    np.testing.assert_array_equal(Model.load(quarter).params["output/W"], rounded(model.params["output/W"]))
    with pytest.raises(ConfigError, match="goes with --model"):
        export_model([str(whole), str(tmp_path / "export"), "--weights", "int8"])
    for wrong in ("float16", None, np.int8):
        with pytest.raises(ConfigError, match="unknown format for 'weights'"):
            model.save(whole, weights=wrong)


def test_lora_trains_on_an_int8_base_and_is_merged_before_rounding(tmp_path):
    network = CHAIN | {"output": linear("embedded", 100, activation="softmax", loss="ce")}
    model = through_int8(Model(network, LABELS | {"classes": LABELS["data"]}), tmp_path / "base")
    base = model.params
    model.fit([(np.array([1, 2]), np.array([3, 4]))], num_epochs=2, learning_rate=0.1, lora="output/W")
    model.save(tmp_path / "whole")
    merged, tuned = Model.load(tmp_path / "whole").params, through_int8(model, tmp_path / "tuned").params
    assert np.abs(merged["output/W"] - base["output/W"]).max() > 0.01
    np.testing.assert_equal(tuned, base | {"output/W": rounded(merged["output/W"])})


VALUES, SCALES = "#int8/output/W", "#scales/output/W"


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({SCALES: None}, "its scales are missing"),
        ({VALUES: None}, "its values are missing"),
        ({"output/W": np.ones((64, 80), np.float32)}, "it is stored twice"),
        ({VALUES: np.ones((64, 80), np.uint8)}, "expected values of the type I8, found U8"),
        ({SCALES: np.ones((1, 80))}, "expected scales of the type F32, found F64"),
        ({SCALES: np.ones((1, 64), np.float32)}, r"expected a scale for each .* of \(64, 80\), found \(1, 64\)"),
        ({VALUES: np.ones(80, np.int8)}, "expected a scale for each"),
        *(({SCALES: np.full((1, 80), x, np.float32)}, "a scale is negative") for x in (-1, np.nan, np.inf, 1e38)),
    ],
)
def test_inconsistent_entries_get_one_message(changes, problem, tmp_path):
    Model(CHAIN, LABELS).save(folder := tmp_path / "folder", weights="int8")
    entries = safetensors.numpy.load_file(file := folder / "weights.safetensors") | changes
    safetensors.numpy.save_file({name: value for name, value in entries.items() if value is not None}, file)
    content = json.loads((folder / "model.json").read_text())
    (folder / "model.json").unlink()
    write_manifest(folder, content)
    with pytest.raises(DataError, match=f"cannot load the model folder .*'output/W' is damaged: {problem}"):
        Model.load(folder)


def test_a_model_that_the_search_names_is_stored_alike(tmp_path):
    step = {
        "embedded": linear("prev:output", 64),
        "probs": {"class": "softmax", "from": "embedded", "target": "classes", "loss": "ce"},
        "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 2},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    network = {"output": {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": 3}}
    extern_data, name = LABELS | {"classes": LABELS["data"]}, "output/rec/probs/W"
    (member := Model(network, extern_data, random_seed=7)).save(tmp_path / "member")
    host = Model(network, extern_data, search_options={"ensemble": [str(tmp_path / "member")]})
    host.save(tmp_path / "host", weights="int8")
    [inner] = (tmp_path / "host" / "files").rglob("model.json")
    np.testing.assert_array_equal(read_checkpoint(str(inner.parent))[name], rounded(member.params[name]))
