import gzip
import json

from rnnframe.engine.checkpoints.history import read_history

QUICK = "num_epochs, eager = 1, True"


def test_the_log_counts_what_is_trained_and_shows_the_rates_that_were_used(frames):
    project = frames(QUICK, "network['hidden']['trainable'] = False", "learning_rate_warmup_steps = 10")
    log = project.run().out
    assert "training 15 parameters (16 more are not trained)" in log
    assert "learning rate 0.005 to 0.025, 5 steps" in log


def test_nan_in_dev_data_is_named_and_written_as_null(frames, tmp_path):
    project = frames(QUICK, "dev['data']['data'][3][1, 0] = np.nan")
    for output in (project.run(), project.run(task="eval", eval_output_file=tmp_path / "scores.json")):
        assert "first to give inf or NaN, for 'seq-3' of ArrayDataset 'dev'" in output.err
    assert json.loads((tmp_path / "scores.json").read_text())["dev_score"] is None


def test_control_characters_in_names_are_escaped(frames, tmp_path):
    name = r"'x\x1b[2J\nerror: \x9b'"
    project = frames(QUICK, f"eval_datasets = {{{name}: dev}}", "log = f'{here}/log'")
    outputs = project.run(), project.run(1, task="eval", load="no\x1b]0;where")
    for text in (outputs[0].out, outputs[1].err, (project.folder / "log").read_text()):
        assert r"\x1b" in text
        assert all(line.isprintable() for line in text.split("\n"))
    assert r"x\x1b[2J\nerror: \x9b_score" in outputs[0].out


def test_outputs_named_gz_are_gzipped_and_read_again(frames, tmp_path):
    files = {name: tmp_path / f"{name}.gz" for name in ("log", "learning_rate_file", "eval_output_file")}
    project = frames(QUICK)
    project.run(**files)
    project.run(**files, task="eval", load_epoch="best")
    log, rates, scores = (gzip.decompress(path.read_bytes()).decode() for path in files.values())
    assert "epoch 1/1" in log
    assert "using" in log
    assert "EpochData" in rates
    assert json.loads(scores)["dev_score"] == read_history(str(files["learning_rate_file"]))[1].scores["dev_score"]
    assert "may not end in .gz" in project.error(task="forward", forward_data="dev", output_file=tmp_path / "x.hdf.gz")


def test_an_imported_model_keeps_its_global_step_and_still_gets_a_warm_up(frames):
    first = frames(QUICK, name="first")
    first.run()
    second = frames(QUICK, f"import_model_train_epoch1 = '{first.folder}/model.001'", "learning_rate_warmup_steps = 10")
    assert "learning rate 0.005 to 0.025," in second.run().out
    assert "learning rate 0.03 to 0.05," in second.run(num_epochs=2).out
    assert second.weights(2)["global_step"] == 15
