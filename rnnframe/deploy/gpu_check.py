"""`rnnframe check-gpu`: compares a GPU's results and times with the CPU's, as Markdown for a report."""

from __future__ import annotations

import argparse
import contextlib
import platform
import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnframe.deploy.gpu_check_models import FAMILIES, Subject, of_config, of_family
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.cpu import cores
from rnnframe.engine.devices.tracing import to_numpy, traced
from rnnframe.engine.input_pipeline import counted
from rnnframe.errors import UserError
from rnnframe.inspection.command_line import OVERRIDES_HELP, opened_config, parse_with_overrides, typed_overrides
from rnnframe.lazy import tf
from rnnframe.network import Mode, Parameters, Plan, Program
from rnnframe.network.results import Result
from rnnframe.version import __version__

TOLERANCE, TOLERANCE_IN_LOW_PRECISION = 1e-3, 5e-2
SEQUENCES_PER_TIE = 10
"""One sequence in so many may get other labels, as rounding decides between hypotheses of nearly equal score."""
LEAST_SCALE = 1e-3
"""An array that is this much smaller than the largest one, such as a gradient that should be 0, is mostly rounding."""
NO_GPU = """\
**TensorFlow sees no GPU, so nothing here ran on one.** The GPU's policy, which is the way in which rnnframe computes
on a GPU, ran on the CPU in its place. Its times say nothing about a GPU."""


class Run(NamedTuple):
    losses: dict[str, np.ndarray]
    gradients: dict[str, np.ndarray]
    outputs: dict[str, Result]
    first_seconds: float
    """Tracing and compiling included."""
    seconds: float


class Comparison(NamedTuple):
    difference: float
    """The largest, relative to the largest value of its array."""
    place: str
    same_labels: int
    sequences: int
    """Those whose labels were compared."""

    def passes(self, tolerance: float) -> bool:
        return self.difference <= tolerance and self.sequences - self.same_labels <= self.sequences // SEQUENCES_PER_TIE


def check_gpu(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rnnframe check-gpu",
        description="Compare outputs, gradients and a search on the first GPU with the CPU's, and time them.",
        epilog=f"{OVERRIDES_HELP} Without a config it changes a setting, such as mixed_precision.",
    )
    parser.add_argument("config", nargs="?", help="default: a small model of each family")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only this one; may be repeated")
    parser.add_argument("--xla", action="store_true", help="set jit_compile on both devices")
    parser.add_argument("--tf32", action="store_true", help="let the GPU multiply in TensorFloat-32, as other runs do")
    parser.add_argument("--runs", type=int, default=5, help="the timed runs, of which the median counts (default: 5)")
    parser.add_argument("--tolerance", type=float, help="default: 0.001, or 0.05 with --tf32 or mixed precision")
    arguments, overrides = parse_with_overrides(parser, words)
    if arguments.runs < 1 or (arguments.config and arguments.family):
        parser.error("--runs must be at least 1" if arguments.runs < 1 else "give either a config or --family")
    changes = {"jit_compile": True} if arguments.xla else {}
    report = _Report(arguments)  # It is made before standard output is redirected for a config's own printing.
    with contextlib.ExitStack() as stack:
        if arguments.config:
            subjects = [of_config(stack.enter_context(opened_config(arguments.config, overrides, False)), changes)]
        else:
            settings = Settings(typed_overrides(overrides, Settings) | changes)
            subjects = [of_family(name, settings) for name in arguments.family or FAMILIES]
        stack.enter_context(_tensor_float_32(arguments.tf32))
        failed = report.write(subjects)
    if failed:
        raise UserError(f"the check failed for: {', '.join(failed)}")


class _Report:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._file = arguments, sys.stdout

    def write(self, subjects: Sequence[Subject]) -> list[str]:
        """Print each row as soon as it is measured, and give the names of those that fail."""
        arguments, gpus, settings = self._arguments, tf.config.list_logical_devices("GPU"), subjects[0].settings
        is_rough = settings.mixed_precision or (arguments.tf32 and gpus)
        tolerance = arguments.tolerance
        if tolerance is None:
            tolerance = TOLERANCE_IN_LOW_PRECISION if is_rough else TOLERANCE
        device, other = (gpus[0].name, "GPU") if gpus else ("CPU:0", "GPU's policy")
        self._print(*([] if gpus else [NO_GPU, ""]), *(f"- {line}" for line in _machine()))
        self._print(
            f"- jit_compile {settings.jit_compile}, mixed_precision {settings.mixed_precision}, "
            f"TensorFloat-32 {'on' if arguments.tf32 else 'off'}, tolerance {tolerance:g}",
            f"- With {subjects[0].origin}; a time is the median of {counted(arguments.runs, 'run')} after the first",
            "",
            f"| Model | Job | Result | Difference | Same labels | CPU, ms | {other}, ms | Speed-up | First run, s |",
            "|---|---|---|---:|---:|---:|---:|---:|---:|",
        )
        failed = []
        for subject in subjects:
            for job, plan in subject.plans.items():
                passes, cells = self._row(subject, plan, device, tolerance)
                failed += [] if passes else [f"{subject.name} ({job})"]
                self._print(f"| {' | '.join([subject.name, job, *cells])} |")
        return failed

    def _row(self, subject: Subject, plan: Plan, device: str, tolerance: float) -> tuple[bool, list[str]]:
        batch, weights, runs = subject.batch(plan), subject.weights(plan), self._arguments.runs
        expected = _run(plan, subject.settings, weights, batch, "CPU:0", "CPU", runs)
        try:
            found = _run(plan, subject.settings, weights, batch, device, "GPU", runs)
        except tf.errors.OpError as error:
            message = " ".join(error.message.replace("|", "/").split())[-300:]
            return False, [f"**{type(error).__name__}**: {message}", *[""] * 6]
        comparison = compared(found, expected)
        passes = comparison.passes(tolerance)
        place = comparison.place if comparison.difference > tolerance else "the labels"
        return passes, [
            "ok" if passes else f"**differs** in {place}",
            f"{comparison.difference:.0e}",
            f"{comparison.same_labels}/{comparison.sequences}" if comparison.sequences else "",
            *(f"{1000 * run.seconds:.1f}" for run in (expected, found)),
            f"{expected.seconds / found.seconds:.2f}",
            f"{found.first_seconds:.1f}",
        ]

    def _print(self, *lines: str) -> None:
        print(*lines, sep="\n", file=self._file, flush=True)


