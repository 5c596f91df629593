"""The tasks of a Slurm job step, from its environment variables."""

from __future__ import annotations

import itertools
import os
import re

from rnnframe.errors import ConfigError

FIRST_SLURM_PORT, SLURM_PORTS = 20_000, 10_000


def task_count() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def task_addresses() -> list[str]:
    """Each task's host and port, node by node in Slurm's order. TensorFlow's resolver sorts gpu10 before gpu9."""
    port = FIRST_SLURM_PORT + int(os.environ.get("SLURM_JOB_ID", 0)) * 16 % SLURM_PORTS
    hosts, counts = expand_hosts(os.environ.get("SLURM_STEP_NODELIST", "")), _tasks_per_node()
    if len(hosts) != len(counts) or sum(counts) != task_count():
        raise ConfigError("SLURM_STEP_NODELIST and SLURM_STEP_TASKS_PER_NODE do not list the tasks; set TF_CONFIG")
    return [f"{host}:{port + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)]


def own_task() -> int:
    """This process's index in `task_addresses`. It differs from Slurm's rank if tasks are dealt out cyclically."""
    if (counts := _tasks_per_node()) and {"SLURM_NODEID", "SLURM_LOCALID"} <= os.environ.keys():
        return sum(counts[: int(os.environ["SLURM_NODEID"])]) + int(os.environ["SLURM_LOCALID"])
    return int(os.environ["SLURM_PROCID"])


def expand_hosts(host_list: str) -> list[str]:
    """The names in a list such as "login,rack[1-2]gpu[08-10,12]"."""
    hosts: list[str] = []
    for entry in re.findall(r"(?:[^,\[]|\[[^]]*\])+", host_list):
        pieces = [_numbers(piece) if i % 2 else [piece] for i, piece in enumerate(re.split(r"[\[\]]", entry))]
        hosts += map("".join, itertools.product(*pieces))
    return hosts


def _numbers(ranges: str) -> list[str]:
    bounds = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return [str(n).zfill(len(first)) for first, last in bounds for n in range(int(first), int(last or first) + 1)]


def _tasks_per_node() -> list[int]:
    """Slurm writes three nodes with two tasks and a fourth with one as "2(x3),1"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]
