"""Makes TensorFlow start quietly and faster. This affects the whole process."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.machinery
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from rnnframe.engine.devices import cpu

Load = Callable[[Callable[[ModuleType], None], ModuleType], None]
"""Runs TensorFlow's own start, which it gets with the module."""


def prepare_process() -> None:
    """Call before anything, a config included, imports TensorFlow. Setting TF_CPP_MIN_LOG_LEVEL shows its log."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    quiet = "tensorflow" not in sys.modules and os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"

    def load(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        cpu.before_import()
        with _without_collection(), _without_extras(), _silenced() if quiet else contextlib.nullcontext():
            execute(module)
        cpu.after_import(module)
        if quiet:
            module.get_logger().setLevel("ERROR")

    _on_import(load)


def choose_threads_on_import() -> None:
    """For a program of the user's: only the threads, and only if it has not imported TensorFlow itself."""

    def load(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        cpu.after_import(module)

    if not any(isinstance(finder, _TensorFlowFinder) for finder in sys.meta_path):
        _on_import(load)


def _on_import(load: Load) -> None:
    if "tensorflow" not in sys.modules:
        sys.meta_path.insert(0, _TensorFlowFinder(load))


class _TensorFlowFinder:
    def __init__(self, load: Load) -> None:
        self.load = load

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec is None or spec.loader is None:
            return None
        spec.loader.exec_module = functools.partial(self.load, spec.loader.exec_module)
        return spec


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The import makes a million objects that live for ever. Looking for garbage among them is wasted time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _without_extras() -> Iterator[None]:
    """Hide Keras and SciPy, which take a third of the import's time. TensorFlow then loads Keras on first use."""
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in ("keras.src", "scipy") if name.partition(".")[0] not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        for name in hidden:
            del modules[name]


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's libraries print start-up messages straight to file descriptor 2, whatever the log level is."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