def _machine() -> Iterator[str]:
    build = tf.sysconfig.get_build_info()
    facts = [f"{key} {build[key]}" for key in ("is_cuda_build", "cuda_version", "cudnn_version") if key in build]
    yield f"rnnframe {__version__}, Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}"
    yield ", ".join([f"TensorFlow {tf.version.VERSION}", *facts])
    yield f"CPU: {platform.processor() or platform.machine()}, {cores()} cores"
    for number, gpu in enumerate(tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        capability = ".".join(map(str, details.get("compute_capability", ["unknown"])))
        yield f"GPU {number}: {details.get('device_name', gpu.name)}, compute capability {capability}"


@contextlib.contextmanager
def _tensor_float_32(is_allowed: bool) -> Iterator[None]:
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _run(
    plan: Plan, settings: Settings, weights: Any, batch: Mapping[str, Any], device: str, policy: str, runs: int
) -> Run:
    """A time includes the upload of the batch and the wait for the device, but not the download of the results."""
    with tf.device(device):
        parameters = Parameters(settings.random_seed)
        parameters.ensure(plan.params, weights)
        program = Program(plan, parameters, settings, policy)

        def compute(tensors: Any) -> Any:
            step = tf.constant(0, "int64")
            outcome, grads = (
                program.gradients(tensors, step) if plan.mode is Mode.TRAIN else (program.run(tensors, step), {})
            )
            numbers = {f"the loss of {name}": loss for name, loss in outcome.losses.items()}
            return numbers, {f"the gradient of {name}": grad for name, grad in grads.items()}, outcome.outputs

        arrays, times = program.feed(batch), [time.perf_counter()]
        function = traced(compute, [program.signature], settings.eager)
        for _ in range(1 + runs):
            results = function(arrays)
            tf.test.experimental.sync_devices()
            times.append(time.perf_counter())
    first, *later = np.diff(times).tolist()
    losses, gradients, outputs = to_numpy(results)
    return Run(losses, gradients, outputs, first, statistics.median(later))


def compared(found: Run, expected: Run) -> Comparison:
    """Of a beam only the best hypothesis counts, and its score only if the labels are the same."""
    pairs = {name: (found.losses[name], value) for name, value in expected.losses.items()}
    agreements = []
    for name, wanted in expected.outputs.items():
        own, wanted = _best(found.outputs[name]), _best(wanted)
        shape = np.maximum(own.values.shape, wanted.values.shape)
        values = [
            np.pad(x, [(0, n) for n in shape - x.shape]) if x.ndim else x[None] for x in (own.values, wanted.values)
        ]
        if wanted.values.dtype.kind in "fc":
            pairs[f"the output of {name}"] = values[0], values[1]
            continue
        is_same = (values[0] == values[1]).reshape(len(values[0]), -1).all(1)
        agreements.append(is_same := is_same if wanted.lengths is None else is_same & (own.lengths == wanted.lengths))
        if wanted.scores is not None:
            pairs[f"the scores of {name}"] = own.scores[is_same], wanted.scores[is_same]
    differences = {name: _difference(*pair) for name, pair in pairs.items()}
    least = LEAST_SCALE * max(map(_scale, expected.gradients.values()), default=0.0)
    differences |= {name: _difference(found.gradients[name], x, least) for name, x in expected.gradients.items()}
    place = max(differences, key=differences.__getitem__, default="")
    same = np.concatenate([[], *agreements])
    return Comparison(differences.get(place, 0.0), place, int(same.sum()), len(same))


def _best(result: Result) -> Result:
    return result if result.scores is None else Result(*(x if x is None else x[:, 0] for x in result))


def _scale(values: np.ndarray) -> float:
    """The largest magnitude, apart from those that stand for minus infinity."""
    magnitudes = np.abs(np.ravel(values))
    return float(magnitudes[magnitudes < 1e20].max(initial=0))


def _difference(found: np.ndarray, expected: np.ndarray, least_scale: float = 0.0) -> float:
    """It is infinite if either holds NaN."""
    found, expected = np.ravel(found), np.ravel(expected)
    differs = found != expected
    largest = float(np.abs(found[differs] - expected[differs]).max(initial=0))
    return np.inf if np.isnan(largest) else largest / max(_scale(expected), least_scale, 1e-30)
