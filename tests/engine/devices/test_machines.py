import pytest

from rnnframe.engine.devices import cpu, slurm
from rnnframe.engine.devices.strategy import Cluster


def test_slurms_hosts_keep_their_order(monkeypatch):
    step = {"JOB_ID": 0, "STEP_NODELIST": "gpu[9-10],a1", "STEP_NUM_TASKS": 5, "STEP_TASKS_PER_NODE": "2(x2),1"}
    cyclic = {"PROCID": 1, "NODEID": 1, "LOCALID": 0}
    monkeypatch.delenv("TF_CONFIG", raising=False)
    for key, value in (step | cyclic).items():
        monkeypatch.setenv(f"SLURM_{key}", str(value))
    assert slurm.task_addresses() == ["gpu9:20000", "gpu9:20001", "gpu10:20000", "gpu10:20001", "a1:20000"]
    assert Cluster.from_environment() == Cluster(2, 5)
    assert slurm.expand_hosts("r[1-2]n[09-10],x-[3,1].y") == ["r1n09", "r1n10", "r2n09", "r2n10", "x-3.y", "x-1.y"]


@pytest.mark.parametrize(
    ("groups", "files", "wanted"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, [3]),
        ("4:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, groups, files, wanted):
    for name, text in ({f"sys/fs/cgroup/{k}": v for k, v in files.items()} | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpu.cpu_quotas(tmp_path)) == wanted


def test_a_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr(cpu, "_visible_cores", lambda: 64)
    monkeypatch.setattr(cpu, "cpu_quotas", lambda: [8, 3])
    assert cpu.cores() == 3
