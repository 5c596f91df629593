import io
import json
import re
import sys

import numpy as np
import pytest
import tensorflow as tf

from rnnframe import Model
from rnnframe.cli import main
from rnnframe.engine.checkpoints.averaging import average_checkpoints
from rnnframe.engine.checkpoints.files import read_checkpoint, write_checkpoint
from rnnframe.engine.checkpoints.training_state import read_state
from rnnframe.engine.training.step import BatchStep
from rnnframe.errors import DataError
from tests.support.runs import FRAMES, Project, assert_same_weights

SECOND_LOSS = 'network["aux"] = {"class": "softmax", "from": "hidden", "loss": "ce"}'
NAN_IN_SEQUENCE_4 = """
train["data"]["data"][4][:] = -200
network["shifted"] = {"class": "eval", "from": "data", "eval": "tf.sqrt(source(0) + 100) - 10"}
network["hidden"]["from"] = "shifted"
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"), FRAMES, 'log, tf_log_dir = f"{here}/log", f"{here}/events"')
    project.output = project.run(log_verbosity=5, profile=True, save_epoch1_initial_model=True)
    return project


def dev_loss(project, epoch):
    """By hand, from the checkpoint."""
    variables, weights = {"__file__": str(project.config)}, project.weights(epoch)
    exec(project.config.read_text(), variables)
    data, classes = (np.concatenate(column) for column in variables["dev"]["data"].values())
    logits = np.tanh(data @ weights["hidden/W"] + weights["hidden/b"]) @ weights["output/W"] + weights["output/b"]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(classes)), classes]
    return losses.mean(), (logits.argmax(1) != classes).mean()


def test_training_writes_checkpoints_and_true_scores(trained):
    history = trained.history()
    assert trained.epochs() == [0, 1, 2]
    assert history[2].scores.keys() == {"train_score", "train_error", "dev_score", "dev_error"}
    assert (history[2].scores["dev_score"], history[2].scores["dev_error"]) == pytest.approx(dev_loss(trained, 2), 1e-5)
    assert history[2].scores["dev_score"] < 0.7 * dev_loss(trained, 0)[0]
    assert history[2].entries[":meta:epoch_num_train_steps"] == history[2].entries[":meta:global_train_step"] == 5


def test_the_log_is_plain_lines_on_a_pipe_and_in_its_file(trained):
    logged = (trained.folder / "log").read_text()
    assert len(re.findall(r"epoch \d, step \d: loss", trained.output.out)) == 10
    assert all(line in logged for line in trained.output.out.splitlines())
    assert not set("\x1b\r") & set(logged + trained.output.out + trained.output.err)


def test_tensorboard_gets_the_scores(trained):
    files = [str(path) for path in (trained.folder / "events").glob("events.*")]
    events = [tf.compat.v1.Event.FromString(record.numpy()) for record in tf.data.TFRecordDataset(files)]
    found = {e.step: value.simple_value for e in events for value in e.summary.value if value.tag == "dev_score"}
    assert found == pytest.approx({5 * n: record.scores["dev_score"] for n, record in trained.history().items()})


def test_the_profile_names_the_parts_and_writes_a_trace(trained):
    for part in ("input", "compiling", "computing"):
        assert re.search(rf"{part} .* ms a step", trained.output.out)
    assert list((trained.folder / "events").rglob("*.xplane.pb"))


def test_a_terminal_gets_a_bar(frames, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    assert main(frames("dev = None").arguments(num_epochs=1)) == 0
    assert re.search(r"batch 5/5, loss \d\.\d+, [\d,]+ sequences/s, .* left", terminal.getvalue())


def test_eval_scores_the_chosen_checkpoint(trained, tmp_path):
    trained.run(task="eval", load_epoch=1, eval_output_file=tmp_path / "scores.json", calculate_exp_loss=True)
    scores, (loss, error) = json.loads((tmp_path / "scores.json").read_text()), dev_loss(trained, 1)
    wanted = {"dev_score_output": loss, "dev_score_output:exp": np.exp(loss), "dev_error": error}
    assert scores == pytest.approx(wanted, 1e-5)


def test_a_misspelt_score_fails_before_training_and_lists_the_scores(frames):
    project = frames(SECOND_LOSS)
    assert "Did you mean 'dev_score_aux'" in project.error(learning_rate_control_error_measure="dev_score_axu")
    assert "train_error_output" in project.error(learning_rate_control_error_measure="wer")
    assert not list(project.folder.glob("model*"))


def test_a_constant_score_is_reported_and_stops_early(frames):
    project = frames(SECOND_LOSS, 'network["z"] = network.pop("output")', "cleanup_old_models = {'keep_last_n': 1}")
    settings = {"learning_rate": 0, "early_stopping": 2, "num_epochs": 9, "save_interval": 2}
    output = project.run(**settings)
    assert "the score to watch is dev_score_aux" in output.out
    assert "dev_score_aux is constant" in output.err
    assert max(project.history()) == project.epochs()[-1] == 3
    assert "stopping early" in project.run(**settings).out
    assert max(project.history()) == 3


def test_a_non_finite_loss_names_its_layer_and_sequence(frames):
    project = frames(NAN_IN_SEQUENCE_4)
    assert "layer 'shifted' is the first to give inf or NaN, for 'seq-4' of" in project.error()
    assert project.run(stop_on_nonfinite_train_score=False).err.count("The step is skipped") == 2
    assert all(np.isfinite(value).all() for value in project.weights(2).values())
    assert np.isfinite(list(project.history()[2].scores.values())).all()


def test_float16_finds_its_loss_scale(frames, trained):
    project = frames('mixed_precision = "float16"', 'network["output"]["loss_scale"] = 8')
    project.run(num_epochs=3)
    assert 1 < read_state(f"{project.folder}/model.state").progress.loss_scale < 2**15
    assert project.history()[3].scores["dev_score"] < 0.7 * dev_loss(trained, 0)[0]


def test_running_out_of_memory_names_the_batch_and_the_setting(frames, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(BatchStep, "_on_all_replicas", exhausted)
    message = frames('batching = "default"').error(eager=True)
    assert re.search(
        r"out of memory in a batch of 3 sequences .*'seq-0', 'seq-1', 'seq-2'. Lower 'batch_size'", message
    )


def test_dropped_sequences_are_counted_and_a_missing_gpu_is_mentioned(frames):
    output = frames("dev = None").run(max_seq_length=3, num_epochs=1, device="gpu")
    assert re.search(r"dropped \d+ sequences: longer than max_seq_length", output.out)
    assert ("using the CPU" in output.err) != bool(tf.config.list_physical_devices("GPU"))


def test_a_dev_set_that_does_not_fit_fails_before_the_first_step(frames):
    project = frames('dev["data"]["data"] = [frames[:, :2] for frames in dev["data"]["data"]]')
    assert "'dev'" in project.error()
    assert not project.epochs()


def test_preloading_and_importing(frames, trained):
    source = f"{trained.folder}/model.002"
    inner = """
