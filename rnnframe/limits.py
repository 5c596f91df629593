"""Generous bounds. Input beyond them is a mistake, and is refused before it eats time or memory."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import Any

MAX_LAYERS = 100_000
MAX_NESTING = 50
MAX_REPEATED_DICTS = 2_000_000
MAX_AXIS_SIZE = 100_000_000
MAX_PRETRAINING_EPOCHS = 1_000_000
MAX_BEAM_SIZE = 10_000
MAX_SEQUENCE_LENGTH = 100_000_000
MAX_SEARCH_STEPS = 1_000_000

_DEEPEST_VALUE = 4 * MAX_NESTING  # Each nested network takes two levels of dicts, and its options a few more.
_CONTAINERS = (dict, list, tuple)
_CONTAINER_MEMORY_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_memory() -> float:
    """The most bytes that this process may use: the least of the machine's memory, a container's and `ulimit`'s."""
    if os.name != "posix":
        return math.inf
    import resource

    bounds = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    bounds += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in _CONTAINER_MEMORY_FILES:
        with contextlib.suppress(OSError, ValueError):  # The file is missing, or says "max".
            bounds.append(int(Path(file).read_text(encoding="ascii")))
    return min(bound for bound in bounds if bound > 0)


def memory_shortage(needed: float) -> str | None:
    """The words for a message if `needed` bytes cannot fit. Pass a lower bound, so that what fits is not refused."""
    if needed <= (memory := host_memory()):
        return None
    return f"at least {needed / 2**30:,.1f} GB of memory, but there are only {memory / 2**30:,.1f} GB"


def nesting_problem(root: Any) -> str | None:
    """The words for a message if nested dicts and lists are endless, or too much for code that walks through them."""
    keys: dict[int, Any] = {}  # For each container that is being walked, the key that leads to it.
    measured: dict[int, tuple[int, int]] = {}

    def measure(value: Any, key: Any) -> tuple[int, int]:
        """The depth of a container, and how many dicts it holds if each is counted as often as it appears."""
        if id(value) in keys:
            path = "".join(f"[{each!r}]" for each in [*keys.values(), key][1:])
            raise RecursionError(f"contains itself at {path:.200}, so it is nested more than {MAX_NESTING} deep")
        depth, dicts = measured.get(id(value), (0, type(value) is dict))
        if len(keys) + depth > _DEEPEST_VALUE:
            raise RecursionError(f"is nested more than {MAX_NESTING} deep")
        if not depth:
            keys[id(value)] = key
            items = value.items() if type(value) is dict else enumerate(value)
            inner = [measure(item, name) for name, item in items if type(item) in _CONTAINERS]
            del keys[id(value)]
            depth, dicts = 1 + max((each[0] for each in inner), default=0), dicts + sum(each[1] for each in inner)
            measured[id(value)] = depth, dicts
        return depth, dicts

    try:
        dicts = measure(root, None)[1] if type(root) in _CONTAINERS else 0
    except RecursionError as error:
        return str(error)
    if dicts - len(measured) > MAX_REPEATED_DICTS:
        return f"repeats its parts so often that it unfolds to more than {MAX_REPEATED_DICTS:,} layers or other dicts"
    return None
