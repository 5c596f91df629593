import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rnnframe import ConfigError, Model
from rnnframe.deploy import run_with_jax
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.files import write_checkpoint
from rnnframe.errors import UserError
from rnnframe.network import Mode
from tests.deploy.programs import compiler_for, run_program
from tests.support import families
from tests.support.running import assert_close, make_batch, plan_of, seeded_params
from tests.support.speech_models import RATE, speech_model

LABELS = ["</s>", "é", "b", "c"]
EXTERN_DATA = {"data": {"dim": 6}, "classes": {"dim": 4, "sparse": True}}
BATCH = {key: make_batch(frames=(12, 15, 4))[key] for key in EXTERN_DATA}
FLAT = {
    name: array.astype("float32" if array.dtype.kind == "f" else "int32")
    for key, entry in BATCH.items()
    for name, array in zip((key, f"{key}_lengths"), entry, strict=True)
}


def trained(folder, network):
    """A config with a checkpoint."""
    classes = {"vocab": {"labels": LABELS, "unknown_label": None, "seq_postfix": [0]}}
    variables = {"network": network, "extern_data": EXTERN_DATA | {"classes": classes}, "model": f"{folder}/model"}
    (folder / "config.py").write_text("".join(f"{key} = {value!r}\n" for key, value in variables.items()), "utf-8")
    write_checkpoint(f"{folder}/model.001", seeded_params(plan_of(network, Mode.TRAIN, (), EXTERN_DATA)), 0)
    return str(folder / "config.py")


