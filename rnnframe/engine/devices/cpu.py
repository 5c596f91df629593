"""How TensorFlow uses the CPU. The choices hold for a whole process, and TensorFlow's own variables overrule them."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

FEW_CORES = 2
"""With at most this many cores, running whole operations in parallel is faster than giving each several threads."""

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def cores() -> int:
    """How many cores the process can keep busy: those that it may run on, or fewer under a container's quota."""
    return min([_visible_cores(), *cpu_quotas()])


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """The limits, in whole cores, of the process's control group and of those above it, in cgroup v2 or v1."""
    groups = {"/"}
    with contextlib.suppress(OSError):
        entries = (line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines())
        groups |= {path for _, controllers, path in entries if {"", "cpu"} & set(controllers.split(","))}
    for group in {each for path in map(Path, groups) for each in (path, *path.parents)}:
        for mount, names in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
            folder = root.joinpath("sys/fs/cgroup", mount, *group.parts[1:])
            with contextlib.suppress(OSError, ValueError):  # Without a limit, the quota is "max" or -1.
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


def want_onednn_for(param_shapes: Iterable[tuple[int, ...]], in_16_bits: bool) -> None:
    """Turn oneDNN on where it is up to twice as fast: for convolutions over two or more axes, and in 16 bits."""
    if in_16_bits or any(len(shape) >= 4 for shape in param_shapes):
        os.environ.setdefault(_ONEDNN, "1")


def before_import() -> None:
    # oneDNN compiles and keeps a kernel for every shape, and with sequences nearly every batch has new ones.
    os.environ.setdefault(_ONEDNN, "0")
    # Keep freed memory in a pool. malloc would return large tensors to the system, and page them in again on each use.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**30))  # This lifts the pool's default limit of 64 GB.


def after_import(tensorflow: ModuleType) -> None:
    usable, threading = cores(), tensorflow.config.threading
    has_quota = usable < _visible_cores()  # TensorFlow would start a thread for every core that it sees.
    if (usable <= FEW_CORES or has_quota) and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        threading.set_intra_op_parallelism_threads(1 if usable <= FEW_CORES else usable)
    if has_quota and "TF_NUM_INTEROP_THREADS" not in os.environ:
        threading.set_inter_op_parallelism_threads(max(usable, FEW_CORES))
