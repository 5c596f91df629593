"""What cannot fit in memory, or never ends, gets one message before any work is done on it."""

import re
import subprocess
import sys

import pytest

from rnnframe import ConfigError, Model, limits
from rnnframe.datasets.generated import DummyDataset
from rnnframe.network import Parameters
from tests.support.families import linear, subnetwork
from tests.support.runs import FRAMES, Project

GB = 2**30
DUMMY = "train = dev = {'class': 'DummyDataset', 'input_dim': 1000, 'output_dim': 2, 'num_seqs': 2000, 'seq_len': %d}\n"
DUMMY += "extern_data, batch_size, max_seqs = None, 0, 0"
NESTED = """
for _ in range(%d):
    inner = dict.fromkeys(%r, network["hidden"])
    network["hidden"] = {"class": "subnetwork", "from": "data", "subnetwork": inner}
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("network['hidden']['n_out'] = 10**9", "layer 'hidden': its output .*1000000000. is too large"),
        ("network['hidden']['n_out'] = 10**8", r"parameters need at least .* GB.* only 2.0 GB.*'hidden/W'"),
        ("network['hidden']['n_out'] = 25 * 10**6; optimizer = 'adam'", "the network is too large"),
        (DUMMY % 2000, "a batch of 2,000 .* needs at least 29.8 GB .* 'batch_size'"),
        ("network['x'] = {'class': 'subnetwork', 'subnetwork': network}", r"itself at \['x'\]\['subnetwork'\]"),
        ("train['datasets'] = [train]", r"'train' contains itself at \['datasets'\]\[0\]"),
        (NESTED % (3000, ["output"]), "nested more than 50 deep"),
        (NESTED % (40, ["other", "output"]), "unfolds to more than"),
        ("pretrain = {'repetitions': 10**10}", "pretraining has 10,000,000,000 epochs"),
        ("pretrain = {'construction_algo': lambda net_dict, **_: net_dict.update(x=net_dict) or net_dict}", "itself"),
    ],
)
def test_it_gets_one_line(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(limits, "host_memory", lambda: 2 * GB)
    assert re.search(message, Project(tmp_path, FRAMES, line).error())


@pytest.mark.parametrize(
    ("owner", "method", "message"),
    [(DummyDataset, "read", "out of memory in a batch of 2,000"), (Parameters, "ensure", "out of memory. Check")],
)
def test_memory_that_runs_out_all_the_same_gets_one_line(tmp_path, monkeypatch, owner, method, message):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(owner, method, fail)
    assert message in Project(tmp_path, FRAMES, DUMMY % 1, "eager = True").error()


def test_from_python_it_is_a_config_error():
    with pytest.raises(ConfigError, match="the network is too large"):
        _ = Model({"output": linear("data", 10**7)}, {"data": {"dim": 10**7}}).params
    network = {}
    network["output"] = subnetwork(network)
    with pytest.raises(ConfigError, match="contains itself"):
        Model(network, {"data": {"dim": 2}})


def test_a_part_may_appear_several_times():
    part = linear("data", 2)
    assert limits.nesting_problem({"first": part, "second": subnetwork({"output": part})}) is None


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a limit on the address space")
def test_ulimit_bounds_the_memory():
    code = f"import resource as r, runpy; r.setrlimit(r.RLIMIT_AS, ({GB}, {GB}))\n"
    code += f"print(runpy.run_path({limits.__file__!r})['host_memory']())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{GB}\n"