def exported(config, *words):
    folder = Path(config).with_name("export")
    export_model([config, str(folder), *words])
    return folder, json.loads((folder / "rnnframe.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    config = trained(tmp_path_factory.mktemp("translator"), families.transformer())
    return Model.from_config(config, eager=True), *exported(config, "++jit_compile", "True")


def test_a_process_with_only_tensorflow_gets_the_same_results(translator, tmp_path):
    model, folder, _ = translator
    np.savez(tmp_path / "inputs.npz", **FLAT)
    script = Path(__file__).with_name("only_tensorflow.py")
    done = subprocess.run(
        [sys.executable, "-I", script, folder, "inputs.npz", "results.npz"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "custom gradient" not in done.stderr
    found = np.load(tmp_path / "results.npz")
    for name in ("forward", "search"):
        for field, expected in getattr(model, name)(BATCH)["output"]._asdict().items():
            assert_close(found.get(f"{name} output_{field}".removesuffix("_values")), expected, f"{name} {field}")
    decoder = model.decoder()
    encoded, state = decoder.start(BATCH)
    state = decoder.select(state, [2, 0, 2])
    for labels in ([1, 2, 3], [2, 2, 1]):
        state = decoder.feed(encoded, decoder.step(encoded, state)[1], labels)
    assert_close(found["log_probs"], decoder.step(encoded, state)[0])


def test_the_description_has_every_state_var_and_the_vocabulary(translator):
    *_, description = translator
    assert description["format_version"] == 1
    assert list(description["signatures"]) == ["forward", "search", "start", "step", "feed"]
    state = {entry.pop("name"): entry for entry in description["decoder"]["state"]}
    own = ["prev:output/output", "placed/position", "attended/keys", "attended/values"]
    assert state.keys() == {"sequence", "step", "ended", *(f"output/{name}" for name in own)}
    assert state["output/attended/keys"] == {
        "key": "output_attended_keys",
        "dtype": "float32",
        "shape": ["B", 2, "t", 2],
        "lengths": [{"axis": 2, "key": "output_attended_keys_lengths"}],
    }
    vocabulary = description["vocabularies"]["classes"]
    assert (vocabulary["labels"], vocabulary["end_ids"]) == (LABELS, [0])


def test_a_causal_network_is_exported_with_its_stream(tmp_path):
    import tensorflow as tf

    config = trained(tmp_path, {"Ünit 1": families.lstm("data"), "output": families.linear("Ünit 1", 2)})
    folder, description = exported(config)
    model = tf.saved_model.load(str(folder))
    assert set(model.signatures) == {"forward", "stream_start", "stream"}
    pieces = [{"data": tf.constant(FLAT["data"][:, x : x + 2]), "data_lengths": tf.fill([3], 2)} for x in (0, 2)]
    values = model.signatures["stream_start"](**pieces[0])
    for piece in pieces:
        state = {entry["key"]: values[entry["key"]] for entry in description["stream"]["state"]}
        values = model.signatures["stream"](**piece, **state)
    assert_close(values["output"], Model.from_config(config, eager=True).forward(BATCH)["output"].values[:, 2:4])


SUMMARY = {
    "output": {"class": "reduce", "from": "data", "mode": "mean", "axes": "T"},
    "unused": families.linear("data", 1, is_output_layer=True),
}


def test_only_an_earlier_export_is_replaced_and_only_by_a_whole_one(tmp_path, capsys):
    config = trained(tmp_path, SUMMARY)
    folder, description = exported(config)
    assert list(description["signatures"]) == ["forward"]
    assert "without 'stream': layer 'output'" in capsys.readouterr().out
    for setting in ("++forward_output_layer", "++search_output_layer"):
        with pytest.raises(ConfigError, match="unknown layer 'outptu'"):
            exported(config, setting, "outptu")
    assert (folder / "saved_model.pb").exists()
    assert "unused" in exported(config, "++forward_output_layer", "unused")[1]["keys"]
    (folder / "notes.txt").write_text("mine")
    for target in (folder, tmp_path, config):
        with pytest.raises(UserError, match=r"choose a new or empty folder|Not a directory"):
            export_model([config, str(target)])
    assert (folder / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob(".*"))


def test_a_network_that_calls_python_is_refused(tmp_path):
    code = "tf.ensure_shape(tf.numpy_function(abs, [source(0)], tf.float32), source(0).shape)"
    config = trained(tmp_path, SUMMARY | {"output": {"class": "eval", "from": "data", "eval": code}})
    with pytest.raises(ConfigError, match="calls Python"):
        exported(config)


def run_stablehlo(folder, description):
    text = (folder / description["program"]).read_text()
    return run_program(text, description, BATCH, np.load(folder / description["weights"]))


def test_the_stored_results_have_the_programs_dropout(tmp_path):
    step = {"output": families.linear("data:source", 6, dropout=0.5, loss="mse", target="data")}
    config = trained(tmp_path, {"output": families.loop(step)})
    folder, description = exported(config, "--stablehlo", "train", "--bind", "B=5", "T=7")
    assert run_with_jax.main([str(folder), "--runs", "1"], compiler_for(description)) == 0


def test_sizes_that_the_network_cannot_take_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"--bind B=3 T=4 T_classes=4: .*frames for its 4 labels"):
        exported(trained(tmp_path, families.ctc()), "--stablehlo", "train", "--bind", "B=3", "T=4", "T_classes=4")


def test_the_training_step_as_stablehlo_needs_no_checkpoint(tmp_path):
    network = {"output": families.linear("data", 6, "tanh", loss="mse", target="data")}
    config = trained(tmp_path, network)
    for path in tmp_path.glob("model.*"):
        path.unlink()
    found = run_stablehlo(*exported(config, "--stablehlo", "train", "--bind", "B=3", "T=16"))
    expected = Model(network, EXTERN_DATA, eager=True).gradients(BATCH)
    assert_close(found["objective"], expected.objective)
    for name, gradient in expected.grads.items():
        assert_close(found[f"gradient:{name}"], gradient, name)


@pytest.fixture(scope="module")
def search_program(tmp_path_factory):
    config = trained(tmp_path_factory.mktemp("program"), families.transformer())
    return config, *exported(config, "--stablehlo", "search", "--bind", "B=3", "T=16")


def test_the_search_as_stablehlo(translator, search_program):
    config, folder, description = search_program
    for sizes, message in (("B=3", "--bind B=... T=..."), ("B=3,T=10,X=2", "unknown size 'X'")):
        with pytest.raises(ConfigError, match=re.escape(message)):
            exported(config, "--stablehlo", "search", "--bind", sizes)
    found, expected = run_stablehlo(folder, description), translator[0].search(BATCH)["output"]
    assert_close(found["output"], expected.values)
    assert_close(found["output:scores"], expected.scores)


def test_the_exports_own_script_compares_and_times_it(search_program, tmp_path, capsys):
    folder, description = shutil.copytree(search_program[1], tmp_path / "copy"), search_program[2]
    main = runpy.run_path(str(folder / "run_with_jax.py"))["main"]
    assert not re.search("(import|from) (rnnframe|tensorflow)", (folder / "run_with_jax.py").read_text())
    assert main(["--runs", "2"], compiler_for(description)) == 0
    assert re.search(r"B=3 T=16 on a CPU.*\n.*median of 2.*\nall 5 results agree", capsys.readouterr().out)

    example = dict(np.load(folder / "example.npz"))
    example["result:output"][0, 0, 0] += 1
    example["result:output:scores"][1, 0] *= 1.1
    np.savez(folder / "example.npz", **example)
    assert main(["--runs", "1"], compiler_for(description)) == 1
    assert re.findall(r"(\S+) differs", capsys.readouterr().out) == ["output", "output:scores"]

    (folder / "rnnframe.json").write_text(json.dumps(description | {"format_version": 2}))
    with pytest.raises(SystemExit):
        main([])
    assert "newer format 2" in capsys.readouterr().err


def test_a_speech_models_folder_is_exported_from_samples_with_its_settings(tmp_path, capsys):
    import tensorflow as tf

    audio = {"features": "log_mel_filterbank", "num_feature_filters": 3, "norm_mean": [1, 2, 3]}
    model = speech_model(tmp_path, {"output": families.ctc()["output"] | {"from": "data"}}, audio, eager=True)
    model.save(tmp_path / "model")
    folder, description = exported(str(tmp_path / "model"), "--samples", "++beam_size", "2")
    assert (description["audio"]["sample_rate"], description["search_options"]) == (RATE, {"beam_size": 2})
    assert description["audio"]["settings"].items() >= (audio | {"step_len": 0.01}).items()
    assert "without 'stream': it takes features" in capsys.readouterr().out
    samples, lengths = np.random.default_rng(0).uniform(-1, 1, (2, 90)).astype("float32"), [90, 41]
    loaded = tf.saved_model.load(str(folder))
    found = loaded.signatures["search"](samples=tf.constant(samples), samples_lengths=tf.constant(lengths))
    for row, beam in enumerate(model.hypotheses([samples[0], samples[1, :41]], beam_size=2)):
        assert found["output"][row, 0, : found["output_lengths"][row, 0]].numpy().tolist() == beam[0].labels
        assert_close(found["output_scores"][row].numpy(), [each.score for each in beam])


def test_a_missing_config_is_not_sought_on_the_hub(tmp_path):
    with pytest.raises(ConfigError, match="cannot read the config file configs/lost"):
        export_model(["configs/lost.py", str(tmp_path / "export")])
