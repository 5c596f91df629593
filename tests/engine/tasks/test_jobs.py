"""What Sisyphus jobs ask of RETURNN: further tasks and settings, and three scripts."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.cli import main
from rnnframe.datasets import open_dataset
from rnnframe.engine.checkpoints.files import epoch_of, read_checkpoint, write_checkpoint
from tests.support.runs import FRAMES, Project

EAGER = "eager = True"
WIDER = 'network["more"] = {"class": "linear", "from": "hidden", "n_out": 4}; network["output"]["from"] = "more"'


def sequences(path):
    dataset = open_dataset(str(path))
    values, lengths = dataset.read(np.arange(len(dataset)), ["data"])["data"]
    return list(dataset.tags_of(np.arange(len(dataset)))), [row[:n] for row, n in zip(values, lengths, strict=True)]


def test_an_initial_model_is_where_training_starts(tmp_path):
    project = Project(tmp_path, FRAMES, EAGER)
    project.run(task="initialize_model", model=tmp_path / "first")
    project.run(num_epochs=0, save_epoch1_initial_model=True)
    np.testing.assert_equal(read_checkpoint(f"{tmp_path}/first"), project.weights(0))
    assert "exists already" in project.error(task="initialize_model", model=tmp_path / "first")


def test_priors_are_the_logarithm_of_the_mean_frame(tmp_path):
    project = Project(tmp_path, FRAMES, EAGER, "allow_random_model_init, max_seq_length, chunking = True, 3, '2:1'")
    project.run(task="compute_priors", output_file=tmp_path / "priors.txt")
    project.run(task="forward", forward_data="train", output_file=tmp_path / "frames.hdf")
    mean = np.concatenate(sequences(tmp_path / "frames.hdf")[1]).mean(0)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "priors.txt"), np.log(mean), atol=1e-5)
    assert "exists already" in project.error(task="compute_priors", output_file=tmp_path / "priors.txt")
    error = project.error(task="compute_priors", output_file=tmp_path / "new.txt", forward_output_layer="hidden")
    assert "gives no probabilities" in error


def test_missing_parameters_keep_their_initial_values_only_if_asked(tmp_path):
    Project(tmp_path, FRAMES, EAGER).run(task="initialize_model", model=tmp_path / "small", random_seed=1)
    project = Project(tmp_path, FRAMES, EAGER, WIDER)
    assert "does not fit the network" in project.error(task="eval", load=tmp_path / "small")
    lenient = {"load": tmp_path / "small", "load_ignore_missing_vars": True}
    assert "lacks 'more/W', 'more/b'" in project.run(task="eval", **lenient).err
    project.run(task="initialize_model", model=tmp_path / "joined", **lenient)
    project.run(task="initialize_model", model=tmp_path / "drawn")
    small, joined, drawn = (read_checkpoint(f"{tmp_path}/{name}") for name in ("small", "joined", "drawn"))
    np.testing.assert_equal(joined, drawn | small)
    assert not np.array_equal(small["hidden/W"], drawn["hidden/W"])


def test_decoupled_l2_shrinks_the_parameters_before_the_update(tmp_path):
    network = {"output": {"class": "softmax", "from": "data", "loss": "ce"}}
    extern_data = {"data": {"dim": 2}, "classes": {"dim": 2, "sparse": True}}
    weights = {"output/W": np.array([[1.0, 2], [3, -1]]), "output/b": np.array([0.5, -2])}
    data, classes = np.array([[[1, -1], [0.5, 0]]], "float32"), np.array([[0, 1]])
    grads = (
        Model(network, extern_data, weights, eager=True)
        .gradients({"data": (data, [2]), "classes": (classes, [2])})
        .grads
    )
    model = Model({"output": network["output"] | {"L2": 0.1}}, extern_data, weights, eager=True)
    corpus = {"class": "ArrayDataset", "data": {"data": list(data), "classes": list(classes)}}
    model.fit(corpus, num_epochs=1, optimizer="sgd", learning_rate=0.01, decouple_constraints=True, log_verbosity=0)
    for name, value in weights.items():
        np.testing.assert_allclose(model.params[name], 0.8 * value - 0.01 * grads[name], atol=1e-6)


def test_eval_dumps_every_dataset(tmp_path):
    dump = (
        'network["dump"] = {"class": "hdf_dump", "from": "data", "filename": f"{here}/d.hdf", "is_output_layer": True}'
    )
    wrapped = 'eval = {"class": "MultiProcDataset", "dataset": train, "num_workers": 2, "buffer_size": 5}'
    project = Project(tmp_path, FRAMES, EAGER, dump, wrapped)
    assert "eval_score" in project.run(task="eval", allow_random_model_init=True).out
    assert len(sequences(tmp_path / "d.hdf")[0]) == 5 + 13
    assert "write an 'hdf_dump'" in project.error()


@pytest.mark.parametrize(
    "dataset", ['{"class": "ExternSprintDataset"}', '{"class": "ConcatDataset", "datasets": [{"class": "HdfDatset"}]}']
)
def test_check_does_not_pass_a_dataset_that_training_refuses(tmp_path, dataset):
    declared = 'extern_data = {"data": {"dim": 3}, "classes": {"dim": 3, "sparse": True}}'
    log = Project(tmp_path, FRAMES, EAGER, declared, f"dev = {dataset}").run(task="check").out
    assert "the task 'train' will refuse 'dev'" in log and "the config works" not in log


def test_linked_files_have_the_epoch_of_their_target(tmp_path):
    write_checkpoint(f"{tmp_path}/epoch.040", {"W": np.ones(1)}, 0)
    for path in list(tmp_path.iterdir()):
        (tmp_path / path.name.replace("epoch.040", "best")).symlink_to(path.name)
    assert epoch_of(f"{tmp_path}/best") == 40


@pytest.mark.parametrize("is_package", [False, True])
def test_a_config_may_import_relatively(tmp_path, write, is_package):
    for name in ("lab/__init__.py", "lab/runs/__init__.py") if is_package else ():
        write(name, "")
    write("lab/common.py", "width = 3")
    write("lab/runs/base.py", "from .sizes import depth\nlayer = {'class': 'linear', 'from': 'data'}")
    write("lab/runs/sizes.py", "depth = 2")
    lines = ["from ..common import *", "from . import base", "from .sizes import depth", "assert depth == base.depth"]
    lines += ["network = {'output': base.layer | {'n_out': width}}", "extern_data = {'data': {'dim': depth}}"]
    config = write("lab/runs/config.py", "\n".join(lines))
    assert Model.from_config(config, allow_random_model_init=True).params["output/W"].shape == (2, 3)
    assert not {"lab", "base", "common"} & sys.modules.keys()


def test_hdf_dump_writes_a_part_of_an_epoch_over_an_empty_file(tmp_path):
    config = Project(tmp_path, FRAMES, "train |= {'partition_epoch': 2, 'seq_ordering': 'reverse'}").config
    (tmp_path / "out.hdf").touch()
    arguments = [str(config), f"{tmp_path}/out.hdf", "--start_seq", "1", "--end_seq", "3", "--epoch", "2"]
    assert main(arguments, command="hdf_dump.py") == 0
    assert sequences(tmp_path / "out.hdf")[0] == ["seq-4", "seq-3", "seq-2"]


def test_averaging_skips_absent_checkpoints(tmp_path):
    for epoch in (10, 30):
        write_checkpoint(f"{tmp_path}/epoch.0{epoch}", {"W": np.float32([epoch])}, epoch)
    arguments = ["--checkpoints", "010,020,030", "--prefix", f"{tmp_path}/epoch.", "--output_path", f"{tmp_path}/mean"]
    assert main(arguments, command="tf_avg_checkpoints.py") == 0
    assert read_checkpoint(f"{tmp_path}/mean")["W"] == 20 and (tmp_path / "mean.meta").exists()


def test_the_word_error_rate_script_runs_in_an_empty_environment(tmp_path, write):
    references = write("refs.py", "{'a': 'one two',\n 'b': 'three'}")
    hypotheses = write("hyps.py.gz", gzip.compress(b"{\n'b': 'tree',\n'c': 'extra',\n'a': 'one two',\n}\n"))
    arguments = ["--hyps", hypotheses, "--refs", references, "--out", str(tmp_path / "wer")]
    assert main([*arguments, "--expect_full"], command="calculate-word-error-rate.py") == 1
    assert main(["--hyps", references, "--refs", hypotheses], command="calculate-word-error-rate.py") == 1
    script = Path(__file__).parents[3] / "tools/calculate-word-error-rate.py"
    subprocess.run([sys.executable, script, *arguments], env={"CUDA_VISIBLE_DEVICES": ""}, check=True)
    assert (tmp_path / "wer").read_text() == "33.33\n"


def linear(source):
    return {"class": "linear", "from": source, "n_out": 3}


def decoder(end, **options):
    unit = {
        "probs": {"class": "softmax", "from": "prev:output", "target": "classes", "loss": "ce"},
        "output": {"class": "choice", "from": "probs", "target": "classes"},
        "end": {"class": "compare", "from": "output", "value": 0} | end,
    }
    return {"class": "rec", "from": [], "target": "classes", "unit": unit, **options}


LAST = {
    "mean": {"class": "reduce", "from": "idle", "mode": "mean", "axes": "T"},
    "last": {"class": "reduce", "from": "mean", "mode": "argmax", "axes": "F"},
}
BRANCHES = {
    "class": "cond",
    "condition": {"class": "constant", "value": True},
    "true_layer": "data",
    "false_layer": "idle",
}


@pytest.mark.parametrize(
    "layers",
    [
        {"output": decoder({}, max_seq_len="max_len_from('base:idle')")},
        {"output": decoder({"from": ["output", "base:last"], "value": None}), **LAST},
        {"output": decoder({}), "chosen": BRANCHES | {"is_output_layer": True}},
        {"output": decoder({}), "idle": linear("data") | {"register_as_extern_data": "more"}},
    ],
)
def test_training_saves_what_returnn_saves_although_it_does_not_run_it(tmp_path, layers):
    """RETURNN 1.20261022 saves the layer "idle" in networks of these four kinds."""
    project = Project(tmp_path, FRAMES, f"network = { {'idle': linear('data')} | layers!r}")
    project.run(task="initialize_model", model=tmp_path / "new")
    weights = read_checkpoint(f"{tmp_path}/new")
    assert "idle/W" in weights
    write_checkpoint(f"{tmp_path}/old", {name: x for name, x in weights.items() if name.startswith("output")}, 0)
    project.run(task="initialize_model", model=tmp_path / "again", load=tmp_path / "old")
    np.testing.assert_equal(read_checkpoint(f"{tmp_path}/again"), weights)
