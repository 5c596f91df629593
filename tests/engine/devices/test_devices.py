import contextlib
import json
import socket
from unittest import mock

import pytest
import tensorflow as tf

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices import strategy
from rnnframe.engine.devices.slurm import FIRST_SLURM_PORT
from rnnframe.engine.devices.strategy import Cluster
from rnnframe.errors import ConfigError
from tests.support.runs import FRAMES, WORDS, Project, assert_same_weights, exit_code, wait_until

# The last batch has one sequence, so one replica is left without any.
CLIPPED = """
network["hint"] = {"class": "linear", "from": "data:classes", "n_out": 2, "activation": None}
network["hidden"] |= {"from": ["data", "hint"], "L2": 0.01}
network["output"]["loss_opts"] = {"use_normalized_loss": True}
gradient_clip_global_norm = 0.3
num_epochs = 3
"""
TWO_CPUS = """
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
device = "cpu"
"""
PAUSE_IN_EPOCH_2 = """
import time
def dynamic_learning_rate(global_train_step, learning_rate):
    if global_train_step == 7 and os.environ.get("PAUSE"):
        os.mkdir(f"{here}/paused")
        time.sleep(600)
    return learning_rate
"""


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("alone"), FRAMES, CLIPPED)
    project.run(device="cpu")
    return project


def two_workers():
    with socket.create_server(("localhost", 0)) as first, socket.create_server(("localhost", 0)) as second:
        cluster = {"worker": [f"localhost:{probe.getsockname()[1]}" for probe in (first, second)]}
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}})} for n in range(2)]


def two_slurm_tasks():
    job = next(job for job in range(500) if all(is_free(FIRST_SLURM_PORT + 16 * job + task) for task in range(2)))
    step = {"JOB_ID": job, "STEP_NODELIST": "localhost", "STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": 2}
    return [{f"SLURM_{key}": str(value) for key, value in (step | {"PROCID": task}).items()} for task in range(2)]


def is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("localhost", port)):
        return True
    return False


def assert_trained_alike(project, alone):
    assert_same_weights(project.weights(3), alone.weights(3), 1e-4)
    assert project.history()[3].scores == pytest.approx(alone.history()[3].scores, abs=1e-4)


def test_two_devices_train_like_one(frames, alone):
    project = frames(CLIPPED, TWO_CPUS)
    assert exit_code(project.start(num_epochs=1)) == 0
    assert exit_code(project.start()) == 0
    assert "on 2 CPUs" in (project.folder / "log").read_text()
    assert_trained_alike(project, alone)


def test_two_workers_stop_when_one_dies_and_resume_to_the_weights_of_one(frames, alone):
    project, (chief, other) = frames(CLIPPED, PAUSE_IN_EPOCH_2, "save_interval_seconds = 0"), two_workers()
    victim, survivor = project.start(chief | {"PAUSE": "1"}), project.start(other, "other")
    wait_until(lambda: (project.folder / "paused").exists() or not victim.is_alive())
    victim.kill()
    assert exit_code(survivor) == 1
    assert "another worker has died" in (project.folder / "other").read_text()
    assert [exit_code(each) for each in [project.start(worker) for worker in two_workers()]] == [0, 0]
    assert (project.folder / "log").read_text().count("at step 3 of epoch 2") == 1
    assert_trained_alike(project, alone)


def test_two_slurm_tasks_search_into_one_file_in_corpus_order(speller, tmp_path):
    settings = {"task": "search", "search_output_file": tmp_path / "out.txt", "log": tmp_path / "log"}
    assert [exit_code(each) for each in [speller.start(task, **settings) for task in two_slurm_tasks()]] == [0, 0]
    assert (tmp_path / "out.txt").read_text().splitlines() == list(WORDS.values())
    assert "5 references: label error rate 0.00" in (tmp_path / "log").read_text()


def test_the_cluster_comes_from_tf_config_or_slurm(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "3")
    assert Cluster.from_environment() == Cluster(3, 4)
    cluster = {"chief": ["localhost:1"], "worker": ["localhost:2", "localhost:3"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}}))
    assert Cluster.from_environment() == Cluster(1, 3)
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 2}}))
    with pytest.raises(ConfigError, match="TF_CONFIG must list the workers"):
        Cluster.from_environment()


@pytest.mark.parametrize(("kind", "way"), [("GPU", "NCCL"), ("CPU", "AUTO")])
def test_workers_with_gpus_ask_for_nccl(monkeypatch, kind, way):
    joining = mock.MagicMock()
    monkeypatch.setenv("TF_CONFIG", two_workers()[0]["TF_CONFIG"])
    monkeypatch.setattr(strategy.sys, "platform", "linux")
    monkeypatch.setattr(strategy, "_prepare", lambda _: kind)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", joining)
    strategy.Devices(Settings({}), Cluster.from_environment())
    assert joining.call_args.kwargs["communication_options"].implementation.name == way


@pytest.mark.gpu
def test_a_gpu_trains_like_the_cpu_and_takes_memory_as_it_needs_it(frames, alone):
    report = """
import tensorflow as tf
def dynamic_learning_rate(learning_rate):
    assert tf.config.experimental.get_memory_growth(tf.config.list_physical_devices("GPU")[0])
    return learning_rate
"""
    project = frames(CLIPPED, report)
    assert exit_code(project.start({"NVIDIA_TF32_OVERRIDE": "0"}, device="gpu")) == 0
    assert "GPU" in (project.folder / "log").read_text()
    assert_trained_alike(project, alone)