inner = {"hidden": network["hidden"], "output": {"class": "copy", "from": "hidden"}}
network["hidden"] = {"class": "subnetwork", "from": "data", "subnetwork": inner}
dev, learning_rate, num_epochs = None, 0, 1
"""
    entry = {"filename": source, "init_for_train": True}
    preloading = frames(inner, f"preload_from_files = {{'part': {entry | {'prefix': 'hidden/'}}}}", name="preloading")
    on_init = frames(inner, f"network['hidden']['load_on_init'] = {source!r}", name="on_init")
    for project in (preloading, on_init):
        project.run()
        np.testing.assert_array_equal(project.weights(1)["hidden/hidden/W"], trained.weights(2)["hidden/W"])
    misspelt = frames(inner, f"preload_from_files = {{'part': {entry | {'prefix': 'hiden/'}}}}", name="misspelt")
    assert re.search(r"no parameter starts with 'hiden/'.*hidden/hidden/W", misspelt.error())
    importing = frames("dev = None", name="importing")
    importing.run(import_model_train_epoch1=source, learning_rate=0, num_epochs=1)
    assert_same_weights(importing.weights(1), trained.weights(2) | {"global_step": 10 + 5})


def test_a_checkpoint_of_another_network_is_explained(frames, trained):
    message = frames('network["hidden"]["n_out"] = 5').error(task="eval", load=f"{trained.folder}/model.002")
    assert "'hidden/W' is (3, 4), expected (3, 5)" in message


def test_averaging(trained, tmp_path):
    paths = [f"{trained.folder}/model.00{epoch}.index" for epoch in (1, 2)]
    average_checkpoints(paths, f"{tmp_path}/mean")
    wanted = {name: (value + trained.weights(1)[name]) / 2 for name, value in trained.weights(2).items()}
    assert_same_weights(read_checkpoint(f"{tmp_path}/mean"), wanted | {"global_step": 10}, 1e-7)
    assert_same_weights(
        Model.from_config(trained.config, load=f"{tmp_path}/mean").params | {"global_step": 10},
        wanted | {"global_step": 10},
        1e-7,
    )
    write_checkpoint(f"{tmp_path}/other", {"hidden/W": np.zeros(2, "float32")}, 0)
    with pytest.raises(DataError, match="different networks"):
        average_checkpoints([*paths, f"{tmp_path}/other"], f"{tmp_path}/mean")
