import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import rnnframe
from rnnframe.cli import main
from rnnframe.cli.commands import COMMANDS
from tests.support.runs import FRAMES, Project, assert_same_weights

ROOT = Path(__file__).parents[2]
LSTM_WITH_CTC = """
network["hidden"] = {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 4}
network["output"] |= {"loss": "ctc", "dropout": 0.2}
for part in (train, dev):
    part["data"]["classes"] = [labels[:1] for labels in part["data"]["classes"]]
num_epochs = save_interval = 10
"""


def test_help_and_version(capsys):
    assert (main(["--help"]), main(["--version"]), main([])) == (0, 0, 2)
    output = capsys.readouterr()
    assert "++task check" in output.out
    assert output.out.endswith(f"rnnframe {rnnframe.__version__}\n")
    assert output.err.startswith("usage:")


@pytest.mark.parametrize(
    ("line", "overrides", "message"),
    [
        ('network["hidden"]["class"] = "lineer"', {}, "layer 'hidden'.*Did you mean 'linear'"),
        ('network["hidden"]["n_uot"] = 3', {}, "layer 'hidden'.*Did you mean 'n_out'"),
        ('network["output"]["from"] = "hiden"', {}, "layer 'output'.*Did you mean 'hidden'"),
        ('network["output"]["target"] = "clases"', {"task": "search"}, "layer 'output'.*Did you mean 'classes'"),
        ('del network["output"]["loss"]; network["output"]["n_out"] = 2', {}, "no layer has a 'loss'"),
        ("", {"task": "serach"}, "Did you mean 'search'"),
        ("", {"num_epochs": "many"}, "'num_epochs' must be an integer"),
        ("", {"learning_rate_control": "newbop"}, "Did you mean 'newbob'"),
        ("use_horovod = True", {}, "'use_horovod' is not supported"),
        ("get_network = lambda number: network", {}, r"keywords epoch, but takes \(number\)"),
        ("pretrain = {'construction_algo': lambda i, net: None}", {}, "keywords idx, net_dict, but takes"),
        ("dynamic_learning_rate = lambda: None", {}, "must give a finite number"),
        ("load_epoch = 'best'", {"load_epoch": -1}, "'load_epoch' must be at least 0"),
        ("train = 'missing.hdf'; num_inputs = num_outputs = 3", {"batching": "rnadom"}, "Did you mean 'random'"),
        ("x = (", {}, r"line \d+: not valid Python"),
        ("x = 1 / 0", {}, r"line \d+: ZeroDivisionError"),
        ("get_network = lambda epoch, **_: {}['x']", {}, r"line \d+: KeyError"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_config(tmp_path, line, overrides, message):
    project = Project(tmp_path, FRAMES, line)
    assert re.match(rf"error: {re.escape(str(project.config))}.*{message}", project.error(**overrides))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "cannot read the config file missing.py"),
        (["--verison"], "Did you mean '--version'"),
        (["shape", "config.py"], "Did you mean 'shapes'"),
        (["++task", "train"], "must be a config file"),
        (["config.py", "++task"], "++task needs a value"),
        (["config.py", "--task", "train"], "expected '++key value'"),
    ],
)
def test_mistakes_on_the_command_line(capsys, arguments, message):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_documented_and_has_help(capsys, name):
    assert main([name, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"usage: rnnframe {name} ")
    assert (main([name, "--unknown"]), main(["--help"])) == (2, 0)
    assert f"\n  {name} " in capsys.readouterr().out
    assert f"`rnnframe {name} " in (ROOT / "docs/commands.md").read_text(encoding="utf-8")


def test_a_config_with_the_name_of_a_command_still_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("export").write_text("#!rnn.py\nx = 1 / 0\n")
    Path("shapes").write_text("some notes")
    assert (main(["export"]), main(["shapes", "--help"])) == (1, 0)
    assert "export, line 2: ZeroDivisionError" in capsys.readouterr().err


def test_a_traceback_comes_only_when_asked_for():
    with pytest.raises(rnnframe.ConfigError):
        main(["missing.py", "--traceback"])


def test_only_unused_near_misses_and_overrides_are_warned_of(tmp_path):
    lines = "learing_rate = 1", "max_seq = 3", "max_seqs = max_seq", "notes = 1", "update_on_device = True"
    warnings = Project(tmp_path, FRAMES, *lines).run(1, task="eval", beam=3).err.splitlines()[:-1]
    assert warnings == [
        "warning: ++beam is not a setting, and the config does not use it",
        "warning: 'learing_rate' is not a setting, and the config does not use it. Did you mean 'learning_rate'?",
    ]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built offline, from a copy of the sources."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "rnnframe", folder / "rnnframe", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, folder)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=folder, check=True)
    return next(folder.glob("dist/*.whl"))


def test_the_wheel_is_the_whole_package_in_pure_python_on_public_interfaces(wheel):
    sources = wheel.parents[1]
    wanted = {path.relative_to(sources).as_posix() for path in (sources / "rnnframe").rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    package = {name for name in files if name.startswith("rnnframe/")}
    assert package == {name for name in wanted if "__pycache__" not in name}
    assert {Path(name).suffix for name in package} == {".py"}
    assert wheel.name.endswith("-py3-none-any.whl")
    assert b"rnnframe = rnnframe.cli:main" in files[f"rnnframe-{rnnframe.__version__}.dist-info/entry_points.txt"]
    private = re.compile(rb"^\s*(import|from) (tensorflow\.python|tensorflow_addons|tf_keras)", re.MULTILINE)
    assert not [name for name in package if private.search(files[name])]


def test_the_checkout_and_the_wheel_at_once_and_without_a_compiler_agree_and_are_quiet(tmp_path, wheel):
    shutil.unpack_archive(wheel, tmp_path / "installed", "zip")
    commands = {ROOT: ["rnn.py"], tmp_path / "installed": ["-m", "rnnframe"]}
    projects, processes = [], []
    for seed, (folder, command) in enumerate(commands.items()):
        origin = f"import rnnframe; assert os.path.samefile(rnnframe.__path__[0], {str(folder / 'rnnframe')!r})"
        projects.append(Project(tmp_path / str(seed), FRAMES, LSTM_WITH_CTC, origin))
        environment = os.environ | {"PYTHONHASHSEED": str(seed), "PATH": "", "CUDA_VISIBLE_DEVICES": ""}
        del environment["TF_CPP_MIN_LOG_LEVEL"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(
            subprocess.Popen([sys.executable, *command, projects[-1].config], cwd=folder, env=environment, **pipes)
        )
    assert [(each.communicate(timeout=300)[1], each.returncode) for each in processes] == [(b"", 0)] * 2
    assert projects[0].weights(10)["global_step"] == 50
    assert_same_weights(projects[0].weights(10), projects[1].weights(10))
    assert len(projects[0].run(task="search", search_data="dev").out.splitlines()) == 5
