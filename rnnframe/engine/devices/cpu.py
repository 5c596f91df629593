"""How TensorFlow uses the CPU. The choices hold for a whole process, and TensorFlow's own variables overrule them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from types import ModuleType

FEW_CORES = 2
"""With at most this many cores, running whole operations in parallel is faster than giving each several threads."""

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def want_onednn_for(param_shapes: Iterable[tuple[int, ...]], mixed_precision: str | None) -> None:
    """Turn oneDNN on where it is up to twice as fast: for convolutions over two or more axes, and in low precision."""
    if mixed_precision or any(len(shape) >= 4 for shape in param_shapes):
        os.environ.setdefault(_ONEDNN, "1")


def before_import() -> None:
    # oneDNN compiles and keeps a kernel for every shape, and with sequences nearly every batch has new ones.
    os.environ.setdefault(_ONEDNN, "0")
    # Keep freed memory in a pool. malloc would return large tensors to the system, and page them in again on each use.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**30))  # This lifts the pool's default limit of 64 GB.


def after_import(tensorflow: ModuleType) -> None:
    if cores() <= FEW_CORES and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        tensorflow.config.threading.set_intra_op_parallelism_threads(1)
