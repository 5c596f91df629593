import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from rnnframe.engine.checkpoints.training_state import read_state
from rnnframe.engine.training.locking import locked
from rnnframe.storage import scratch_beside
from tests.support.runs import FRAMES, Project, assert_same_weights, exit_code, wait_until

NOISY = """
network["output"]["dropout"] = 0.3
network["hidden"]["batch_norm"] = True
gradient_noise = 0.01
accum_grad_multiple_step = 2
learning_rate_warmup_steps = 4
learning_rate_control = "newbob"
newbob_relative_error_threshold = -0.9
num_epochs = 3
"""
NEVER_FINISHES = """
import time
def dynamic_learning_rate(global_train_step, learning_rate):
    is_last = global_train_step == 14
    if is_last:
        os.makedirs(f"{here}/waiting", exist_ok=True)
    time.sleep(600 if is_last else 0.01)
    return learning_rate
"""
DIES_BEFORE_RENAMING = """
import pathlib, signal
def replace(source, target):
    if target.name == os.environ["FATAL_FILE"]:
        signal.raise_signal(signal.SIGKILL)
    os.replace(source, target)
pathlib.Path.replace = replace
"""


def signal_at(step, name):
    return f"""
import signal
def dynamic_learning_rate(global_train_step, learning_rate):
    if global_train_step == {step} and not os.path.exists(f"{{here}}/sent"):
        os.mkdir(f"{{here}}/sent")
        signal.raise_signal(signal.{name})
    return learning_rate
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unbroken"), FRAMES, NOISY)
    project.run()
    return project


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("halfway"), FRAMES, NOISY)
    project.run(num_epochs=2)
    return project


@pytest.fixture
def two_epochs(halfway, frames, tmp_path):
    shutil.copytree(halfway.folder, tmp_path / "run")
    return frames(NOISY)


def assert_ends_as(project, unbroken):
    for epoch in (1, 2, 3):
        assert_same_weights(project.weights(epoch), unbroken.weights(epoch))
    found, wanted = ({n: (r.rate, r.scores) for n, r in each.history().items()} for each in (project, unbroken))
    assert found == wanted
    assert wanted[3][0] == wanted[2][0] / 2


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(("name", "step"), [("SIGTERM", 6), ("SIGINT", 9)])
def test_a_signal_saves_the_state_and_the_same_command_resumes(frames, unbroken, name, step):
    project = frames(NOISY, signal_at(step, name))
    assert f"stopped after step {step - 4} of epoch 2" in project.run(128 + getattr(signal, name)).err
    assert "resuming" in project.run().out
    assert_ends_as(project, unbroken)


def test_sigkill_at_random_moments_changes_no_bit(frames, unbroken):
    project, chance = frames(NOISY, NEVER_FINISHES, "save_interval_seconds = 0"), random.Random(0)
    state = project.folder / "model.state"

    def stamp():
        return state.stat().st_mtime_ns if state.exists() else None

    for _ in range(3):
        before, process = stamp(), project.start()
        wait_until(lambda: stamp() != before or (project.folder / "waiting").exists() or not process.is_alive())  # noqa: B023
        time.sleep(chance.uniform(0, 0.06))
        process.kill()
        assert exit_code(process) == -signal.SIGKILL
    frames(NOISY).run()
    assert_ends_as(project, unbroken)


def test_sigkill_during_a_save_changes_no_bit(two_epochs, frames, unbroken):
    project = frames(NOISY, DIES_BEFORE_RENAMING)
    for name in ("model.state", "model.003.index"):
        assert exit_code(project.start({"FATAL_FILE": name})) == -signal.SIGKILL
        assert list(project.folder.glob(".*.part"))
    frames(NOISY).run()
    assert_ends_as(project, unbroken)
    assert not list(project.folder.glob(".*"))


@pytest.mark.parametrize("file", ["model.state", "model.003.data-00000-of-00001", "model.003.index", "model.scores"])
def test_a_full_disk_says_so_and_loses_nothing(two_epochs, unbroken, monkeypatch, file):
    def replace(source, target):
        if Path(target).name == file and read_state(str(two_epochs.folder / "model.state")).progress.epoch == last:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.replace(source, target)

    last = 2 if file == "model.state" else 3
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        assert "No space left on device. Earlier files are intact" in two_epochs.error()
    assert not list(two_epochs.folder.glob(".*"))
    two_epochs.run()
    assert_ends_as(two_epochs, unbroken)


def test_truncated_files_are_made_again(two_epochs, unbroken):
    cut_short(two_epochs.folder / "model.002.data-00000-of-00001")
    assert "model.001" in two_epochs.run(task="eval").out
    assert "model.002 is damaged or cut short" in two_epochs.error(task="eval", load_epoch=2)
    cut_short(two_epochs.folder / "model.state")
    cut_short(two_epochs.folder / "model.scores")
    warnings = two_epochs.run().err
    assert "model.state is damaged or cut short" in warnings
    assert "learning-rate file is damaged" in warnings
    assert_ends_as(two_epochs, unbroken)


def test_a_finished_run_only_mends_its_last_checkpoint(two_epochs, halfway):
    cut_short(two_epochs.folder / "model.002.index")
    output = two_epochs.run(num_epochs=2)
    assert "all 2 epochs are trained" in output.out
    assert "writing it again" in output.err
    assert_same_weights(two_epochs.weights(2), halfway.weights(2))


def test_a_checkpoint_and_a_rate_file_suffice_to_go_on(two_epochs, unbroken):
    (two_epochs.folder / "model.state").unlink()
    assert "model.002, after epoch 2" in two_epochs.run().out
    assert two_epochs.history()[3].rate == unbroken.history()[3].rate
    assert two_epochs.weights(3)["global_step"] == 15


def test_checkpoints_that_another_program_added_outrank_the_state(two_epochs, unbroken):
    for path in unbroken.folder.glob("model.003.*"):
        shutil.copy(path, two_epochs.folder)
    assert "model.003, after epoch 3" in two_epochs.run().out


def test_start_epoch_is_obeyed_once(two_epochs, frames):
    project = frames(NOISY, signal_at(6, "SIGTERM"), "start_epoch = 2")
    assert "model.001, after epoch 1" in project.run(143).out
    assert "at step 3 of epoch 2" in project.run().out


def test_an_older_runs_scores_do_not_steer_a_resumed_one(frames, unbroken):
    project = frames(NOISY, signal_at(4, "SIGTERM"))
    (project.folder / "model.scores").write_text("{1: EpochData(learningRate=9, error={'dev_score': 1e-9})}")
    assert "which this run will replace" in project.run(143).err
    project.run()
    assert_ends_as(project, unbroken)


def test_a_run_goes_on_with_smaller_batches(frames):
    project = frames(signal_at(1, "SIGTERM"))
    project.run(143)
    project.run(max_seqs=1, num_epochs=1)
    assert project.weights(1)["global_step"] == 2 + 7


def test_a_folder_in_place_of_the_models_name_gets_a_warning(frames, tmp_path):
    assert "will be hidden" in frames().run(model=f"{tmp_path}/", num_epochs=0).err


def test_a_second_run_on_one_model_is_refused(frames):
    project = frames()
    with locked(f"{project.folder}/model"):
        assert "another run is training" in project.error()


def test_what_a_kill_left_of_a_save_is_removed(two_epochs):
    left = [scratch_beside(two_epochs.folder / name) for name in ("model.state", "model.003", "model.2.state")]
    left[0].touch(), left[1].mkdir(), left[2].touch()
    two_epochs.run(num_epochs=2)
    assert [path.exists() for path in left] == [False, False, True]


def test_a_new_initial_rate_that_comes_too_late_is_explained(two_epochs):
    assert "learning_rates = {3: 0.5}" in two_epochs.run(learning_rate=0.5, learning_rates={3: 0.25}).err
    assert two_epochs.history()[3].rate == 0.25
